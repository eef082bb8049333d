"""Each engine serves a model of random weights on two ranks that share a GPU, with Tutti's plug-in.

`transformers` judges the tokens in f32, and the engine's own profiler says which kernels have run.
"""

import gzip
import json
import os
import socket
from collections import Counter

import pytest
import torch
from ranks import processes
from test_engines import installed
from transformers import AutoConfig, AutoModelForCausalLM

LAYERS, VOCABULARY, NEW_TOKENS = 3, 2048, 8
# One follows the embedding, and two are in each layer.
ALL_REDUCES = 1 + 2 * LAYERS
PROMPTS = [[(7 * row + 13 * place) % VOCABULARY for place in range(5 + 9 * row)] for row in range(6)]
ALONE_AND_TOGETHER = (PROMPTS[:1], PROMPTS)


@pytest.fixture
def model(device, family, tmp_path, monkeypatch):
    """The folder of a checkpoint. The engines then talk to nothing but this machine."""
    if device == "cpu":
        pytest.skip("the engines serve only on a GPU")
    for name in ("VLLM_HOST_IP", "SGLANG_HOST_IP", "MASTER_ADDR"):
        monkeypatch.setenv(name, "127.0.0.1")
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    for name in ("HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS", "NCCL_IB_DISABLE"):
        monkeypatch.setenv(name, "1")
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        family,
        vocab_size=VOCABULARY,
        hidden_size=1024,
        intermediate_size=2048,
        num_hidden_layers=LAYERS,
        num_attention_heads=8,
        num_key_value_heads=4,
        max_position_embeddings=256,
    )
    whole = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, weight in whole.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    whole.save_pretrained(tmp_path / "model")
    return str(tmp_path / "model")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def share_the_gpu(rank):
    """NCCL, which gathers the logits, accepts that of ranks which claim to be on different hosts."""
    os.environ["NCCL_HOSTID"] = f"rank {rank}"
    return 0


def judge(model, alone, together, is_invariant):
    """An answer is a list of tokens, each with its log-probability."""
    whole = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for prompt, answer in zip([PROMPTS[0], *PROMPTS], [*alone, *together], strict=True):
        tokens, claimed = map(list, zip(*answer, strict=True))
        with torch.no_grad():
            every = whole(torch.tensor([prompt + tokens[:-1]])).logits[0, -NEW_TOKENS:].log_softmax(1)
        chosen = every[range(NEW_TOKENS), tokens]
        torch.testing.assert_close(torch.tensor(claimed), chosen, atol=0.05, rtol=0)
        torch.testing.assert_close(chosen, every.amax(1), atol=0.05, rtol=0)
    if is_invariant:
        assert alone[0] == together[0]


def check_traces(folder, fused):
    """On both ranks Tutti has made every all-reduce, `fused` of each step's with a norm, also from CUDA graphs."""
    traces = list(folder.rglob("*.json.gz"))
    assert len(traces) == 2
    for trace in traces:
        with gzip.open(trace) as file:
            events = json.load(file)["traceEvents"]
        replays = {event["args"]["correlation"] for event in events if "GraphLaunch" in event.get("name", "")}
        kernels = [event for event in events if event.get("cat") == "kernel"]
        assert not [kernel["name"] for kernel in kernels if "AllReduce" in kernel["name"]]
        ours = [kernel for kernel in kernels if kernel["name"].startswith("tutti_all_reduce")]
        replayed = [kernel for kernel in ours if kernel["args"]["correlation"] in replays]
        for own in (ours, replayed):
            norms = Counter("rms_norm" in kernel["name"] for kernel in own)
            steps, rest = divmod(len(own), ALL_REDUCES)
            assert steps >= NEW_TOKENS - 1, norms
            assert (norms[True], rest) == (steps * fused, 0), norms


