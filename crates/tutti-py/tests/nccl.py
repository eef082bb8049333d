"""NCCL's interface through `ctypes`, as vLLM calls it."""

import ctypes
import os
import subprocess
import time
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import torch
import torch.distributed as dist

DTYPES = [
    torch.int8, torch.uint8, torch.int32, torch.uint32, torch.int64, torch.uint64,
    torch.float16, torch.float32, torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2,
]  # fmt: skip
SUM, PROD, MAX, MIN, AVG = range(5)
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 4, 5, 6, 7
SHRINK_ABORT = 1
UNSET = -(2**31)


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


class Config(ctypes.Structure):
    """As NCCL 2.17 had it, which later releases still take."""

    _fields_ = [
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("blocks", c_int * 3),
        ("network", ctypes.c_char_p),
    ]


def not_blocking():
    return byref(Config(ctypes.sizeof(Config), 0xCAFEBEEF, 21700, 0, (UNSET,) * 3, None))


def stand_in(source, library):
    """Builds a C file of this folder as a library that goes by its file's name."""
    options = ["-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(["cc", Path(__file__).with_name(source), *options], check=True)
    return str(library)


def until(condition):
    """What `condition` gives, once that is true."""
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.01)
    raise AssertionError("it never came to pass")


class NcclError(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")


class Library:
    def __init__(self):
        self.raw = ctypes.CDLL(os.environ["TUTTI_NCCL"])
        self.raw.ncclGetLastError.restype = ctypes.c_char_p

    def __getattr__(self, name):
        def call(*arguments):
            pointers = [c_void_p(own.data_ptr()) if torch.is_tensor(own) else own for own in arguments]
            if code := self.raw["nccl" + name](*pointers):
                raise NcclError(code, self.raw.ncclGetLastError(None).decode())

        return call

    def new_id(self):
        made = UniqueId()
        self.GetUniqueId(byref(made))
        return bytes(made)

    def join(self, unique_id, rank, world):
        comm = c_void_p()
        self.CommInitRank(byref(comm), world, UniqueId.from_buffer_copy(unique_id), rank)
        return comm

    def number(self, name, *handles):
        value = c_int()
        getattr(self, name)(*handles, byref(value))
        return value.value

    def begin_joining(self, unique_id, rank, world):
        """A communicator that does not block, and the call's result."""
        comm, unique_id = c_void_p(), UniqueId.from_buffer_copy(unique_id)
        return comm, self.raw.ncclCommInitRankConfig(byref(comm), world, unique_id, rank, not_blocking())

    def result(self, comm):
        """That of the call that is in progress, once it has one."""
        until(lambda: self.number("CommGetAsyncError", comm) != IN_PROGRESS)
        return self.number("CommGetAsyncError", comm)

    @contextmanager
    def group(self):
        self.GroupStart()
        yield
        self.GroupEnd()

    def collective(self, name, comm, send, receive, count, *more, stream=None):
        """`more` is the operator and the root, as far as there are any."""
        dtype = DTYPES.index((receive if send is None else send).dtype)
        getattr(self, name)(send, receive, c_size_t(count), dtype, *more, comm, stream)


def shared_id(nccl):
    shared = [nccl.new_id()]
    dist.broadcast_object_list(shared)
    return shared[0]


def start(rank, world):
    nccl = Library()
    return nccl, nccl.join(shared_id(nccl), rank, world)
