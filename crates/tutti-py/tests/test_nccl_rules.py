"""NCCL's rules for groups and for a communicator's life, alone and in front of a stand-in for the real library."""

import os
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from nccl import (
    IN_PROGRESS,
    SHRINK_ABORT,
    SUM,
    Library,
    NcclError,
    UniqueId,
    shared_id,
    stand_in,
    start,
)
from ranks import distributed, processes


@pytest.fixture(scope="module")
def real_library(tmp_path_factory):
    return stand_in("real_nccl.c", tmp_path_factory.mktemp("real") / "libreal.so")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setenv("TUTTI_NCCL_DEVICE", "cpu")
    monkeypatch.setenv("TUTTI_NCCL_REAL", "none")
    monkeypatch.setenv("TUTTI_NCCL_DEADLINE", "120")
    monkeypatch.setenv("FOLDER", str(tmp_path))


@pytest.fixture
def real(monkeypatch, real_library):
    monkeypatch.setenv("TUTTI_NCCL_REAL", real_library)


@pytest.fixture(params=["alone", "real"])
def either(request):
    if request.param == "real":
        request.getfixturevalue("real")


def in_folder(rank, world, function):
    os.chdir(os.environ["FOLDER"])
    os.dup2(os.open(f"log{rank}", os.O_WRONLY | os.O_CREAT), 2)
    function(rank, world)
    return True


def run(world, function):
    """No rank may die, as one does that misuses the stand-in."""
    assert distributed(world, in_folder, function) == [True] * world


def said(rank):
    return Path(f"log{rank}").read_text()


def total(nccl, comm, own):
    """The sum if Tutti serves it, since the stand-in moves nothing."""
    x = torch.tensor([float(own)])
    nccl.collective("AllReduce", comm, x, x, 1, SUM)
    return x.item()


def many_splits(rank, world):
    nccl, comm = start(rank, world)
    # One rank keeps the handles in the opposite order, and the odd rank out differs each time.
    handles = (c_void_p * 4)()
    places = [3 - split if rank == 1 else split for split in range(4)]
    with nccl.group():
        for split, place in enumerate(places):
            nccl.CommSplit(comm, int(rank == split), 0, byref(handles, 8 * place), None)
    sums = [total(nccl, c_void_p(handles[place]), 1 << rank) for place in places]
    assert sums == [1 << rank if rank == split else 7 & ~(1 << split) for split in range(4)]


def test_splits_in_one_group_keep_their_order(either):
    run(3, many_splits)


def several_communicators(rank, world):
    os.environ["TUTTI_NCCL_LOG"] = "1"
    nccl = Library()
    comms = [nccl.join(shared_id(nccl), rank, world) for _ in range(3)]
    lengths, x = range(1, 10), torch.ones(9)
    with nccl.group():
        for length in lengths:
            nccl.collective("AllReduce", comms[-length % 3], x, x, length, SUM)
    ran = [int(line.split()[7]) for line in said(rank).splitlines() if "ran Tutti's" in line]
    assert ran == list(lengths)


def test_calls_in_one_group_keep_their_order():
    run(2, several_communicators)


def ranks_of_one_thread(_):
    nccl, comms = Library(), (c_void_p * 2)()
    nccl.CommInitAll(comms, 2, None)
    tensors = [torch.full((3, 5), rank + 1) for rank in range(2)]
    with nccl.group():
        for comm, x in zip(comms, tensors, strict=True):
            for op, row in enumerate(x):
                nccl.collective("AllReduce", c_void_p(comm), row, row, 5, op)
    with nccl.group():
        for comm in comms:
            nccl.CommFinalize(c_void_p(comm))
            nccl.CommDestroy(c_void_p(comm))
    return [x[:, 4].tolist() for x in tensors]


@pytest.mark.parametrize("debug", "01")
def test_ranks_of_one_thread_meet(monkeypatch, debug):
    monkeypatch.setenv("TUTTI_DEBUG", debug)
    assert processes(1, ranks_of_one_thread) == [[[3, 2, 2]] * 2]


