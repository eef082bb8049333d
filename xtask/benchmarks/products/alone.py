"""Products on one rank, back to back."""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import torch
from models.cases import Shape
from peers.ours import Group
from peers.ranks import Ranks
from peers.timing import Launch, in_turns
from torch import Tensor

from . import tiled
from .workshop import SHAPES, Result, Workshop, random, rotating, verify, warm_up

SCALED = Path(__file__).with_name("scaled_matmul.tutti")
INVARIANT = ("--set", "batch-invariant=true")
# The columns and the depth of Qwen3-32B's four linear layers on one of four ranks. The cost model is fitted to none of them.
LAYERS = [(2560, 5120), (5120, 2048), (12800, 5120), (5120, 6400)]
BATCHES = [1, 8, 24, 48, 96, 192, 512]


class Contest:
    """One shape, with its factors in one dtype."""

    def __init__(self, shape: Shape, dtype: torch.dtype) -> None:
        self.shape, self.ranks, self.group = shape, Ranks(1, processes=False), Group(1)
        self.x, w = (random(shape[rows], shape["K"], dtype=dtype) for rows in "MN")
        self.weights, self.out = rotating(w), random(shape["M"], shape["N"])
        self.wanted = self.x.float() @ w.float().T

    def ours(self, bundle: Path, *scales: Tensor) -> Launch:
        kernel = self.group.load(bundle)
        return lambda rank, stream: self.group.call(
            kernel, rank, self.shape, [self.x, next(self.weights), *scales, self.out]
        )(stream)

    def theirs(self, linear: Callable[[Tensor, Tensor, Tensor], object]) -> Launch:
        def launch(*_: object) -> None:
            linear(self.x, next(self.weights), self.out)

        warm_up(self.ranks, launch)
        return launch

    def hold(self, launches: dict[str, Launch]) -> Result:
        for name, launch in launches.items():
            verify(self.ranks, name, launch, [self.out], [self.wanted])
        return {"shape": self.shape, **in_turns(self.ranks, launches)}


def cublas(x: Tensor, w: Tensor, out: Tensor) -> None:
    torch.mm(x, w.T, out=out)


def tuned(workshop: Workshop, source: str | Path, shape: Shape, *options: str) -> Path:
    table = workshop.table(source, 1, shape, *options, "--back-to-back")
    return workshop.bundle(source, 1, *options, table=table)


def plain(workshop: Workshop) -> Iterator[Result]:
    untuned = workshop.bundle("matmul", 1)
    for shape in SHAPES:
        contest = Contest(shape, torch.bfloat16)
        yield contest.hold(
            {
                "cuBLAS": contest.theirs(cublas),
                "Triton": contest.theirs(tiled.linear),
                "Untuned": contest.ours(untuned),
                "Tuned": contest.ours(tuned(workshop, "matmul", shape)),
                "Batch-invariant": contest.ours(tuned(workshop, "matmul", shape, *INVARIANT)),
            }
        )


def batches(workshop: Workshop) -> Iterator[Result]:
    untuned = workshop.bundle("matmul", 1)
    for (columns, depth), rows in product(LAYERS, BATCHES):
        contest = Contest({"M": rows, "N": columns, "K": depth}, torch.bfloat16)
        yield contest.hold({"cuBLAS": contest.theirs(cublas), "Untuned": contest.ours(untuned)})


def scaled_at(workshop: Workshop, shape: Shape) -> Result:
    contest = Contest(shape, torch.float8_e4m3fn)
    rows, columns = (torch.rand(shape[length], device="cuda") + 0.5 for length in "MN")
    contest.wanted *= rows[:, None] * columns

    def linear(x: Tensor, w: Tensor, out: Tensor) -> None:
        torch._scaled_mm(x, w.T, rows[:, None], columns[None, :], out_dtype=out.dtype, out=out)

    ours = contest.ours(tuned(workshop, SCALED, shape), rows, columns)
    return contest.hold({"`torch._scaled_mm`": contest.theirs(linear), "Tuned": ours})


def scaled(workshop: Workshop) -> Iterator[Result]:
    return (scaled_at(workshop, shape) for shape in SHAPES)
