"""The tensors that all contenders share, and the reference that their results must match."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from .points import HIDDEN, LARGEST, SIZES, Point
from .ranks import Ranks

Copies = dict[int, torch.Tensor]


@dataclass(frozen=True)
class Arguments:
    """One rank's, as flat tensors. Only the fused kernels take `residual` and `weight`."""

    x: torch.Tensor
    out: torch.Tensor
    residual: torch.Tensor
    weight: torch.Tensor


class Tensors:
    def __init__(self, ranks: Ranks, symmetric: Callable[[int], Copies]) -> None:
        self.ranks, most = ranks, max(SIZES) // 2
        self.symmetric = symmetric(LARGEST // 2), symmetric(LARGEST // 2)
        self.ordinary = ranks.zeros(most), ranks.zeros(most * ranks.world)
        self.residual, self.weight = ranks.zeros(most), ranks.zeros(max(HIDDEN.values()))

    def at(self, point: Point) -> dict[int, Arguments]:
        x, out = self.symmetric if point.case == "symmetric" else self.ordinary
        count, world = point.elements, self.ranks.world
        results = {"all_gather": count * world, "reduce_scatter": count // world}.get(point.case, count)
        return self.ranks.each(
            lambda r: Arguments(
                x[r][:count], out[r][:results], self.residual[r][:count], self.weight[r][: point.hidden]
            )
        )

    def draw(self, point: Point, seed: int) -> Callable[[bool], bool]:
        """Sets new inputs and spoils the outputs. Gives the test of one call's results, to the bit or not."""
        device, world = self.ranks.devices[self.ranks.own[0]], self.ranks.world
        generator = torch.Generator(device).manual_seed(seed)
        data = torch.randn(
            world + 2, point.elements, generator=generator, device=device, dtype=torch.bfloat16
        )
        inputs, residual, weight = data[:world], data[world], data[world + 1, : point.hidden]
        total = inputs[0].float()
        for term in inputs[1:]:
            total += term
        expected, arguments = total.bfloat16(), self.at(point)
        if point.hidden:
            added = (expected.float() + residual).view(-1, point.hidden)
            expected = (added * torch.rsqrt(added.square().mean(1, keepdim=True) + 1e-6) * weight).view(-1)
        for rank, own in arguments.items():
            own.x.copy_(inputs[rank])
            own.out.fill_(torch.nan)
            if point.hidden:
                own.residual.copy_(residual)
                own.weight.copy_(weight)

        def holds(rank: int, exact: bool) -> bool:
            out = arguments[rank].out.to(device)
            if point.case == "all_gather":
                return torch.equal(out, inputs.view(-1))
            if point.hidden:
                return near(out, expected) and near(arguments[rank].residual.to(device), added.view(-1))
            wanted = expected.view(world, -1)[rank] if point.case == "reduce_scatter" else expected
            return torch.equal(out, wanted) if exact else near(out, wanted)

        return lambda exact: all(holds(rank, exact) for rank in arguments)


def near(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    """As near as rounding to bf16 after every addition leaves it. A missing term is far beyond that."""
    return torch.allclose(got.float(), wanted.float(), rtol=2**-5, atol=2**-2)
