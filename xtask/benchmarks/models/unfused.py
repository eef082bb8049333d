"""Each workload beside its rival in PyTorch, with all ranks in one process and each in one graph."""

import ctypes
import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from peers.ours import Group
from peers.ranks import Ranks
from peers.timing import Entry, Graphs, copy_rate, in_turns
from torch import Tensor

from .cases import Case, Shape
from .command import tutti
from .rivals import RIVALS
from .tuning import table_of, target

DTYPES = {
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f8e4m3": torch.float8_e4m3fn,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
}
COLLECTIVE_BUDGET = "2s"


class Collectives:
    """One rank's. Until there is a `group` they only note what is wanted of them, and give zeros."""

    def __init__(self, rank: int, world: int) -> None:
        self.number, self.world, self.rank = rank, world, torch.tensor(rank, device="cuda")
        self.kernels: dict[tuple[str, str, int, str], ctypes.c_void_p | None] = {}
        self.group: Group | None = None

    def _call(self, name: str, x: Tensor, shape: tuple[int, ...], length: int, op: str = "") -> Tensor:
        dtype = next(name for name, own in DTYPES.items() if own == x.dtype)
        kernel = self.kernels.setdefault((name, dtype, length, op), None)
        if self.group is None or kernel is None:
            return x.new_zeros(shape)
        out, stream = x.new_empty(shape), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.group.call(kernel, self.number, {"N": length}, [x, out])(stream)
        return out

    def all_reduce(self, x: Tensor, op: str = "sum") -> Tensor:
        return self._call("all_reduce", x, x.shape, x.numel(), op)

    def all_gather(self, x: Tensor) -> Tensor:
        return self._call("all_gather", x, (self.world, *x.shape), x.numel())

    def all_to_all(self, x: Tensor) -> Tensor:
        return self._call("all_to_all", x, x.shape, x[0].numel())

    def reduce_scatter(self, x: Tensor) -> Tensor:
        return self._call("reduce_scatter", x, x.shape[1:], x[0].numel())


def tuned_collective(folder: Path, world: int, name: str, dtype: str, length: int, op: str) -> Path:
    bundle = folder / f"{name}-{world}-{dtype}-{length}{op}"
    common = [name, "--world", world, "--dtype", dtype, *["--set", f"op={op}"] * bool(op)]
    table = bundle.with_suffix(".table")
    tutti(
        "tune",
        *common,
        "--device",
        "cuda",
        "--shape",
        f"N={length}",
        "--budget",
        COLLECTIVE_BUDGET,
        "-o",
        table,
    )
    tutti("compile", *common, "--target", target(), "--tuning", table, "-o", bundle)
    return bundle


def evaluate(size: dict[str, Any], lengths: list[int]) -> int:
    """A tensor's length in a bundle's manifest. The workloads have only numbers and names."""
    return int(size["const"] if "const" in size else lengths[size["scalar"]])


def draw(signature: dict[str, Any], shape: Shape, world: int) -> list[list[Tensor]]:
    """Each rank's tensors. Integers are tokens, which are the same on all."""
    lengths = [shape.get(scalar["name"], 0) for scalar in signature["scalars"]]

    def copies(tensor: dict[str, Any]) -> list[Tensor]:
        sizes, dtype = [evaluate(size, lengths) for size in tensor["shape"]], DTYPES[tensor["dtype"]]
        if dtype.is_floating_point:
            return [torch.randn(sizes, device="cuda").to(dtype) for _ in range(world)]
        tokens = torch.randint(world * shape["V"], sizes, device="cuda", dtype=dtype)
        return [tokens.clone() for _ in range(world)]

    return [list(own) for own in zip(*map(copies, signature["tensors"]), strict=True)]


def agrees(ours: Tensor, theirs: Tensor) -> bool:
    """Quantised values may differ by a step, where a quotient is rounded the other way."""
    if not ours.dtype.is_floating_point:
        return torch.equal(ours, theirs)
    error, size = (ours.float() - theirs.float()).abs().mean(), theirs.float().abs().mean()
    return bool(error <= 0.005 * size)


def compare(case: Case, shape: Shape, folder: Path, bundle: Path) -> dict[str, object]:
    ranks, group, rival = Ranks(case.world, processes=False), Group(case.world), RIVALS[case.kernel]
    signature = json.loads((bundle / "manifest.json").read_text())["programs"][0]["signature"]
    tensors, peers = draw(signature, shape, case.world), [Collectives(rank, case.world) for rank in ranks.own]
    # Nothing may be compiled or allocated while a peer waits.
    for rank, stream in ranks.streams.items():
        with torch.cuda.stream(stream):
            rival(peers[rank], *tensors[rank])
    ranks.settle()
    kernels = {key: group.load(tuned_collective(folder, case.world, *key)) for key in peers[0].kernels}
    for peer in peers:
        peer.group, peer.kernels = group, dict(kernels)
    fused, results = group.load(bundle), {}

    def ours(rank: int, stream: ctypes.c_void_p) -> None:
        group.call(fused, rank, shape, tensors[rank])(stream)

    def theirs(rank: int, stream: ctypes.c_void_p) -> None:
        results[rank] = rival(peers[rank], *tensors[rank])

    before = [[tensor.clone() for tensor in own] for own in tensors]
    for launch in (theirs, ours):
        for own, saved in zip(tensors, before, strict=True):
            for tensor, earlier in zip(own, saved, strict=True):
                tensor.copy_(earlier)
        with closing(Graphs(ranks, Entry("Tutti", "", launch), 1)) as single:
            single.replay()
    for rank, wanted in results.items():
        if not all(map(agrees, tensors[rank][-len(wanted) :], wanted)):
            raise RuntimeError(f"the kernel and its rival disagree on rank {rank} at {shape}")
    passes = [2 if tensor["access"] == "InOut" else 1 for tensor in signature["tensors"]]
    moved = sum(count * tensor.nbytes for count, tensor in zip(passes, tensors[0], strict=True))
    inputs = {rank: own[0].view(-1) for rank, own in enumerate(tensors)}
    floor = case.world * moved / copy_rate(ranks.devices[0])
    return {"shape": shape, "floor": floor, **in_turns(ranks, {"fused": ours, "unfused": theirs}, inputs)}


def measure(case: Case, folder: Path) -> Iterator[dict[str, object]]:
    """With the table that the step `tuning` has left."""
    bundle, fixed = folder / case.name, [f"--set={name}={length}" for name, length in case.fixed.items()]
    options = ["--world", case.world, "--target", target(), "--tuning", table_of(case, folder), "-o", bundle]
    tutti("compile", case.source, *fixed, *options)
    for shape in case.shapes:
        yield compare(case, shape, folder, bundle)
