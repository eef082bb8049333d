"""The process group. Each method says what its call moves, and either Tutti or the fallback then serves it."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._loader import Loader
from .._native import Error
from . import collectives
from .collectives import Reduction, check_list, check_parts
from .lane import Joined
from .members import Members

Tensors = list[Tensor]
_LEAST_PYTORCH = "2.8"
_CPU, _CUDA = torch.device("cpu"), torch.device("cuda")


def _listed(tensors: Any) -> list[Any]:
    """Some methods also take one tensor in place of a list."""
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _each(collective: Callable[..., None], calls: Sequence[tuple[Any, ...]]) -> Callable[[Loader], None]:
    def run(ranks: Loader) -> None:
        for arguments in calls:
            collective(ranks, *arguments)

    return run


def _split(tensor: Tensor, sizes: Sequence[int], world: int, what: str) -> Sequence[Tensor]:
    rows = len(tensor)
    sizes = sizes or [rows // world] * world
    if len(sizes) != world or sum(sizes) != rows or min(sizes) < 0:
        raise Error(f"the {what}'s {rows} rows cannot be split among {world} ranks as {list(sizes)}")
    return torch.split(tensor.data, list(sizes))


class ProcessGroup(dist.ProcessGroup):
    """What Tutti does not serve goes to NCCL, or for the CPU's tensors to gloo."""

    def __init__(self, place: c10d._DistributedBackendOptions, nccl_options: Any) -> None:
        if torch.__version__ < _LEAST_PYTORCH:
            raise Error(
                f"Tutti's backend needs PyTorch {_LEAST_PYTORCH} or later, and not {torch.__version__}"
            )
        rank, world, timeout = place.group_rank, place.group_size, place.timeout
        super().__init__(rank, world)  # type: ignore[call-arg]
        self._store, self._timeout, self._nccl_options = place.store, timeout, nccl_options
        self._members = Members(place.store, rank, world, timeout)
        self._coalesced: list[dist.Work] | None = None
        gloo = c10d.ProcessGroupGloo(c10d.PrefixStore("gloo/", place.store), rank, world, timeout)
        self._fallbacks = {"cpu": self._around(gloo, _CPU, dist.ProcessGroup.BackendType.GLOO)}
        # PyTorch asks a group's backends for its name, its devices and its timeout.
        self._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
        for device in (_CPU, _CUDA):
            self._register_backend(device, dist.ProcessGroup.BackendType.GLOO, gloo)

    def getBackendName(self) -> str:
        return "tutti"

    def get_group_store(self) -> c10d.Store:
        return self._store

    def _around(self, backend: Any, device: torch.device, kind: Any) -> dist.ProcessGroup:
        group = dist.ProcessGroup(self._store, self.rank(), self.size())
        group._set_default_backend(kind)
        group._register_backend(device, kind, backend)
        return group

    def _fallback(self, device: torch.device) -> dist.ProcessGroup:
        if device.type not in self._fallbacks:
            if device.type != "cuda" or not dist.is_nccl_available():
                raise Error(f"Tutti does not serve this call, and has no other backend for {device}")
            options = self._nccl_options or c10d.ProcessGroupNCCL.Options()
            options._timeout = self._timeout
            store = c10d.PrefixStore("nccl/", self._store)
            nccl = c10d.ProcessGroupNCCL(store, self.rank(), self.size(), options)
            self._fallbacks["cuda"] = self._around(nccl, _CUDA, dist.ProcessGroup.BackendType.NCCL)
        return self._fallbacks[device.type]

    def _call(
        self,
        theirs: tuple[Any, ...],
        ours: Callable[[Loader], object] | None,
        size: int,
        inputs: Tensors,
        results: Tensors,
        pair: tuple[int, int] | None = None,
    ) -> dist.Work:
        """`theirs` is the fallback's method with its arguments, and `size` is the same on every rank."""
        name, *arguments = theirs
        used = inputs + results
        device = used[0].device
        if any(tensor.device != device for tensor in used):
            raise Error(
                f"a call's tensors must be on one device, but are on {[str(own.device) for own in used]}"
            )
        work: dist.Work
        if device.type != self._members.device_type or used[0].layout != torch.strided:
            work = getattr(self._fallback(device), name)(*arguments)
        else:
            link = self._members.link(device, pair)

            # The fallback's calls go through the lane too, so that the group's keep their order.
            def job() -> None:
                if ours is not None and (loader := link.loader(size)) is not None:
                    ours(loader)
                    link.has_run = True
                elif (other := getattr(self._fallback(device), name)(*arguments)) is not None:
                    other.wait()

            is_async = pair is not None or getattr(arguments[-1], "asyncOp", True)
            work = link.lane.run(job, used, results, is_async, pair is not None and not link.has_run)
        if self._coalesced is not None and work is not None:
            self._coalesced.append(work)
        return work

    def _check_root(self, root: int) -> int:
        if not 0 <= root < self.size():
            raise Error(f"a group of {self.size()} has no rank {root}")
        return root

    def _all_reduce(self, name: str, tensors: Tensors, opts: Any) -> dist.Work:
        hows = [Reduction.of(opts.reduceOp, tensor.dtype) for tensor in tensors]
        ours = _each(collectives.all_reduce, list(zip(tensors, hows, strict=True)))
        size = max(tensor.numel() * tensor.itemsize for tensor in tensors)
        return self._call((name, tensors, opts), ours if all(hows) else None, size, [], tensors)

    def allreduce(self, tensors: Any, opts: Any = None) -> dist.Work:  # type: ignore[override]
        if not isinstance(opts, dist.AllreduceOptions):
            op, opts = opts, dist.AllreduceOptions()
            opts.reduceOp = op or dist.ReduceOp.SUM
        return self._all_reduce("allreduce", _listed(tensors), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        return self._all_reduce("allreduce_coalesced", tensors, opts or c10d.AllreduceCoalescedOptions())

    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:  # type: ignore[override]
        (tensor,), root = tensors, self._check_root(opts.rootRank)
        how = Reduction.of(opts.reduceOp, tensor.dtype)
        ours = (lambda ranks: collectives.reduce(ranks, tensor, how, root)) if how else None
        return self._call(("reduce", tensors, opts), ours, tensor.nbytes, [], tensors)

    def broadcast(self, tensors: Any, opts: Any = 0) -> dist.Work:  # type: ignore[override]
        if isinstance(opts, int):
            root, opts = opts, dist.BroadcastOptions()
            opts.rootRank = root
        (tensor,), root = _listed(tensors), self._check_root(opts.rootRank)
        return self._call(
            ("broadcast", [tensor], opts),
            lambda ranks: collectives.broadcast(ranks, tensor, root),
            tensor.nbytes,
            [],
            [tensor],
        )

    def _all_gather(self, theirs: tuple[Any, ...], outputs: Tensors, inputs: Tensors) -> dist.Work:
        pairs = list(zip(outputs, inputs, strict=True))
        for out, x in pairs:
            check_parts("output", out, x, self.size())
        return self._call(
            theirs,
            _each(collectives.all_gather, pairs),
            max(out.nbytes for out in outputs),
            inputs,
            outputs,
        )

    def _allgather_base(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        theirs = ("_allgather_base", output, input, opts or c10d.AllgatherOptions())
        return self._all_gather(theirs, [output], [input])

    def allgather_into_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        theirs = ("allgather_into_tensor_coalesced", outputs, inputs, opts or c10d.AllgatherOptions())
        return self._all_gather(theirs, outputs, inputs)

    def _all_gather_lists(self, theirs: tuple[Any, ...], lists: list[Tensors], inputs: Tensors) -> dist.Work:
        pairs = list(zip(lists, inputs, strict=True))
        for outputs, x in pairs:
            check_list("outputs", outputs, x, self.size(), [self.rank()])
        return self._call(
            theirs,
            _each(collectives.all_gather_list, pairs),
            max(sum(out.nbytes for out in outputs) for outputs in lists),
            inputs,
            [out for outputs in lists for out in outputs],
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        theirs = ("allgather", outputs, inputs, opts or c10d.AllgatherOptions())
        return self._all_gather_lists(theirs, outputs, inputs)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        theirs = ("allgather_coalesced", outputs, inputs, opts or c10d.AllgatherOptions())
        return self._all_gather_lists(theirs, [list(own) for own in zip(*outputs, strict=True)], inputs)

    def _reduce_scatter(self, theirs: tuple[Any, ...], outputs: Tensors, inputs: Tensors) -> dist.Work:
        hows = [Reduction.of(theirs[-1].reduceOp, x.dtype) for x in inputs]
        for out, x in zip(outputs, inputs, strict=True):
            check_parts("input", x, out, self.size())
        ours = _each(collectives.reduce_scatter, list(zip(outputs, inputs, hows, strict=True)))
        return self._call(theirs, ours if all(hows) else None, max(x.nbytes for x in inputs), inputs, outputs)

    def _reduce_scatter_base(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        theirs = ("_reduce_scatter_base", output, input, opts or dist.ReduceScatterOptions())
        return self._reduce_scatter(theirs, [output], [input])

    def reduce_scatter_tensor_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        theirs = ("reduce_scatter_tensor_coalesced", outputs, inputs, opts or dist.ReduceScatterOptions())
        return self._reduce_scatter(theirs, outputs, inputs)

    def reduce_scatter(self, outputs: Tensors, lists: list[Tensors], opts: Any) -> dist.Work:  # type: ignore[override]
        (out,), (inputs,) = outputs, lists
        check_list("inputs", inputs, out, self.size(), [self.rank()])
        how = Reduction.of(opts.reduceOp, out.dtype)
        ours = (lambda ranks: collectives.reduce_scatter_list(ranks, out, inputs, how)) if how else None
        size = sum(x.nbytes for x in inputs)
        return self._call(("reduce_scatter", outputs, lists, opts), ours, size, inputs, outputs)

    def _rooted(self, what: str, lists: list[Tensors], own: Tensor, root: int) -> Tensors:
        """The root's list, which no other rank has."""
        if self._check_root(root) != self.rank():
            return []
        check_list(what, lists[0], own, self.size(), range(self.size()))
        return lists[0]

    def gather(self, lists: list[Tensors], inputs: Tensors, opts: Any) -> dist.Work:  # type: ignore[override]
        (x,), root = inputs, opts.rootRank
        outputs = self._rooted("outputs", lists, x, root)
        return self._call(
            ("gather", lists, inputs, opts),
            lambda ranks: collectives.gather(ranks, outputs, x, root),
            x.nbytes * self.size(),
            inputs,
            outputs,
        )

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> dist.Work:
        if self.rank() != opts.rootRank:
            return self.gather([], [input], opts)
        check_parts("output", output, input, self.size())
        return self.gather([list(output.data.view(self.size(), *input.shape))], [input], opts)

    def scatter(self, outputs: Tensors, lists: list[Tensors], opts: Any) -> dist.Work:  # type: ignore[override]
        (out,), root = outputs, opts.rootRank
        inputs = self._rooted("inputs", lists, out, root)
        return self._call(
            ("scatter", outputs, lists, opts),
            lambda ranks: collectives.scatter(ranks, out, inputs, root),
            out.nbytes * self.size(),
            inputs,
            outputs,
        )

    def alltoall_base(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Any = None,
    ) -> dist.Work:
        theirs = ("alltoall_base", output, input, output_splits, input_splits, opts or dist.AllToAllOptions())
        outputs = _split(output, output_splits, self.size(), "output")
        inputs = _split(input, input_splits, self.size(), "input")
        if output_splits or input_splits:
            # No rank knows the others' sizes, so those cannot decide who serves it.
            return self._call(
                theirs,
                lambda ranks: collectives.all_to_all_list(ranks, outputs, inputs),
                0,
                [input],
                [output],
            )
        check_parts("output", output, input, 1)
        return self._call(
            theirs,
            lambda ranks: collectives.all_to_all(ranks, output, input),
            input.nbytes,
            [input],
            [output],
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        for what, tensors in (("inputs", inputs), ("outputs", outputs)):
            check_list(what, tensors, inputs[0], self.size(), [])
        theirs = ("alltoall", outputs, inputs, opts or dist.AllToAllOptions())
        return self._call(
            theirs, lambda ranks: collectives.all_to_all_list(ranks, outputs, inputs), 0, inputs, outputs
        )

    # Later releases of PyTorch call these names. A method that is missing here would be gloo's, also on a GPU.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    all_to_all_single = alltoall_base
    gather_into_tensor = gather_single
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced

    def _transfer(self, name: str, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        (tensor,), rank = tensors, self.rank()
        if self._check_root(peer) == rank:
            raise Error(f"rank {rank} cannot {name} with itself")
        # Gloo matches tags. On a GPU they are ignored, as NCCL does.
        if tag != 0 and not tensor.is_cuda:
            work: dist.Work = getattr(self._fallback(tensor.device), name)(tensors, peer, tag)
            return work
        return self._call(
            (name, tensors, peer, tag),
            lambda pair: collectives.transfer(pair, tensor),
            tensor.nbytes,
            [],
            tensors,
            (rank, peer) if name == "send" else (peer, rank),
        )

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> dist.Work:
        return self._transfer("send", tensors, dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> dist.Work:
        return self._transfer("recv", tensors, srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        device = tensors[0].device
        if device.type == self._members.device_type and (tag == 0 or device.type == "cuda"):
            raise Error("a receive must name its source, unless it is on the CPU and has a tag other than 0")
        return self._fallback(device).recv_anysource(tensors, tag)

    def barrier(self, opts: Any = None) -> dist.Work:
        self._members.synchronize()
        if "cuda" in self._fallbacks:
            torch.cuda.current_stream().synchronize()
        on_cpu = dist.BarrierOptions()
        on_cpu.device = _CPU
        if opts is not None:
            on_cpu.timeout = opts.timeout
        return self._fallbacks["cpu"].barrier(on_cpu)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        works, self._coalesced = self._coalesced or [], None
        return Joined(works)

    def set_timeout(self, timeout: timedelta) -> None:
        """Communicators that are made already keep their deadline."""
        self._timeout, self._members.deadline = timeout, timeout.total_seconds()
        for fallback in self._fallbacks.values():
            fallback.set_timeout(timeout)

    def shutdown(self) -> None:
        self._members.close(aborts=False)
        for fallback in self._fallbacks.values():
            fallback.shutdown()

    def abort(self) -> None:
        self._members.close(aborts=True)
        for fallback in self._fallbacks.values():
            fallback.abort()
