"""The fused kernels as operators without side effects, which name a group as PyTorch's collectives do."""

import warnings
import weakref
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _resolve_process_group

from . import _limits, _native, _nodes, _placement
from ._communicator import Communicator
from ._kernel import Kernel
from ._native import Error

NORMS = Path(__file__).with_suffix(".tutti")


def _rows(x: Tensor) -> Tensor:
    rows = x.flatten(0, -2) if x.dim() > 1 else x[None]
    return rows if rows.stride(1) == 1 else rows.contiguous()


def is_capturing(x: Tensor) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def connect(group: dist.ProcessGroup, device: torch.device) -> Communicator | None:
    """`None` on every rank if they cannot form one, for which there is a warning."""
    everyone: list[Any] = [None] * group.size()
    dist.all_gather_object(everyone, (_nodes.own_node(), _native.unique_id()), group)
    if len({node for node, _ in everyone}) > 1 or group.size() > _limits.MAX_WORLD:
        reason = f"its ranks are on several nodes, or are more than {_limits.MAX_WORLD}"
    else:
        place = {"unique_id": everyone[0][1], "rank": group.rank(), "world": group.size()}
        try:
            deadline, side_by_side = _placement.timeout_of(group, device), _limits.side_by_side()
            return Communicator(device=device, deadline=deadline, side_by_side=side_by_side, **place)
        except _native.Unavailable as error:
            reason = str(error)
    warnings.warn(f"Tutti's kernels do not serve this group: {reason}", stacklevel=1)
    return None


