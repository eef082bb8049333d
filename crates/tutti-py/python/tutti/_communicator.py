"""The processes that run kernels together."""

import math
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from . import _memory, _native, _nodes, _placement
from ._backward import Function
from ._kernel import Kernel, as_settings
from ._loader import Loader
from ._native import Error
from ._source import Source, place_of

_OPS = ("sum", "prod", "max", "min", "avg")


def _gather_over(group: "dist.ProcessGroup | None") -> Callable[[Any], list[Any]]:
    if not dist.is_initialized():
        raise Error("call `torch.distributed.init_process_group` first, or pass `all_gather` or `unique_id`")

    def all_gather(own: Any) -> list[Any]:
        gathered = [None] * dist.get_world_size(group)
        dist.all_gather_object(gathered, own, group)
        return gathered

    return all_gather


class Communicator:
    """One rank of a group of processes. All make it, and call its methods and its kernels, in one order.

    The ranks are those of the process group `group`, by default all of `torch.distributed`. Without
    that, give `all_gather`, which takes an object and lists every rank's as MPI's does; or
    `unique_id`, from `tutti.unique_id()` on one rank, with `rank` and `world`.

    `device` is by default the current GPU, or the CPU if there is none. A rank waits `deadline` seconds
    for another, by default the process group's timeout, or 600 without one. Each kernel takes at most
    `scratch_bytes`. Grids leave room for `side_by_side` communicators to run at once. With `debug`,
    ranks compare their arguments before each call.
    """

    def __init__(
        self,
        group: "dist.ProcessGroup | None" = None,
        *,
        device: torch.device | str | int | None = None,
        all_gather: Callable[[Any], Sequence[Any]] | None = None,
        unique_id: bytes | None = None,
        rank: int | None = None,
        world: int | None = None,
        deadline: float | None = None,
        scratch_bytes: int = 64 << 20,
        side_by_side: int = 2,
        debug: bool = False,
    ) -> None:
        self.device = _placement.choose_device(device)
        members = (group or dist.group.WORLD) if unique_id is None and all_gather is None else None
        if deadline is None:
            deadline = _placement.timeout_of(members, self.device)
        self._across: dist.ProcessGroup | None = None
        if unique_id is not None:
            if rank is None or world is None:
                raise Error("`unique_id` needs `rank` and `world`")
            place = (unique_id, rank, world)
        else:
            own = (_nodes.own_node(), _native.unique_id())
            everyone = [tuple(theirs) for theirs in (all_gather or _gather_over(group))(own)]
            rank, world = everyone.index(own), len(everyone)
            beside = [theirs for theirs in everyone if theirs[0] == own[0]]
            place = (beside[0][1], beside.index(own), len(beside))
            if len(beside) < world:
                if all_gather is not None:
                    raise Error("ranks on several nodes need a process group of `torch.distributed`")
                self._across = _nodes.group_across(group, [node for node, _ in everyone], rank, deadline)
        self.rank, self.world = rank, world
        _, self.node_rank, self.node_world = place

        options = (deadline, scratch_bytes, side_by_side, debug)
        self._loader = Loader(self.device, place, options, _placement.new_name(members, world))
        self._group, self._process_group = self._loader.group, group
        if self.device.type == "cuda":
            _placement.warn_of_idle_gpus(self._loader.gpus, self.node_rank, self.device)
        self._adopted: list[object] = []
        # They are opened now, so that `torch.compile` meets none of that, and compiled when called.
        if self._across is None:
            self._reducers = {op: self._loader.library("all_reduce", op) for op in _OPS}
        else:
            self._reducers = {
                op: self._loader.library("reduce_scatter", "sum" if op == "avg" else op) for op in _OPS
            }
            self._gatherer = self._loader.library("all_gather")

    def load(
        self,
        source: str | PathLike[str] | Source,
        /,
        *,
        name: str | None = None,
        tuning: str | PathLike[str] | None = None,
        strict: bool = False,
        within_node: bool = False,
        backward: Function | None = None,
        debug_indices: bool = False,
        line_info: bool = False,
        **settings: object,
    ) -> Kernel:
        """A kernel from a file, the library, a bundle's directory, or a function under `@tutti.kernel`.

        `name` picks one of a file's kernels, and `tuning` is a table. `settings` give `Const`
        parameters, dtypes and tuning choices. It fails unless all ranks have the same of these.
        Loading the same again gives the same kernel. Kernels reach only one node, which on several
        `within_node` must acknowledge.

        `backward` is the kernel's gradient. Its parameters name what it needs: `grad_NAME` for a tensor that
        the kernel writes, and the kernel's own tensors and scalars. It returns a dict from tensors' names
        to their gradients. The library's collectives and products have theirs already.

        With `debug_indices`, each load and store prints the indices that are outside their axes. With
        `line_info`, the code has the source's lines for profilers.

        What the checker leaves undecided is an `UndecidedWarning`, or with `deny="undecided"` an error.
        """
        if self._across is not None and not within_node:
            raise Error(
                "these ranks are on several nodes, and a kernel reaches only its own: pass `within_node=True`"
            )
        place = place_of(source, name)
        if backward is not None and not callable(backward):
            # It is the value of a `Const` of that name.
            settings, backward = settings | {"backward": backward}, None
        label = place[2] or Path(place[0]).stem
        return self._loader.load(
            place, label, as_settings(settings), tuning, (strict, debug_indices, line_info), backward
        )

    def all_reduce(
        self, x: torch.Tensor, op: str = "sum", *, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The reduction of a tensor of any shape over all ranks, on any number of nodes. `out` may be `x`."""
        if op not in _OPS:
            raise Error(f"`op` is one of {_OPS}, not {op!r}")
        if out is None:
            out = torch.empty_like(x, memory_format=torch.contiguous_format)
        elif out.shape != x.shape or out.dtype != x.dtype or not out.is_contiguous():
            raise Error("`out` must be contiguous, with the shape and the dtype of `x`")
        flat = x.contiguous().view(-1)
        if self._across is None:
            self._reducers[op](flat, out.view(-1))
            return out
        whole = _nodes.all_reduce(flat, op, self.node_world, self._reducers[op], self._gatherer, self._across)
        return out.copy_(whole[: x.numel()].view(x.shape))

    def zeros(self, *shape: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
        """A symmetric tensor, of one size on every rank. A view of it can be a `Symm` argument too, if
        it is the same view on every rank."""
        lengths = [length for part in shape for length in ([part] if isinstance(part, int) else part)]
        if any(length < 0 for length in lengths):
            raise Error(f"a tensor cannot have the shape {lengths}")
        dtype = dtype or torch.get_default_dtype()
        length = max(math.prod(lengths), 1) * dtype.itemsize
        with torch.inference_mode(False):
            flat = _memory.as_bytes(self._group.allocate(length), length, self.device).view(dtype)
            # Autograd has stricter rules for writing a view.
            return flat[: math.prod(lengths)].view(lengths).detach()

    def register(self, tensor: torch.Tensor) -> torch.Tensor:
        """Lets a tensor from `torch.distributed._symmetric_memory.empty` be a `Symm` argument, and
        returns it. The communicator keeps it from then on."""
        from torch.distributed import _symmetric_memory

        if self._across is not None or not tensor.is_cuda or not tensor.is_contiguous():
            raise Error(
                "only a contiguous tensor of PyTorch's symmetric memory, on one node, can be registered"
            )
        if (group := self._process_group or dist.group.WORLD) is None:
            raise Error("PyTorch's symmetric memory needs a process group")
        handle = _symmetric_memory.rendezvous(tensor, group)
        offset = tensor.data_ptr() - handle.buffer_ptrs[self.rank]
        buffer = self._group.adopt(tensor.nbytes, [start + offset for start in handle.buffer_ptrs])
        self._adopted.append((tensor, handle, buffer))
        return tensor

    def synchronize(self) -> None:
        """Waits for the device, shows what kernels have printed, and raises the failure of any kernel so far."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self._group.show_printed()
        self._group.check()
