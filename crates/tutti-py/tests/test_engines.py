"""The plug-ins, each loaded by its engine's own loader. The tests of an engine that is not installed are skipped.

On the CPU an engine's groups are made as on a GPU, but for their device and the libraries that need one.
"""

import importlib.metadata
import importlib.util
import os
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from ranks import passes, refused
from tutti._engines.server import Server, need

WIDTH = 96


def installed(engine):
    return pytest.mark.skipif(not importlib.util.find_spec(engine), reason=f"{engine} is not installed")


def inputs(world, rank, device, rows=5):
    """This rank's `x`, the residual and the weight; then the sum, the norm and the new residual."""
    generator = torch.Generator().manual_seed(rows)
    *parts, residual = torch.randn(world + 1, rows, WIDTH, generator=generator).to(device, torch.bfloat16)
    weight = torch.randn(WIDTH, generator=generator).to(residual)
    total = sum(part.float() for part in parts).bfloat16()
    h = total.float() + residual
    out = h * (h.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight
    return (parts[rank], residual, weight), (total, out.bfloat16(), h.bfloat16())


def check(call, tensors, wanted):
    """Eagerly, and on a GPU from a graph."""
    torch.testing.assert_close(call(*tensors), wanted)
    if tensors[0].is_cuda:
        graph, copies = torch.cuda.CUDAGraph(), [torch.zeros_like(each) for each in tensors]
        with torch.cuda.graph(graph):
            captured = call(*copies)
        torch._foreach_copy_(copies, tensors)
        graph.replay()
        torch.testing.assert_close(captured, wanted)


def serving(rank, world, device):
    os.environ["TUTTI_MAX_BYTES"] = str(5 * WIDTH * 2)
    place = torch.zeros(1, device=device).device
    usual, invariant = (Server.start(dist.group.WORLD, place, str(own), own) for own in (False, True))
    tensors, (total, *fused) = inputs(world, rank, device)
    check(usual.all_reduce, tensors[:1], total)
    compiled = torch.compile(usual.all_reduce_rms_norm, backend="aot_eager", fullgraph=True)
    for call in (usual.all_reduce_rms_norm, compiled):
        check(lambda *own: list(call(*own, 1e-5)), tensors, fused)  # noqa: B023

    (x, residual, weight), (total, *_) = inputs(world, rank, device, 70)
    assert usual.all_reduce(x) is usual.all_reduce_rms_norm(x, residual, weight, 1e-5) is None
    assert (
        invariant.all_reduce(x.int())
        is invariant.all_reduce_rms_norm(x, residual.float(), weight, 1e-5)
        is None
    )
    assert torch.equal(invariant.all_reduce(x), total)
    batch, alone = (
        invariant.all_reduce_rms_norm(x[:rows], residual[:rows], weight, 1e-5) for rows in (70, 1)
    )
    assert torch.equal(batch[0][:1], alone[0])

    with refused("wants to serve up to"):
        Server.start(dist.group.WORLD, place, "differing", rank == 0)
    os.environ["TUTTI_NODE"] = str(rank)
    with pytest.warns(match="on several nodes"):
        assert Server.start(dist.group.WORLD, place, "across", False) is None


def test_what_a_server_takes(device):
    passes(2, serving, device)


def test_a_missing_interface_is_named():
    with refused(
        f"needs `torch.nn:Linear.absent`, which torch {importlib.metadata.version('torch')} does not offer"
    ):
        need("torch", "1.0", "torch.nn:Linear.absent")


def in_vllm(rank, world, device):
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.platforms import current_platform

    assert type(current_platform).__module__ == "tutti._engines.vllm_platform"
    from vllm import ir
    from vllm.distributed import parallel_state
    from vllm.utils.import_utils import resolve_obj_by_qualname

    parallel_state.set_custom_all_reduce(False)
    if device == "cpu":
        type(current_platform).is_cuda_alike = lambda _: False
        type(current_platform).get_device_capability = classmethod(lambda *_, **__: None)
    group = parallel_state.GroupCoordinator([list(range(world))], 0, "gloo", True, group_name="tp")
    server = group.device_communicator.tutti
    assert server.names == ("vllm tp:0", world, os.environ["VLLM_BATCH_INVARIANT"] == "1")
    tensors, (total, *fused) = inputs(world, rank, device)
    check(group._all_reduce_out_place, tensors[:1], total)
    assert server._fused.has_met("all_reduce", total)

    def seam(x, residual, weight):
        total = torch.ops.vllm.all_reduce(x, group_name=group.unique_name)
        return list(ir.ops.fused_add_rms_norm(total, residual, weight, 1e-5))

    def seam_of_transformers(x, residual, weight):
        summed = residual + torch.ops.vllm.all_reduce(x, group_name=group.unique_name)
        return [ir.ops.rms_norm(summed, weight, 1e-5), summed]

    def sum_that_is_kept(x, residual, weight):
        total = torch.ops.vllm.all_reduce(x, group_name=group.unique_name)
        return ir.ops.rms_norm(total + residual, weight, 1e-5), total

    config, manager = VllmConfig(), resolve_obj_by_qualname(current_platform.get_pass_manager_cls())()
    with set_current_vllm_config(config, check_compile=False):
        manager.configure(config)
    (ours,) = (own for own in manager.passes if type(own).__module__.startswith("tutti"))
    options = {"post_grad_custom_post_pass": ours, "fx_graph_cache": False}
    for count, own in enumerate([seam, seam_of_transformers], 1):
        check(torch.compile(own, fullgraph=True, options=options), tensors, fused)
        assert ours.count == count
    _, kept = torch.compile(sum_that_is_kept, fullgraph=True, options=options)(*tensors)
    assert torch.equal(kept, total) and ours.count == count
    group.destroy()


@installed("vllm")
@pytest.mark.parametrize("invariant", "01")
def test_vllm(device, invariant, monkeypatch):
    for name, value in {
        "TUTTI_VLLM": "1",
        "VLLM_DISABLE_PYNCCL": "1",
        "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
        "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", invariant)
    passes(2, in_vllm, device)


def in_sglang(rank, world, device):
    from sglang.srt.plugins import load_plugins

    load_plugins()
    from sglang.srt.distributed import parallel_state
    from sglang.srt.layers.layer_boundary.fusions import allreduce as fusions
    from sglang.srt.layers.layer_boundary.output import UnreducedOutput
    from sglang.srt.layers.layernorm import RMSNorm
    from sglang.srt.runtime_context import get_parallel

    others = [
        "pynccl",
        "mscclpp",
        "custom_allreduce",
        "torch_symm_mem_all_reduce",
        "hpu_communicator",
        "xpu_communicator",
    ]
    off = {f"use_{name}": False for name in others}
    group = parallel_state.GroupCoordinator([list(range(world))], 0, "gloo", **off, group_name="tp")
    assert group.tutti.names == (
        "sglang tp:0",
        world,
        os.environ["SGLANG_ENABLE_DETERMINISTIC_INFERENCE"] == "1",
    )
    tensors, (total, *fused) = inputs(world, rank, device)
    check(group.all_reduce, tensors[:1], total)
    assert group.tutti._fused.has_met("all_reduce", total)
    # The operators in its compiled graphs call these.
    check(lambda x: group._all_reduce_out_place(x, "auto"), tensors[:1], total)
    check(lambda x: (group._all_reduce_in_place(x := x.clone()), x)[1], tensors[:1], total)
    check(lambda *own: list(group.fused_allreduce_rmsnorm(*own, 1e-5)), tensors, fused)

    plan = SimpleNamespace(norm=RMSNorm(WIDTH, 1e-5).to(total))
    plan.norm.weight.data = tensors[2]

    def before_attention(x, residual):
        owed = UnreducedOutput(x, group)
        return list(
            fusions.fused_attn_input(plan, owed, residual, None, None, fuses_quant=False, keep_bf16=False)
        )

    check(before_attention, tensors[:2], fused)
    with get_parallel().override(attn_tp_group=group):
        check(lambda *own: list(fusions.fused_ffn_input(plan, *own, None)), tensors[:2], fused)
        for option in ("cast_x_before_out_mul", "fp32_residual"):
            other = SimpleNamespace(norm=RMSNorm(WIDTH, **{option: True}).to(total))
            assert fusions.fused_ffn_input(other, *tensors[:2], None) is None
    group.destroy()


@installed("sglang")
@pytest.mark.parametrize("invariant", "01")
def test_sglang(device, invariant, monkeypatch):
    monkeypatch.setenv("TUTTI_SGLANG", "1")
    monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", invariant)
    passes(2, in_sglang, device)


def test_no_engine_is_changed_unless_that_is_asked_for(monkeypatch):
    points = {point.group: point.load() for point in importlib.metadata.entry_points(name="tutti")}
    monkeypatch.delenv("TUTTI_VLLM", raising=False)
    monkeypatch.delenv("TUTTI_SGLANG", raising=False)
    monkeypatch.setattr("tutti._engines.sglang.register", lambda: pytest.fail("it was not asked for"))
    assert points["vllm.platform_plugins"]() is points["sglang.srt.plugins"]() is None