def simulating(rank, world):
    (nccl, comm), x = start(rank, world), torch.ones(1)
    nccl.GroupStart()
    nccl.collective("AllReduce", comm, x, x, 1, SUM)
    code = nccl.raw.ncclGroupSimulateEnd((c_size_t * 3)(24, 0x74685283))
    assert code == (5 if os.environ["TUTTI_NCCL_REAL"] == "none" else 0)
    assert total(nccl, comm, 1) == 2 and x == 1

    # A call that is refused spoils its group, whose end says so.
    nccl.GroupStart()
    nccl.collective("AllReduce", comm, x, x, 1, SUM)
    for refused in (lambda: nccl.collective("Broadcast", comm, x, x, 1, 2), nccl.GroupEnd):
        with pytest.raises(NcclError, match="4: the root is 2"):
            refused()
    assert total(nccl, comm, 1) == 2 and x == 1


def test_a_simulated_or_spoilt_group_ends_and_runs_nothing(either):
    run(2, simulating)


def not_waiting(rank, world):
    nccl = Library()
    unique_id, part = shared_id(nccl), c_void_p()

    def in_turn(call, comm):
        """Rank 1 makes its call only once that of rank 0 has returned."""
        if rank == 1:
            dist.barrier()
        assert call() == IN_PROGRESS
        if rank == 0:
            assert nccl.number("CommGetAsyncError", comm) == IN_PROGRESS and not part
            with pytest.raises(NcclError, match=r"4: .* in progress"):
                total(nccl, comm, 1)
            dist.barrier()
        assert nccl.result(comm) == 0

    def join():
        made, code = nccl.begin_joining(unique_id, rank, world)
        comm.value = made.value
        return code

    def split_in_a_group():
        nccl.GroupStart()
        nccl.CommSplit(comm, -rank, 0, byref(part), None)
        return nccl.raw.ncclGroupEnd()

    comm = c_void_p()
    in_turn(join, comm)
    assert total(nccl, comm, 1) == 2
    in_turn(lambda: nccl.raw.ncclCommSplit(comm, 0, -rank, byref(part), None), comm)
    assert nccl.number("CommUserRank", part) == 1 - rank and total(nccl, part, 1) == 2
    # The part has its parent's configuration.
    assert nccl.raw.ncclCommFinalize(part) == IN_PROGRESS and nccl.result(part) == 0
    nccl.CommDestroy(part)
    part.value = None
    in_turn(split_in_a_group, comm)
    assert bool(part) == (rank == 0)
    nccl.CommDestroy(comm)


def test_a_communicator_that_does_not_block(either):
    run(2, not_waiting)


def test_one_that_the_real_library_refuses(real, monkeypatch):
    monkeypatch.setenv("REAL_REFUSES", "1")
    run(2, not_waiting)


def splitting_later(rank, world):
    nccl, part = Library(), c_void_p()
    comm, _ = nccl.begin_joining(shared_id(nccl), rank, world)
    assert nccl.result(comm) == 0
    assert nccl.raw.ncclCommSplit(comm, 0, 0, byref(part), None) in (0, IN_PROGRESS)
    assert nccl.result(comm) == 0 and part
    nccl.Send(torch.ones(1), c_size_t(1), 7, 0, part, None)


def test_a_split_gives_the_handle_that_the_real_library_stores_later(real):
    run(2, splitting_later)


def giving_up(rank, world):
    nccl, part = Library(), c_void_p()
    comm, code = nccl.begin_joining(nccl.new_id(), 0, 2)
    assert code == IN_PROGRESS
    nccl.CommAbort(comm)

    comm, _ = nccl.begin_joining(shared_id(nccl), rank, world)
    assert nccl.result(comm) == 0
    dist.barrier()
    if rank == 0:
        assert nccl.raw.ncclCommSplit(comm, 0, 0, byref(part), None) == IN_PROGRESS
        nccl.CommAbort(comm)
    dist.barrier()
    assert not part


