"""Each fused kernel in loopback, beside cuBLAS and Tutti's tuned collective in one graph."""

import ctypes
from collections.abc import Iterator

import torch
from models.cases import Shape
from peers.ours import Group
from peers.ranks import Ranks
from peers.timing import in_turns
from torch import Tensor

from .workshop import SHAPES, Result, Workshop, random, rotating, share_of_gpu, verify, warm_up

WORLD = 4
NORM = "matmul_all_reduce_rms_norm"
COLLECTIVES = {
    "all_gather_matmul": "all_gather",
    "matmul_reduce_scatter": "reduce_scatter",
    "matmul_all_reduce": "all_reduce",
    NORM: "all_reduce_rms_norm",
}
TOKENS = (1, 16, 64)


class Layer:
    """One kernel's tensors on all ranks. `shape` is that of each rank's product."""

    def __init__(self, kernel: str, shape: Shape) -> None:
        rows, columns, depth = shape["M"], shape["N"], shape["K"]
        self.gathers, self.scatters = kernel == "all_gather_matmul", kernel == "matmul_reduce_scatter"
        self.shape = shape | {"M": rows // WORLD if self.gathers or self.scatters else rows}
        own_rows, self.normalises = self.shape["M"], kernel == NORM

        def each(*lengths: int) -> list[Tensor]:
            return [random(*lengths) for _ in range(WORLD)]

        self.x, self.w = each(own_rows if self.gathers else rows, depth), each(columns, depth)
        self.weights = [rotating(w, WORLD) for w in self.w]
        self.between = each(rows, depth if self.gathers else columns)
        self.out = each(own_rows if self.scatters else rows, columns)
        self.residual, self.gain = each(rows, columns), random(columns)
        self.message: Shape = {"N": own_rows * (depth if self.gathers else columns)}
        if self.normalises:
            self.message = {"M": rows, "H": columns}

    def results(self, rank: int) -> list[Tensor]:
        """The last tensors of the fused kernel, and of a collective that comes after the product."""
        return [self.residual[rank], self.gain] * self.normalises + [self.out[rank]]

    def wanted(self) -> list[Tensor]:
        """With the residuals as they are now."""
        if self.gathers:
            return [torch.cat(self.x).float() @ w.float().T for w in self.w]
        total = torch.stack([x.float() @ w.float().T for x, w in zip(self.x, self.w, strict=True)]).sum(0)
        if self.normalises:
            hidden = (total + residual for residual in self.residual)
            return [own * own.square().mean(1, keepdim=True).rsqrt() * self.gain for own in hidden]
        return list(total.chunk(WORLD)) if self.scatters else [total] * WORLD

    def multiply(self, rank: int) -> None:
        source, product = (self.between, self.out) if self.gathers else (self.x, self.between)
        torch.mm(source[rank], next(self.weights[rank]).T, out=product[rank])


def compare(workshop: Workshop, kernel: str, shape: Shape) -> Result:
    layer, ranks, group = Layer(kernel, shape), Ranks(WORLD, processes=False), Group(WORLD)

    def load(name: str, lengths: Shape, width: str, *search: object) -> ctypes.c_void_p:
        fixed = ["--set", f"{width}={shape['N']}"] * layer.normalises
        table = workshop.table(name, WORLD, lengths, *search)
        return group.load(workshop.bundle(name, WORLD, *fixed, table=table))

    whole = load(kernel, layer.shape, "N")
    # A collective that waited on every multiprocessor would shut out a late rank's cuBLAS.
    collective = load(COLLECTIVES[kernel], layer.message, "H", "--max-blocks", share_of_gpu(WORLD))

    def fused(rank: int, stream: ctypes.c_void_p) -> None:
        tensors = [layer.x[rank], next(layer.weights[rank]), *layer.results(rank)]
        group.call(whole, rank, layer.shape, tensors)(stream)

    def unfused(rank: int, stream: ctypes.c_void_p) -> None:
        if layer.gathers:
            group.call(collective, rank, layer.message, [layer.x[rank], layer.between[rank]])(stream)
        layer.multiply(rank)
        if not layer.gathers:
            group.call(collective, rank, layer.message, [layer.between[rank], *layer.results(rank)])(stream)

    warm_up(ranks, layer.multiply)
    launches = {"cuBLAS and a collective": unfused, "Fused": fused}
    for name, launch in launches.items():
        verify(ranks, name, launch, layer.out, layer.wanted())
    inputs = {rank: x.view(-1) for rank, x in enumerate(layer.x)}
    return {"kernel": kernel, "shape": shape, **in_turns(ranks, launches, inputs)}


def measure(workshop: Workshop) -> Iterator[Result]:
    decoding = [shape | {"M": tokens} for shape in SHAPES if shape["M"] in TOKENS for tokens in TOKENS]
    for kernel in COLLECTIVES:
        for shape in decoding if kernel == NORM else SHAPES:
            yield compare(workshop, kernel, shape)
