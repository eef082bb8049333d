"""Tutti's entries: through the C library in one process, and through the Python package in several."""

import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import torch
import tutti
from torch.distributed import _symmetric_memory

from .kernels import SYMMETRIC, Kernel
from .points import SIZES, Point
from .ranks import Ranks
from .tensors import Copies, Tensors
from .timing import Entry

Launch = Callable[[ctypes.c_void_p], object]


class Binding(Protocol):
    def symmetric(self, count: int) -> Copies: ...

    def call(
        self, kernel: str, rank: int, dimension: tuple[str, int], tensors: list[torch.Tensor]
    ) -> Launch: ...


class _Scalar(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("kind", ctypes.c_int), ("integer", ctypes.c_int64)]


class _Tensor(ctypes.Structure):
    _fields_ = [("address", ctypes.c_void_p), ("strides", ctypes.c_void_p)]


class _Memory:
    def __init__(self, start: int, count: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (count,),
            "typestr": "<i2",
            "data": (start, False),
            "version": 2,
        }


class Group:
    """All ranks, through the C library."""

    def __init__(self, world: int) -> None:
        self.library = ctypes.CDLL(str(Path(__file__).with_name("libtutti_c.so")))
        self.library.tutti_error.restype = ctypes.c_char_p
        self.library.tutti_buffer_address.restype = ctypes.c_void_p
        self.handle = self.make(self.library.tutti_group_create, b"cuda", world, None)

    def _succeed(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.tutti_error().decode())

    def make(self, function: Callable[..., int], *arguments: object) -> ctypes.c_void_p:
        made = ctypes.c_void_p()
        self._succeed(function(*arguments, ctypes.byref(made)))
        return made

    def symmetric(self, ranks: Ranks, count: int) -> Copies:
        buffer = self.make(self.library.tutti_buffer_create, self.handle, ctypes.c_uint64(2 * count))
        starts = ranks.each(lambda rank: self.library.tutti_buffer_address(buffer, rank))
        return {
            rank: torch.as_tensor(_Memory(start, count), device=ranks.devices[rank]).view(torch.bfloat16)
            for rank, start in starts.items()
        }

    def load(self, bundle: Path) -> ctypes.c_void_p:
        return self.make(self.library.tutti_kernel_load, self.handle, bytes(bundle), None)

    def call(
        self, kernel: ctypes.c_void_p, rank: int, shape: dict[str, int], tensors: list[torch.Tensor]
    ) -> Launch:
        scalars = (_Scalar * len(shape))(
            *(_Scalar(name.encode(), 0, length) for name, length in shape.items())
        )
        places = (_Tensor * len(tensors))(*(_Tensor(tensor.data_ptr(), None) for tensor in tensors))
        arguments = kernel, rank, scalars, ctypes.c_size_t(len(shape)), places, ctypes.c_size_t(len(tensors))
        return lambda stream: self._succeed(self.library.tutti_launch(*arguments, stream))


class InOneProcess:
    def __init__(self, ranks: Ranks, kernels: list[Kernel], folder: Path) -> None:
        self.ranks, self.group = ranks, Group(ranks.world)
        self.kernels = {
            kernel.name: self.group.load(kernel.bundle(folder, ranks.world)) for kernel in kernels
        }

    def symmetric(self, count: int) -> Copies:
        return self.group.symmetric(self.ranks, count)

    def call(self, kernel: str, rank: int, dimension: tuple[str, int], tensors: list[torch.Tensor]) -> Launch:
        return self.group.call(self.kernels[kernel], rank, dict([dimension]), tensors)


class InProcesses:
    """It tunes for itself, since fences cost more between processes."""

    def __init__(self, kernels: list[Kernel], budget: float, back_to_back: bool) -> None:
        self.comm = tutti.Communicator(side_by_side=1, deadline=10)
        self.kernels = {
            kernel.name: self.comm.load(kernel.source, strict=kernel.strict) for kernel in kernels
        }
        for kernel in kernels:
            self.kernels[kernel.name].tune(
                kernel.sizes,
                budget=budget * kernel.effort,
                fresh=True,
                back_to_back=back_to_back,
                T=torch.bfloat16,
            )

    def symmetric(self, count: int) -> Copies:
        tensor = _symmetric_memory.empty(count, dtype=torch.bfloat16, device=self.comm.device)
        return {self.comm.rank: self.comm.register(tensor)}

    def call(self, kernel: str, rank: int, dimension: tuple[str, int], tensors: list[torch.Tensor]) -> Launch:
        return lambda _: self.kernels[kernel](*tensors)


class Ours:
    def __init__(self, binding: Binding, tensors: Tensors) -> None:
        self.binding, self.tensors, self.between = binding, tensors, tensors.ranks.zeros(max(SIZES) // 2)

    def _steps(self, point: Point, rank: int) -> dict[tuple[str, str], list[Launch]]:
        """The launches of one call, by contender and kernel."""
        own, world, count = self.tensors.at(point)[rank], self.tensors.ranks.world, point.elements

        def call(kernel: str, length: int, *tensors: torch.Tensor) -> Launch:
            return self.binding.call(kernel, rank, ("M" if len(tensors) > 2 else "N", length), list(tensors))

        if point.hidden:
            total, tokens = self.between[rank][:count], count // point.hidden
            x, rows, residual, out = (t.view(tokens, -1) for t in (own.x, total, own.residual, own.out))
            second = call(f"after_{point.case}", tokens, rows, residual, own.weight, out)
            return {
                ("Tutti", "all_reduce_rms_norm"): [call(point.case, tokens, x, residual, own.weight, out)],
                ("Tutti unfused", "all_reduce, add_rms_norm"): [
                    call("ordinary", count, own.x, total),
                    second,
                ],
            }
        if point.case == "all_gather":
            return {("Tutti", point.case): [call(point.case, count, own.x, own.out.view(world, -1))]}
        if point.case == "reduce_scatter":
            return {("Tutti", point.case): [call(point.case, count // world, own.x.view(world, -1), own.out)]}
        if point.case == "ordinary":
            return {("Tutti", "all_reduce"): [call(point.case, count, own.x, own.out)]}
        return {
            (contender, name): [call(prefix + name, count, own.x, own.out)]
            for contender, prefix in (("Tutti", ""), ("Tutti strict", "strict_"))
            for name in SYMMETRIC
        }

    def entries(self, point: Point) -> Iterator[Entry]:
        steps = self.tensors.ranks.each(lambda rank: self._steps(point, rank))

        def entry(names: tuple[str, str]) -> Entry:
            return Entry(*names, lambda rank, stream: [step(stream) for step in steps[rank][names]])

        return map(entry, next(iter(steps.values())))
