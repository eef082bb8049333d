"""The example's expert layer against plain PyTorch, and the quantised all-reduce against its bound."""

import os
import runpy
from pathlib import Path

import pytest
import torch
import tutti
from ranks import distributed, refused

THOROUGH = "TUTTI_THOROUGH" in os.environ
TOKENS, HIDDEN = 3, 128


def routing(call, rank, experts):
    """In turn: balanced, all to one expert, with dropped choices, and with nothing from every other rank."""
    balanced = (torch.arange(2 * TOKENS).view(-1, 2) + rank + call) % experts
    drawn = torch.randint(-experts, experts, balanced.shape).clamp_min(-1)
    return [balanced, balanced * 0 + call % experts, drawn, drawn if rank % 2 else drawn * 0 - 1][call % 4]


def layers(rank, world, device):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/expert_layer.py"))
    comm = tutti.Communicator(device=device)
    torch.manual_seed(0)
    weights = (torch.randn(2 * world, 16, HIDDEN) / HIDDEN**0.5).to(comm.device, torch.bfloat16)
    layer = example["ExpertLayer"](comm, weights.chunk(world)[rank], TOKENS + 1)
    torch.manual_seed(1 + rank)

    def draw(call):
        own = (
            torch.randn(TOKENS, HIDDEN).bfloat16(),
            routing(call, rank, 2 * world).int(),
            torch.rand(TOKENS, 2),
        )
        return [each.to(comm.device) for each in own]

    def check(out, inputs):
        comm.synchronize()
        torch.testing.assert_close(out.float(), example["plainly"](*inputs, weights), rtol=2**-6, atol=2**-5)

    inputs = draw(0)
    check(layer(*inputs), inputs)
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = layer(*inputs)
    for call in range(1000 if device == "cuda" or THOROUGH else 8):
        for tensor, new in zip(inputs, draw(call), strict=True):
            tensor.copy_(new)
        if device == "cuda":
            graph.replay()
        else:
            out = layer(*inputs)
        check(out, inputs)
    fewer = [each[: rank % TOKENS] for each in draw(0)]
    check(layer(*fewer), fewer)
    with refused("more tokens than the capacity"):
        layer(*(each.repeat(2, 1) for each in inputs))


@pytest.mark.parametrize("world", [2, 3, 4, 8])
def test_the_expert_layer(device, world):
    if device == "cpu" and world != 3 and not THOROUGH:
        pytest.skip("needs TUTTI_THOROUGH")
    distributed(world, layers, device)


def within_bound(rank, world, device):
    comm = tutti.Communicator(device=device)
    torch.manual_seed(0)
    for wire, steps, group in [("i8", 254, 128), ("i4", 14, 32)]:
        x = torch.randn(world, world, 9, group) * torch.logspace(-3, 3, 9)[:, None]
        out = comm.load("all_reduce_quantised", wire=wire)(x[rank].to(comm.device)).cpu()
        first = x.abs().amax(-1, keepdim=True).sum(0) / steps
        bound = first + (x.sum(0).abs().amax(-1, keepdim=True) + first) / steps
        assert bound.max() / 20 < (out - x.sum(0)).abs().max() and ((out - x.sum(0)).abs() <= bound).all()


def test_the_quantised_all_reduce_keeps_its_bound(device):
    distributed(2, within_bound, device)
