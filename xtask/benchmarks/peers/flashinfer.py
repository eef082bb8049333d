"""vLLM's and TensorRT-LLM's kernels, with all ranks in one process."""

import ctypes
import itertools
from collections.abc import Iterator

import torch

from .points import LARGEST, SIZES, Point
from .tensors import Copies, Tensors
from .timing import Entry, address, native, succeed

THREADS = (64, 128, 256, 512, 1024)
# The most blocks that each has flags for. `cargo xtask bench` raises vLLM's from 36.
VLLM_BLOCKS, TRTLLM_BLOCKS = 1024, 256


def grids(wanted: int, most: int, multiprocessors: int) -> list[int]:
    """The grids of a sweep: one block for each piece of work, and smaller ones that share those or the GPU evenly."""
    widest = min(wanted, most)
    even = [2**bits for bits in range(11)] + [
        multiprocessors * eighths // 8 for eighths in (1, 2, 4, 8, 16, 32)
    ]
    return sorted({widest, *(grid for grid in even if min(widest // 2, 16) <= grid < widest and grid > 0)})


def table(copies: list[torch.Tensor], device: torch.device) -> torch.Tensor:
    return torch.tensor([copy.data_ptr() for copy in copies], device=device)


class Vllm:
    """An ordinary input is first copied into registered memory, as vLLM does."""

    def __init__(self, tensors: Tensors) -> None:
        ranks = tensors.ranks
        self.tensors, self.registered = tensors, tensors.symmetric[0]
        self.scratch = ranks.zeros(native().vllm_signal_bytes() + LARGEST, torch.uint8)
        self.signals = (ctypes.c_void_p * 8)(*(own.data_ptr() for own in self.scratch.values()))
        self.inputs = ranks.each(lambda rank: table(list(self.registered.values()) * 4, ranks.devices[rank]))

    def entries(self, point: Point) -> Iterator[Entry]:
        if point.case not in ("ordinary", "symmetric"):
            return
        ranks, vectors = self.tensors.ranks, point.bytes // 16
        buffers = {
            rank: (
                address(self.inputs[rank]),
                self.signals,
                address(own.x),
                address(self.registered[rank]) if point.case == "ordinary" else None,
                address(own.out),
            )
            for rank, own in self.tensors.at(point).items()
        }

        def entry(shots: int, blocks: int, threads: int, own: bool) -> Entry:
            def launch(rank: int, stream: ctypes.c_void_p) -> None:
                arguments = ranks.world, rank, *buffers[rank], vectors, shots, blocks, threads, stream
                succeed(native().vllm_all_reduce(*arguments), "vLLM's launch")

            # One rank's copy needs room while the others' kernels wait for it.
            crowded = point.case == "ordinary" and blocks * ranks.sharing > ranks.multiprocessors
            return Entry("vLLM", f"shots={shots} blocks={blocks} threads={threads}", launch, own, 1 + crowded)

        for shots in (1, 2):
            yield entry(shots, min(36, ranks.own_blocks, -(-vectors // 512)), 512, True)
        for shots, threads in itertools.product((1, 2), THREADS[:-1]):
            work = vectors if shots == 1 else vectors // ranks.world
            for blocks in grids(-(-work // threads), VLLM_BLOCKS, ranks.multiprocessors):
                yield entry(shots, blocks, threads, False)


class TensorRtLlm:
    """It adds in bf16, which is its default and its quicker mode."""

    # The shots, and the overlap as `Shape` has it.
    MODES = ((1, 0), (1, 1), (1, 2), (2, 0), (2, 1))

    def __init__(self, tensors: Tensors) -> None:
        ranks, most = tensors.ranks, max(SIZES)
        staging, flags = ranks.zeros(most), ranks.zeros(ranks.world * TRTLLM_BLOCKS, torch.int32)
        inboxes = ranks.zeros(3 * ranks.world * most // 4, torch.float32)
        state = ranks.zeros(5, torch.int32)
        for rank in ranks.own:
            inboxes[rank].fill_(-0.0)
            state[rank][3] = ranks.world * most
        self.tensors = tensors
        self.memory: list[Copies] = [staging, flags, inboxes, state]
        shared = [copy for copies in self.memory[:3] for copy in copies.values()]
        self.workspaces = ranks.each(lambda rank: table([*shared, state[rank]], ranks.devices[rank]))

    def entries(self, point: Point) -> Iterator[Entry]:
        if point.case != "ordinary" and not point.hidden:
            return
        ranks = self.tensors.ranks
        buffers = {
            rank: (
                address(self.workspaces[rank]),
                address(own.x),
                address(own.residual) if point.hidden else None,
                address(own.weight),
                address(own.out),
            )
            for rank, own in self.tensors.at(point).items()
        }

        def entry(shots: int, overlap: int, blocks: int, cluster: int, hidden: int) -> Entry:
            shape = (ctypes.c_int * 4)(shots, overlap, blocks, cluster)

            def launch(rank: int, stream: ctypes.c_void_p) -> None:
                arguments = ranks.world, rank, *buffers[rank], point.elements, hidden, shape, stream
                succeed(native().trtllm_all_reduce(*arguments), "TensorRT-LLM's launch")

            grid = f" blocks={blocks} cluster={cluster} threads={hidden // 8 // cluster}" if cluster else ""
            return Entry(
                "TensorRT-LLM", f"shots={shots} overlap={overlap}{grid}", launch, not cluster, max(overlap, 1)
            )

        for shots, overlap in self.MODES:
            yield entry(shots, overlap, ranks.own_blocks, 0, point.hidden or 4096)
        # Without a norm, a row is only the share of one block.
        rows = [(8 * threads, 1) for threads in THREADS if 8 * threads <= point.elements]
        if point.hidden:
            rows = [
                (point.hidden, cluster) for cluster in (1, 2, 4, 7, 8) if point.hidden % (256 * cluster) == 0
            ]
        for (shots, overlap), (hidden, cluster) in itertools.product(self.MODES, rows):
            tokens = point.elements // hidden
            work, most = (tokens, 1024) if shots == 1 else (-(-tokens // ranks.world), TRTLLM_BLOCKS)
            for blocks in grids(work * cluster, most, ranks.multiprocessors):
                if blocks >= cluster:
                    yield entry(shots, overlap, blocks // cluster * cluster, cluster, hidden)
