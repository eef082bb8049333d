"""Programs in which only the backend's name is changed."""

import os

import torch
import torch.distributed as dist
import transformer
import tutti
from ranks import distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

STEPS = 20
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def shard(model, mesh):
    for part in (*model.layers, model):
        fully_shard(part, mesh=mesh)
    return model


WAYS = {
    "DDP": lambda model, mesh: DistributedDataParallel(
        model, process_group=mesh.get_group(), bucket_cap_mb=0.01
    ),
    "FSDP2": shard,
    "TP": transformer.split,
}


def losses(way, group, device):
    mesh = DeviceMesh.from_group(group, device)
    model = WAYS[way](transformer.Transformer().to(device), mesh)
    optimiser, found = torch.optim.AdamW(model.parameters(), lr=0.01, foreach=False), []
    for step in range(STEPS):
        tokens = transformer.tokens(step if way == "TP" else step * 7 + group.rank(), device)
        loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        found.append(loss.item())
    return found


def training(rank, world, device):
    gloo = dist.new_group(backend="gloo")
    dist.group.WORLD._fallback = None
    for way in WAYS:
        ours, theirs = losses(way, dist.group.WORLD, device), losses(way, gloo, "cpu")
        torch.testing.assert_close(
            ours, theirs, rtol=1e-4 if device == "cpu" else 1e-3, atol=0, msg=f"{way}: {ours}, {theirs}"
        )
        assert ours[-1] < 0.75 * ours[0]
    return True


def test_training_gives_gloos_losses(device):
    assert all(distributed(2, training, device, backend="tutti"))


def generating(rank, world, device, name, ids, compiles):
    from transformers import AutoModelForCausalLM

    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(world))
    if device == "cpu":
        # Transformers takes the accelerator that PyTorch was built for, though there may be none.
        torch._C._get_accelerator = lambda: torch.device("cpu")
    prompt = torch.tensor([ids], device=device)

    def generate(model):
        return model.generate(
            prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=8
        ).tolist()

    whole = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device) if rank == 0 else None
    wanted = [whole and generate(whole)]
    dist.broadcast_object_list(wanted)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, tp_plan="auto")
    assert generate(model) == wanted[0]
    assert (
        model.model.layers[0].mlp.down_proj.weight.to_local().shape[1] * world
        == model.config.intermediate_size
    )
    if not compiles:
        return {}

    # With the text as it should come out, each position must predict the next.
    fusion, text = tutti.Fusion(), torch.tensor(wanted[0], device=device)
    compiled = torch.compile(
        model, fullgraph=True, options={"post_grad_custom_post_pass": fusion, "fx_graph_cache": False}
    )
    with torch.no_grad():
        predicted = compiled(text[:, :-1], use_cache=False).logits.argmax(-1)
    assert predicted[0, -8:].tolist() == wanted[0][0][-8:]
    return dict(fusion.counts)


def test_transformers_generates_the_unsplit_models_tokens(device):
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MODEL)("An orchestra sounds best when").input_ids
    # Inductor takes minutes over 30 layers.
    compiles = "TUTTI_THOROUGH" in os.environ
    counts = {"all_reduce_rms_norm": 60} if compiles else {}
    assert distributed(3, generating, device, MODEL, ids, compiles, backend="tutti") == [counts] * 3


def test_so_does_a_model_with_random_weights(device, tmp_path):
    """It needs no download."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 192, "vocab_size": 300, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, num_attention_heads=6, initializer_range=0.3, eos_token_id=None)
    LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    assert (
        distributed(3, generating, device, tmp_path / "model", [5, 17, 200], False, backend="tutti")
        == [{}] * 3
    )
