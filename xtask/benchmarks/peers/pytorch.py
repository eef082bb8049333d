"""Kernels on PyTorch's symmetric memory, with a process for each rank: its own, and one-shots in Triton and Helion."""

import ctypes
import itertools
import warnings
from collections.abc import Iterator

import helion
import helion.language as hl
import torch
import torch.distributed as dist
import triton
import triton.language as tl
from helion.runtime.dist_utils import symm_mem_sync
from torch.distributed import _symmetric_memory

from .flashinfer import grids
from .points import LARGEST, Point
from .tensors import Tensors
from .timing import Entry

# Both languages' published one-shots take tiles of 8,192 elements with 32 warps, on at most 24 blocks.
OWN_WARPS, OWN_BLOCKS = 32, 24
WARPS = (4, 8, 32)


@triton.jit  # type: ignore[untyped-decorator]
def triton_one_shot(  # type: ignore[no-untyped-def]
    inputs, pads, out, count, rank: tl.constexpr, world: tl.constexpr, tile: tl.constexpr
):
    symm_mem_sync(pads, None, rank, world, False, True)
    for start in range(tl.program_id(0) * tile, count, tl.num_programs(0) * tile):
        places = start + tl.arange(0, tile)
        present = places < count
        total = tl.zeros([tile], tl.float32)
        for peer in tl.static_range(world):
            total += tl.load(inputs[peer] + places, present)
        tl.store(out + places, total.to(tl.bfloat16), present)
    symm_mem_sync(pads, None, rank, world, True, False)


def helion_one_shot(
    inputs: tuple[torch.Tensor, ...], pads: int, out: torch.Tensor, rank: hl.constexpr, world: hl.constexpr
) -> None:
    for block in hl.grid(out.size(0)):
        hl.triton_kernel(symm_mem_sync, args=(pads, None, rank, world, False, True), output_like=None)
        for tile in hl.tile(out.size(1)):
            total = hl.zeros([tile], dtype=torch.float32)
            for x in inputs:
                total += x[block, tile].to(torch.float32)
            out[block, tile] = total.to(torch.bfloat16)
        hl.triton_kernel(symm_mem_sync, args=(pads, None, rank, world, True, False), output_like=None)


class PyTorch:
    def __init__(self, tensors: Tensors) -> None:
        assert dist.group.WORLD is not None
        self.tensors, self.group, (self.rank,) = tensors, dist.group.WORLD.group_name, tensors.ranks.own
        self.handle = _symmetric_memory.rendezvous(tensors.symmetric[0][self.rank], self.group)
        warnings.filterwarnings("ignore", module="helion")
        self.helion = {
            warps: helion.kernel(
                helion_one_shot,
                config=helion.Config(block_sizes=[256 * warps], num_warps=warps),
                static_shapes=False,
                ignore_warnings=[helion.exc.ProcessGroupNameNotFound],
            )
            for warps in WARPS
        }

    def entries(self, point: Point) -> Iterator[Entry]:
        if point.case != "symmetric" or point.bytes == LARGEST:
            return
        own, ranks, rank = self.tensors.at(point)[self.rank], self.tensors.ranks, self.rank
        inputs = tuple(self.handle.get_buffer(peer, own.x.shape, own.x.dtype) for peer in range(ranks.world))
        pads, ops = self.handle.signal_pad_ptrs_dev, torch.ops.symm_mem
        yield Entry(
            "PyTorch", "shots=1", lambda *_: ops.one_shot_all_reduce_out(own.x, "sum", self.group, own.out)
        )
        # It leaves partial sums in its input, which only a timing meets.
        yield Entry(
            "PyTorch", "shots=2", lambda *_: ops.two_shot_all_reduce_out(own.x, "sum", self.group, own.out)
        )

        def entry(language: str, warps: int, blocks: int, is_own: bool) -> Entry:
            def with_triton(*_: int | ctypes.c_void_p) -> None:
                triton_one_shot[(blocks,)](
                    inputs, pads, own.out, point.elements, rank, ranks.world, 256 * warps, num_warps=warps
                )

            def with_helion(*_: int | ctypes.c_void_p) -> None:
                rows = tuple(x.view(blocks, -1) for x in inputs)
                self.helion[warps](rows, pads, own.out.view(blocks, -1), rank, ranks.world)

            launch = with_triton if language == "Triton" else with_helion
            return Entry(language, f"blocks={blocks} threads={32 * warps}", launch, is_own)

        most = self.handle.signal_pad_size // 4 // ranks.world
        for language, warps in itertools.product(("Triton", "Helion"), reversed(WARPS)):
            tiles = -(-point.elements // (256 * warps))
            # Helion's blocks take equal parts, and it has a block for every tile where those fit.
            usual = min(tiles, ranks.own_blocks, OWN_BLOCKS if language == "Triton" else 128)
            for blocks in sorted({usual, *grids(tiles, most, ranks.multiprocessors)}):
                if language == "Triton" or point.elements % blocks == 0:
                    yield entry(language, warps, blocks, (warps, blocks) == (OWN_WARPS, usual))