class Fused:
    """One group's kernels, each of which is compiled when it first meets a dtype and a width."""

    def __init__(self, comm: Communicator, batch_invariant: bool) -> None:
        self.comm = comm
        self._settings: dict[str, Any] = {"batch-invariant": True} if batch_invariant else {}
        self._settings |= _placement.room_for_a_model(comm._loader.gpus)
        self._kernels: dict[tuple[str, torch.dtype, int], Kernel] = {}

    def has_met(self, name: str, x: Tensor, width: int = 0) -> bool:
        return (name, x.dtype, width) in self._kernels

    def _kernel(self, name: str, x: Tensor, width: int = 0) -> Kernel:
        if (kernel := self._kernels.get((name, x.dtype, width))) is None:
            if is_capturing(x):
                raise Error(f"`{name}` would compile while a graph is captured; call it once before")
            source = NORMS if name.endswith("norm") else name
            kernel = self._kernels[name, x.dtype, width] = self.comm.load(source, name=name, **self._settings)
        return kernel

    def all_reduce(self, x: Tensor) -> Tensor:
        out: Tensor = self._kernel("all_reduce", x)(x.contiguous().view(-1))
        return out.view(x.shape)

    def _norm(
        self, name: str, factors: list[Tensor], residual: Tensor, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        kernel = self._kernel(name, residual, len(weight))
        out, summed = (residual.new_empty(residual.shape) for _ in range(2))
        tensors = map(_rows, (*factors, residual))
        kernel(*tensors, weight.detach().contiguous(), _rows(out), _rows(summed), eps=eps)
        return out, summed

    def all_reduce_rms_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        return self._norm("all_reduce_rms_norm", [x.reshape(residual.shape)], residual, weight, eps)

    def matmul_all_reduce_rms_norm(
        self, x: Tensor, w: Tensor, residual: Tensor, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        return self._norm("matmul_all_reduce_rms_norm", [x, w], residual, weight, eps)

    def matmul_all_reduce(self, x: Tensor, w: Tensor) -> Tensor:
        out: Tensor = self._kernel("matmul_all_reduce", x)(_rows(x), _rows(w))
        return out

    def matmul_reduce_scatter(self, x: Tensor, w: Tensor) -> Tensor:
        parts = _rows(x).unflatten(0, (self.comm.world, -1))
        out: Tensor = self._kernel("matmul_reduce_scatter", x)(parts, _rows(w))
        return out

    def all_gather_matmul(self, x: Tensor, w: Tensor) -> Tensor:
        out: Tensor = self._kernel("all_gather_matmul", x)(_rows(x), _rows(w))
        return out.flatten(0, 1)


class Unfused:
    """The same on a group that Tutti cannot serve. The pass cannot ask about that, since a rank's cache may skip it."""

    def __init__(self, group: str, world: int) -> None:
        self._group, self._world = group, world

    def _collective(self, name: str, x: Tensor, *arguments: Any) -> Tensor:
        functional = torch.ops._c10d_functional
        out: Tensor = functional.wait_tensor(
            getattr(functional, name)(x.contiguous(), *arguments, self._group)
        )
        return out

    def all_reduce_rms_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        h = self._collective("all_reduce", x, "sum").view(residual.shape).float() + residual
        out = torch.rms_norm(h, weight.shape, weight.float(), eps)
        return out.to(x.dtype).contiguous(), h.to(x.dtype).contiguous()

    def matmul_all_reduce_rms_norm(
        self, x: Tensor, w: Tensor, residual: Tensor, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        return self.all_reduce_rms_norm(x @ w.T, residual, weight, eps)

    def matmul_all_reduce(self, x: Tensor, w: Tensor) -> Tensor:
        return self._collective("all_reduce", x @ w.T, "sum")

    def matmul_reduce_scatter(self, x: Tensor, w: Tensor) -> Tensor:
        return self._collective("reduce_scatter_tensor", x @ w.T, "sum", self._world)

    def all_gather_matmul(self, x: Tensor, w: Tensor) -> Tensor:
        return self._collective("all_gather_into_tensor", _rows(x), self._world) @ w.T


# Those of an engine's groups, by names of its own.
named: "weakref.WeakValueDictionary[str, Fused]" = weakref.WeakValueDictionary()
_of_groups: "weakref.WeakKeyDictionary[dist.ProcessGroup, dict[tuple[torch.device, bool], Fused | Unfused]]" = weakref.WeakKeyDictionary()


def _find(name: str, device: torch.device, batch_invariant: bool) -> Fused | Unfused:
    if name in named:
        return named[name]
    group = _resolve_process_group(name)  # type: ignore[arg-type]
    made = _of_groups.setdefault(group, {})
    if (device, batch_invariant) not in made:
        comm = connect(group, device)
        made[device, batch_invariant] = Fused(comm, batch_invariant) if comm else Unfused(name, group.size())
    return made[device, batch_invariant]


_library = torch.library.Library("tutti", "FRAGMENT")


def _define(name: str, parameters: str, results: str, fake: Any) -> None:
    """`world` is there so that the result's shape is known without the group."""

    def call(x: Tensor, *arguments: Any) -> Any:
        *own, group, _, batch_invariant = arguments
        with torch.no_grad():
            return getattr(_find(group, x.device, batch_invariant), name)(x, *own)

    schema = f"{name}({parameters}, str group, int world, bool batch_invariant) -> {results}"
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, call, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tutti::{name}", fake, lib=_library)


def _like(residual: Tensor) -> tuple[Tensor, Tensor]:
    return residual.new_empty(residual.shape), residual.new_empty(residual.shape)


def _product(rows: int, x: Tensor, w: Tensor) -> Tensor:
    return x.new_empty(rows, w.shape[0])


_NORM, _FACTORS, _PAIR = "Tensor residual, Tensor weight, float eps", "Tensor x, Tensor w", "(Tensor, Tensor)"
_define("all_reduce_rms_norm", f"Tensor x, {_NORM}", _PAIR, lambda x, residual, *_: _like(residual))
_define(
    "matmul_all_reduce_rms_norm", f"{_FACTORS}, {_NORM}", _PAIR, lambda x, w, residual, *_: _like(residual)
)
_define("matmul_all_reduce", _FACTORS, "Tensor", lambda x, w, *_: _product(x.shape[0], x, w))
_define(
    "matmul_reduce_scatter",
    _FACTORS,
    "Tensor",
    lambda x, w, _, world, __: _product(x.shape[0] // world, x, w),
)
_define(
    "all_gather_matmul",
    _FACTORS,
    "Tensor",
    lambda x, w, _, world, __: _product(x.shape[:-1].numel() * world, x, w),
)
