"""The pass of `torch.compile`, on graphs from DTensor and from functional collectives."""

import os

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import transformer
import tutti
from ranks import passes
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch.distributed.device_mesh import init_device_mesh


def fuse(function, dynamic=False, **options):
    """The pass on the graph that Inductor would get. That graph then runs as it is, which is far quicker."""
    fusion = tutti.Fusion(**options)

    def compiler(module, _):
        fusion(module.graph)
        module.recompile()
        return torch._functorch.aot_autograd.make_boxed_func(module)

    backend = aot_autograd(fw_compiler=compiler, decompositions=select_decomp_table())
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic), fusion.counts


def model(rank, world, device):
    mesh, tokens = init_device_mesh(device, (world,)), transformer.tokens(0, device)
    whole, split = (
        transformer.Transformer().to(device),
        transformer.split(transformer.Transformer().to(device), mesh),
    )
    compiled, counts = fuse(split)
    found, wanted = compiled(tokens), whole(tokens)
    assert counts == {"all_reduce_rms_norm": 2 * transformer.LAYERS}
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    for logits in (found, wanted):
        logits.square().mean().backward()
    torch.testing.assert_close(split.embed.weight.grad, whole.embed.weight.grad, atol=1e-5, rtol=1e-3)


def test_every_layer_is_found_and_still_trains(device):
    passes(2, model, device, backend="tutti")


def norm(h, weight):
    wide = h.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(h.dtype)


def patterns(rank, world, device):
    group, generator = dist.group.WORLD, torch.Generator().manual_seed(rank)
    # Small whole numbers keep the products exact.
    x, w, residual, weight = (
        torch.randint(-2, 3, shape, generator=generator).to(device, torch.bfloat16)
        for shape in [(4, 3, 16), (24, 16), (4, 3, 24), (24,)]
    )

    def seam(x, w, residual, weight):
        h = residual + functional.all_reduce(x @ w.T, "sum", group)
        return norm(h, weight), h

    def products(x, w, *_):
        return (
            functional.all_reduce(x @ w.T, "sum", group) * 1,
            functional.reduce_scatter_tensor((2 * x) @ w.T, "sum", 0, group) * 1,
            functional.all_gather_tensor(x, 0, group) @ w.T,
        )

    def others(x, w, residual, weight):
        shared, product = functional.all_reduce(residual, "sum", group), x @ w.T
        return (
            norm(shared + residual, weight) + shared,
            norm(functional.all_reduce(2 * residual, "max", group) + residual, weight),
            norm(functional.all_reduce(3 * residual, "sum", group) + weight, weight),
            functional.all_reduce(product, "sum", group) + product,
        )

    three = {"matmul_all_reduce": 1, "matmul_reduce_scatter": 1, "all_gather_matmul": 1}
    for function, options, wanted in [
        (seam, {}, {"matmul_all_reduce_rms_norm": 1}),
        (seam, {"products": False}, {"all_reduce_rms_norm": 1}),
        (products, {}, three),
        (others, {}, {}),
    ]:
        compiled, counts = fuse(function, **options)
        found = compiled(x, w, residual, weight)
        assert counts == wanted
        torch.testing.assert_close(found, function(x, w, residual, weight))

    # On several nodes the same graphs run on the group's own collectives. NCCL's would need a GPU for each rank.
    if device == "cuda":
        return
    os.environ["TUTTI_NODE"] = str(rank)
    group = dist.new_group()
    for function in (seam, products):
        torch.testing.assert_close(
            fuse(function)[0](x, w, residual, weight), function(x, w, residual, weight)
        )


def test_patterns(device):
    # PyTorch 2.11 crashes in gloo's functional reduce-scatter of a GPU's tensors.
    passes(2, patterns, device, backend="tutti" if device == "cuda" else "gloo")


def inductor(rank, world, device):
    def seam(x, residual, weight):
        dist.all_reduce(x := 2 * x)
        return torch.rms_norm(x + residual, weight.shape, weight, 1e-5)

    compiled = torch.compile(seam, backend="tutti", fullgraph=True, options={"batch_invariant": True})
    generator = torch.Generator().manual_seed(rank)
    x, residual, weight = (
        torch.randn(shape, generator=generator).to(device) for shape in [(37, 96), (37, 96), (96,)]
    )
    for each in (x, residual):
        torch._dynamo.mark_dynamic(each, 0)
    with torch.no_grad(), torch.profiler.profile() as profile:
        batch, few = compiled(x, residual, weight), compiled(x[:2].clone(), residual[:2].clone(), weight)
    assert [event.name for event in profile.events()].count("tutti::all_reduce_rms_norm") >= 2
    torch.testing.assert_close(batch, seam(x, residual, weight))
    assert torch.equal(few, batch[:2])


def test_the_backend_of_torch_compile(device):
    passes(2, inductor, device)
