"""NCCL through its C interface, with a process for each rank."""

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

import torch.distributed as dist

from .points import Point
from .tensors import Tensors
from .timing import Entry, address, succeed

BF16, SUM, UNSET = 9, 0, -(2**31)
# What lets ranks share a GPU, and keeps their start-up on this machine.
LOOPBACK = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0"}
LOCAL = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


class _Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


class _Config(ctypes.Structure):
    """As version 2.17 had it. Later ones fill in the rest."""

    _fields_ = [
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_uint) for name in ("magic", "version")),
        *((name, ctypes.c_int) for name in ("blocking", "cluster", "least_blocks", "most_blocks")),
        ("network", ctypes.c_char_p),
    ]


class Nccl:
    def __init__(self, tensors: Tensors) -> None:
        self.tensors, ranks = tensors, tensors.ranks
        os.environ.update(LOCAL | (LOOPBACK if ranks.sharing > 1 else {}))
        # PyTorch has loaded an older one, whose symbols this must not meet.
        self.library = ctypes.CDLL(str(Path(__file__).with_name("libnccl.so")), os.RTLD_DEEPBIND)
        most = min(64, ranks.own_blocks)
        self.own = self._communicator(UNSET, UNSET if ranks.sharing == 1 else min(16, most))
        self.swept = {f"blocks={most}": self._communicator(most, most)}
        for protocol in ("LL", "Simple"):
            os.environ["NCCL_PROTO"] = protocol
            self.swept[f"blocks={most} protocol={protocol}"] = self._communicator(most, most)
        del os.environ["NCCL_PROTO"]

    def _communicator(self, least: int, most: int) -> ctypes.c_void_p:
        ranks, unique, made = self.tensors.ranks, _Id(), ctypes.c_void_p()
        if ranks.own == [0]:
            succeed(self.library.ncclGetUniqueId(ctypes.byref(unique)), "ncclGetUniqueId")
        told = [bytes(unique)]
        dist.broadcast_object_list(told)
        # With clusters, the blocks of eight ranks do not all fit one GPU.
        cluster = UNSET if ranks.sharing == 1 else 0
        config = _Config(ctypes.sizeof(_Config), 0xCAFEBEEF, 21700, UNSET, cluster, least, most, None)
        arguments = ranks.world, _Id.from_buffer_copy(told[0]), ranks.own[0], ctypes.byref(config)
        succeed(self.library.ncclCommInitRankConfig(ctypes.byref(made), *arguments), "ncclCommInitRankConfig")
        return made

    def entries(self, point: Point) -> Iterator[Entry]:
        names = {
            "ordinary": "ncclAllReduce",
            "all_gather": "ncclAllGather",
            "reduce_scatter": "ncclReduceScatter",
        }
        if point.case not in names:
            return
        (own,), name = self.tensors.at(point).values(), names[point.case]
        count = ctypes.c_size_t(min(own.x.numel(), own.out.numel()))
        arguments = address(own.x), address(own.out), count, BF16, *[SUM] * (point.case != "all_gather")

        def entry(shape: str, communicator: ctypes.c_void_p) -> Entry:
            def launch(_: int, stream: ctypes.c_void_p) -> None:
                succeed(self.library[name](*arguments, communicator, stream), name)

            return Entry("NCCL", shape, launch, communicator is self.own)

        yield entry("its own", self.own)
        yield from (entry(shape, communicator) for shape, communicator in self.swept.items())
