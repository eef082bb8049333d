"""NCCL's rules on a GPU, which two ranks of one thread share. `TUTTI_NCCL_GPU` names a library from `cargo xtask nccl`."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p

import pytest
import torch
from nccl import AVG, IN_PROGRESS, MAX, REMOTE_ERROR, SUM, Library, NcclError, until
from ranks import processes

pytestmark = pytest.mark.skipif(
    not torch.cuda.device_count() or "TUTTI_NCCL_GPU" not in os.environ, reason="no GPU, or no TUTTI_NCCL_GPU"
)

# About a tenth of a second, in the GPU's cycles.
A_WHILE = 200_000_000


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setenv("TUTTI_NCCL", os.environ["TUTTI_NCCL_GPU"])
    monkeypatch.setenv("TUTTI_NCCL_DEVICE", "cuda")
    monkeypatch.setenv("TUTTI_NCCL_REAL", "none")
    monkeypatch.setenv("TUTTI_NCCL_DEADLINE", "20")
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32")


def in_process(_, function, *arguments):
    function(Library(), *arguments)
    return True


def run(function, *arguments):
    assert processes(1, in_process, function, *arguments) == [True]


def pair(nccl):
    comms = (c_void_p * 2)()
    nccl.CommInitAll(comms, 2, (c_int * 2)(0, 0))
    return [c_void_p(comm) for comm in comms]


def all_reduce(nccl, comm, x, stream, op=SUM):
    handle = stream if isinstance(stream, c_void_p) else c_void_p(stream.cuda_stream)
    nccl.collective("AllReduce", comm, x, x, x.numel(), op, stream=handle)


def ready(nccl):
    """Ranks that have loaded the kernel, and have each a stream and a tensor of twos."""
    comms, streams = pair(nccl), [torch.cuda.Stream() for _ in range(2)]
    x = torch.ones(2, 1000, device="cuda")
    # Loading one of PyTorch's kernels would wait for those that spin.
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with nccl.group():
        for rank in range(2):
            all_reduce(nccl, comms[rank], x[rank], streams[rank])
    torch.cuda.synchronize()
    return comms, streams, x


def hold_up(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(A_WHILE)


def averages(nccl):
    comms, streams = pair(nccl), [torch.cuda.Stream() for _ in range(2)]
    for dtype in (torch.int8, torch.int32, torch.int64):
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        x = torch.tensor([[-1, 1, least, most], [-2, 2, 1, 2]], dtype=dtype).repeat(1, 9).cuda()
        torch.cuda.synchronize()
        with nccl.group():
            for rank in range(2):
                all_reduce(nccl, comms[rank], x[rank], streams[rank], AVG)
        torch.cuda.synchronize()
        assert x.tolist() == [[-1, 1, least // 2 + 1, least // 2 + 1] * 9] * 2


def test_integer_averages_on_cuda():
    run(averages)


def fleeting_streams(nccl):
    (comms, streams, x), cuda = ready(nccl), ctypes.CDLL("libcuda.so.1")
    for _ in range(5):
        stream = c_void_p()
        assert cuda.cuStreamCreate(byref(stream), 1) == 0
        all_reduce(nccl, comms[0], x[0], stream)
        assert cuda.cuStreamDestroy_v2(stream) == 0
    for _ in range(5):
        all_reduce(nccl, comms[1], x[1], streams[1])
    for comm in comms:
        nccl.CommFinalize(comm)
    assert (x == 64).all()


def test_streams_that_are_destroyed_on_cuda():
    run(fleeting_streams)


def replays(nccl):
    comms, streams, x = ready(nccl)
    graph, other = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        all_reduce(nccl, comms[0], x[0], torch.cuda.current_stream())
        all_reduce(nccl, comms[0], x[0], torch.cuda.current_stream())
    # Each call of rank 0 would overtake the one before, which is held up, and meet another call of rank 1.
    y = torch.ones(2, 1000, device="cuda")
    torch.cuda.synchronize()
    for _ in range(2):
        hold_up(streams[0])
        with torch.cuda.stream(streams[0]):
            graph.replay()
        all_reduce(nccl, comms[0], y[0], other)
        hold_up(other)
        all_reduce(nccl, comms[0], y[0], other)
        with torch.cuda.stream(streams[0]):
            graph.replay()
        for own in (x, x, y, y, x, x):
            all_reduce(nccl, comms[1], own[1], streams[1])
    # Only the last replay is left, and this waits for it.
    nccl.CommFinalize(comms[0])
    assert (x[0] == 2 << 8).all() and (y == 1 << 4).all()


def test_replays_and_calls_keep_their_order_on_cuda():
    run(replays)


def beside_a_wait(nccl):
    (waiting, streams, x), (aborted, others, y), (destroyed, _, _) = (ready(nccl) for _ in range(3))
    all_reduce(nccl, waiting[0], x[0], streams[0])
    for _ in range(3):
        all_reduce(nccl, aborted[0], y[0], others[0])
    for comm in [*pair(nccl), *destroyed]:
        nccl.CommDestroy(comm)
    for comm in aborted:
        nccl.CommAbort(comm)
    others[0].synchronize()
    assert not streams[0].query()
    all_reduce(nccl, waiting[1], x[1], streams[1])
    torch.cuda.synchronize()
    assert (x == 4).all() and nccl.number("CommGetAsyncError", waiting[0]) == 0


def test_making_and_ending_wait_for_no_other_kernel_on_cuda():
    run(beside_a_wait)


def one_queue(rank, unique_id):
    nccl, x = Library(), torch.ones(9, device="cuda")
    comm, stream = nccl.join(unique_id, rank, 2), torch.cuda.Stream()
    torch.cuda.synchronize()
    all_reduce(nccl, comm, x, stream)
    stream.synchronize()
    if rank == 0:
        for _ in range(3):
            all_reduce(nccl, comm, x, stream)
        nccl.CommAbort(comm)
        until(stream.query)
    return True


def test_abort_passes_kernels_on_one_hardware_queue_on_cuda(monkeypatch):
    # The test runs out of patience before the kernels would.
    monkeypatch.setenv("TUTTI_NCCL_DEADLINE", "90")
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    assert processes(2, one_queue, Library().new_id()) == [True] * 2


def late(nccl):
    comms, streams, x = ready(nccl)
    all_reduce(nccl, comms[0], x[0], streams[0])
    streams[0].synchronize()
    assert nccl.number("CommGetAsyncError", comms[0]) == REMOTE_ERROR
    with pytest.raises(NcclError, match=r"6: .*waited 2s for rank 1"):
        all_reduce(nccl, comms[0], x[0, :0], streams[0], MAX)


def test_a_missed_deadline_on_cuda(monkeypatch):
    monkeypatch.setenv("TUTTI_NCCL_DEADLINE", "2")
    run(late)


def with_the_real_library(nccl):
    x, out = torch.ones(9, device="cuda"), torch.zeros(9, device="cuda")
    (comm, code), parts = nccl.begin_joining(nccl.new_id(), 0, 1), [c_void_p() for _ in range(3)]
    assert code == IN_PROGRESS and nccl.result(comm) == 0 and comm.value % 2 == 0
    nccl.GroupStart()
    for colour, part in enumerate(parts, -1):
        nccl.CommSplit(comm, colour, 0, byref(part), None)
    assert nccl.raw.ncclGroupEnd() == IN_PROGRESS and nccl.result(comm) == 0
    assert [bool(part) for part in parts] == [False, True, True]
    assert nccl.raw.ncclCommRevoke(comm, 0) == IN_PROGRESS and nccl.result(comm) == 0
    assert nccl.raw.ncclCommSplit(comm, 0, 0, byref(parts[0]), None) == IN_PROGRESS and nccl.result(comm) == 0

    blocking = nccl.join(nccl.new_id(), 0, 1)
    nccl.GroupStart()
    nccl.collective("AllReduce", blocking, x, out, 9, SUM)
    nccl.GroupSimulateEnd((c_size_t * 3)(24, 0x74685283))
    for part in [*parts, blocking]:
        nccl.collective("AllReduce", part, x, out.zero_(), 9, SUM)
        assert (out == 1).all()
    assert nccl.raw.ncclCommFinalize(parts[0]) == IN_PROGRESS and nccl.result(parts[0]) == 0
    for ended in (parts[0], comm, blocking):
        nccl.CommDestroy(ended)
    for ended in parts[1:]:
        nccl.CommAbort(ended)

    # It refuses two ranks on one GPU, only after the calls have returned.
    unique_id, streams = nccl.new_id(), [torch.cuda.Stream() for _ in range(2)]
    comms, y = (
        [nccl.begin_joining(unique_id, rank, 2)[0] for rank in range(2)],
        torch.ones(2, 9, device="cuda"),
    )
    assert [nccl.result(comm) for comm in comms] == [0, 0]
    torch.cuda.synchronize()
    with nccl.group():
        for rank in range(2):
            all_reduce(nccl, comms[rank], y[rank], streams[rank])
    for comm in comms:
        nccl.CommDestroy(comm)
    assert (y == 2).all()


def test_communicators_that_do_not_block_on_cuda(monkeypatch):
    monkeypatch.setenv("TUTTI_NCCL_REAL", "libnccl.so.2")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    run(with_the_real_library)