def test_abort_ends_a_call_in_progress(either):
    run(2, giving_up)


def two_nodes(rank, world):
    os.environ["TUTTI_NODE"] = "aab"[rank]
    (nccl, comm), part = start(rank, world), c_void_p()
    nccl.CommSplit(comm, rank // 2, 0, byref(part), None)
    assert total(nccl, part, 1) == [2, 2, 1][rank] and "ncclAllReduce" not in said(rank)
    nccl.CommSplit(comm, rank % 2, 0, byref(part), None)
    assert total(nccl, part, 1) == 1 and ("ncclAllReduce" in said(rank)) == (rank != 1)


def test_a_part_on_one_node_is_served(real):
    run(3, two_nodes)


def shrinking(rank, world):
    (nccl, comm), rest = start(rank, world), c_void_p()
    if rank == 1:
        with pytest.raises(NcclError, match="4: rank 1 is among"):
            nccl.CommShrink(comm, (c_int * 1)(1), 1, byref(rest), None, 0)
        return
    with pytest.raises(NcclError, match="4: a communicator of 3 has no rank 3"):
        nccl.CommShrink(comm, (c_int * 1)(3), 1, byref(rest), None, 0)
    nccl.CommShrink(comm, (c_int * 1)(1), 1, byref(rest), None, SHRINK_ABORT)
    assert nccl.number("CommUserRank", rest) == rank // 2 and total(nccl, rest, 1 << rank) == 5
    with pytest.raises(NcclError, match=r"5: .* NCCL_SHRINK_ABORT"):
        total(nccl, comm, 1)
    nccl.CommDestroy(comm)


def test_shrinking(either):
    run(3, shrinking)


def growing(rank, world):
    nccl, grown, invitation = Library(), c_void_p(), UniqueId()
    unique_id = shared_id(nccl)
    comm = nccl.join(unique_id, rank, 2) if rank < 2 else None
    if rank == 0:
        nccl.CommGetUniqueId(comm, byref(invitation))
    nccl.CommGrow(comm, 3, None if rank == 1 else byref(invitation), -1 if comm else 2, byref(grown), None)
    assert nccl.number("CommUserRank", grown) == rank and total(nccl, grown, 1 << rank) == 7


def test_growing(real):
    run(3, growing)


def revoking(rank, world):
    (nccl, comm), rest = start(rank, world), c_void_p()
    assert total(nccl, comm, 1) == 2
    dist.barrier()
    nccl.CommRevoke(comm, 0)
    for message, wrong in [
        ("5: the communicator has been revoked", lambda: total(nccl, comm, 1)),
        ("4: the communicator has been revoked", lambda: nccl.CommRevoke(comm, 0)),
        ("4: the communicator has been revoked", lambda: nccl.CommFinalize(comm)),
    ]:
        with pytest.raises(NcclError, match=message):
            wrong()
    assert nccl.number("CommGetAsyncError", comm) == 0
    if os.environ["TUTTI_NCCL_REAL"] == "none":
        with pytest.raises(NcclError, match="5: ncclCommGrow needs the real NCCL"):
            nccl.CommGrow(comm, 3, None, -1, byref(rest), None)
        with pytest.raises(NcclError, match=r"5: .*revoked.* needs the real NCCL"):
            nccl.CommSplit(comm, 0, 0, byref(rest), None)
    else:
        nccl.CommSplit(comm, 0, 0, byref(rest), None)
        assert total(nccl, rest, 1) == 2 and "ncclCommRevoke" in said(rank)
    nccl.CommShrink(comm, (c_int * 1)(1 - rank), 1, byref(rest), None, 0)
    assert nccl.number("CommCount", rest) == 1
    nccl.CommDestroy(comm)


def test_revoking(either):
    run(2, revoking)