def with_vllm(rank, model, port, traces):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(share_the_gpu(rank)), WORLD_SIZE="2", MASTER_PORT=str(port)
    )
    from vllm import LLM, SamplingParams

    llm = LLM(
        model,
        tensor_parallel_size=2,
        distributed_executor_backend="external_launcher",
        seed=0,
        skip_tokenizer_init=True,
        disable_custom_all_reduce=True,
        enable_prefix_caching=False,
        attention_backend="TRITON_ATTN",
        max_num_seqs=8,
        max_num_batched_tokens=256,
        gpu_memory_utilization=0.05,
        kv_cache_memory_bytes=2**26,
        profiler_config={
            "profiler": "torch",
            "torch_profiler_dir": traces,
            "torch_profiler_with_stack": False,
        },
    )
    greedy = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=0)

    def answers(prompts):
        replies = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], greedy)
        return [
            [(token, odds[token].logprob) for token, odds in zip(own.token_ids, own.logprobs, strict=True)]
            for own in (reply.outputs[0] for reply in replies)
        ]

    llm.start_profile()
    results = list(map(answers, ALONE_AND_TOGETHER))
    llm.stop_profile()
    return results


@installed("vllm")
@pytest.mark.parametrize(
    ("family", "is_invariant", "compiles"),
    # vLLM takes Llama from `transformers`, and has its own Qwen3.
    [("llama", False, True), ("qwen3", False, True), ("llama", True, True), ("llama", True, False)],
)
def test_vllm_serves_a_model(model, is_invariant, compiles, tmp_path, monkeypatch):
    for name, value in {
        "TUTTI_VLLM": 1,
        "VLLM_BATCH_INVARIANT": int(is_invariant),
        "VLLM_USE_BREAKABLE_CUDAGRAPH": int(not compiles),
        "VLLM_CACHE_ROOT": tmp_path / "vllm",
        "VLLM_ENABLE_V1_MULTIPROCESSING": 0,
        "VLLM_ALLREDUCE_USE_SYMM_MEM": 0,
        "VLLM_ALLREDUCE_USE_FLASHINFER": 0,
        "VLLM_USE_FLASHINFER_SAMPLER": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    first, second = processes(2, with_vllm, model, free_port(), str(tmp_path / "traces"))
    assert first == second
    judge(model, *first, is_invariant)
    check_traces(tmp_path / "traces", 2 * LAYERS if compiles else 0)


def with_sglang(_, model, is_invariant, traces):
    from sglang.srt.entrypoints import engine

    # SGLang asks this just before it starts each rank's process.
    engine.compute_local_gpu_id = lambda _, rank, *__, **___: share_the_gpu(rank)
    llm = engine.Engine(
        model_path=model,
        tp_size=2,
        enable_deterministic_inference=is_invariant,
        skip_tokenizer_init=True,
        disable_custom_all_reduce=True,
        disable_radix_cache=True,
        attention_backend="triton",
        sampling_backend="pytorch",
        max_running_requests=8,
        chunked_prefill_size=4096,
        cuda_graph_max_bs_prefill=32,
        max_total_tokens=8192,
        nccl_port=free_port(),
    )
    greedy = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}

    def answers(prompts):
        replies = llm.generate(input_ids=prompts, sampling_params=greedy, return_logprob=True)
        return [
            [(token, odds) for odds, token, _ in own["meta_info"]["output_token_logprobs"]] for own in replies
        ]

    try:
        llm.start_profile(output_dir=traces, with_stack=False)
        results = list(map(answers, ALONE_AND_TOGETHER))
        llm.stop_profile()
    finally:
        llm.shutdown()
    return results


@installed("sglang")
@pytest.mark.parametrize(("family", "is_invariant"), [("llama", False), ("llama", True)])
def test_sglang_serves_a_model(model, is_invariant, tmp_path, monkeypatch):
    monkeypatch.setenv("TUTTI_SGLANG", "1")
    # The free memory of a shared GPU changes between the ranks' looks at it.
    monkeypatch.setenv("SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK", "0")
    (results,) = processes(1, with_sglang, model, is_invariant, str(tmp_path / "traces"))
    assert results is not None, "the engine has died"
    judge(model, *results, is_invariant)
    # The last layer completes its own sum.
    check_traces(tmp_path / "traces", 2 * LAYERS - 1)
