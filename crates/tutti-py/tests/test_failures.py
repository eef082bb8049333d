"""Failures between real processes, each of which must be clear."""

import hashlib
import os
import signal
import socket
import threading
import time
import warnings
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import bundle, distributed, passes, processes, refused
from tutti import _fused
from tutti.language import In, N, Out, T, all_reduce, i64, rank, tile


@tutti.kernel
def dawdling(x: In[T, N], out: Out[T, N], count: Out[i64, 1], turns: i64):
    total = turns
    for _ in range(turns if rank == 2 else 0):
        total = total * total + 1
    count[0] = total
    for t in tile(N):
        out[t] = all_reduce(x[t])


def sockets():
    """The names that this process's sockets of Tutti's have. Other groups may be on the machine too."""
    own = {os.path.realpath(link).rpartition("socket:")[2] for link in Path("/proc/self/fd").iterdir()}
    rows = (line.split() for line in Path("/proc/net/unix").read_text().splitlines() if "@tutti-" in line)
    return {row[-1] for row in rows if f"[{row[6]}]" in own}


def named_memory():
    """The files that this process shares with others, and that would outlast it."""
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines())
    return {row[-1] for row in rows if row[1].endswith("w-s") and os.path.isfile(row[-1])}


def dead_rank(own, world, device, folder, inside):
    x, before = torch.ones(5000, device=device), named_memory()
    comm = tutti.Communicator(device=device, deadline=6)
    kernel = comm.load(folder)
    for _ in range(2):
        assert kernel(x, turns=0)[0].tolist() == [4] * 5000
    assert device == "cuda" or named_memory() == before
    names = [None] * world
    dist.all_gather_object(names, sockets())
    turns = 2**62 if inside else 0
    if own == 2:
        if inside:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGKILL)).start()
            kernel(x, turns=turns)
            comm.synchronize()
        os.kill(os.getpid(), signal.SIGKILL)
    with refused("rank 2 has left the group"):
        kernel(x, turns=turns)
        comm.synchronize()
    # A call that was launched would wait again, and say that it had.
    with refused("waited 6s"):
        kernel(x, turns=0)
    return set().union(*names)


@pytest.mark.parametrize("inside", [False, True])
def test_a_dead_rank_is_named(device, inside, tmp_path):
    if device == "cuda" and inside and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("under MPS, a process that dies within a kernel takes the others down")
    (tmp_path / "dawdling.tutti").write_text(dawdling.text)
    options = ["--dtype", "f32", "--set", "algorithm=two_shot"]
    folder = bundle(tmp_path / "dawdling.tutti", device, 4, tmp_path / "bundle", *options)
    results = distributed(4, dead_rank, device, folder, inside)
    names = results[0]
    assert names and results == [names, names, None, names]
    assert not names & set(Path("/proc/net/unix").read_text().split())


def deadlines(own, world, device):
    def deadline(*group, **options):
        with mock.patch.object(tutti._native, "Group", wraps=tutti._native.Group) as made:
            comm = tutti.Communicator(*group, device=device, **options)
        return comm, made.call_args.args[2][0]

    def all_gather(own):
        gathered = [None] * world
        dist.all_gather_object(gathered, own)
        return gathered

    group = dist.new_group(timeout=timedelta(seconds=777))
    assert [deadline()[1], deadline(group)[1], deadline(group, deadline=888)[1]] == [1800, 777, 888]
    assert deadline(all_gather=all_gather)[1] == 600
    os.environ["TUTTI_NODE"] = str(own)
    across = deadline(group)[0]._across._get_backend(torch.device("cpu"))
    assert across.options._timeout == timedelta(seconds=777)
    del os.environ["TUTTI_NODE"]


def test_the_default_deadline_is_the_process_groups(device):
    distributed(2, deadlines, device)


def sharing(own, world, device):
    # The ranks share a GPU, and only the number of GPUs is pretended. The CPU pretends the GPUs too.
    def heard(gpus, meet):
        with (
            warnings.catch_warnings(record=True) as caught,
            mock.patch("torch.cuda.device_count", lambda: gpus),
        ):
            warnings.simplefilter("always")
            meet()
        return [str(warning.message) for warning in caught if "ranks share" in str(warning.message)]

    comm = tutti.Communicator(device=device)

    def pretend(uuid):
        gpu, properties = torch.device("cuda:0"), mock.Mock(uuid=uuid, multi_processor_count=132)
        with mock.patch("torch.cuda.get_device_properties", return_value=properties):
            tutti._placement.warn_of_idle_gpus(tutti._placement.gpus_of(comm._group, gpu), own, gpu)

    meet = (lambda: tutti.Communicator(device=0)) if device == "cuda" else lambda: pretend("same")
    (message,) = heard(8, meet)
    assert "2 ranks share cuda:0" in message and "only 1 of its 8 GPUs" in message
    assert heard(1, meet) == heard(8, lambda: pretend(own)) == []


def within_a_model(rank, world):
    # The CPU's ranks pretend to share a GPU of six multiprocessors.
    x = torch.ones(99_999)
    with mock.patch("tutti._placement.gpus_of", return_value=[tutti._placement.Gpu("same", 6)] * world):
        dist.all_reduce(x)
        fused = _fused.Fused(tutti.Communicator(device="cpu"), batch_invariant=False)
    assert fused.all_reduce(x).tolist() == [4] * len(x)
    (link,) = dist.group.WORLD._members._links.values()
    choices, backend = {"blocks": "3", "team-size": "1", "pdl": "false"}, link.loader(0)
    assert backend.library("all_reduce") is backend.load(("all_reduce", None, None), "all_reduce", choices)
    assert fused._kernel("all_reduce", x) is fused.comm.load("all_reduce", name="all_reduce", **choices)
    assert fused._kernel("all_reduce", x) is not fused.comm.load("all_reduce", name="all_reduce")


def test_frameworks_leave_multiprocessors_to_a_late_ranks_model(monkeypatch):
    first, second = (tutti._placement.Gpu(*own) for own in [("a", 132), ("b", 108)])
    assert tutti._placement.room_for_a_model([first, second]) == {}
    assert tutti._placement.room_for_a_model([first] * 4 + [second] * 2)["blocks"] == "24"
    # On an H200, three waiting grids of 32 shut out a cluster of 8, and grids of 24 did not. It has 8 GPCs.
    for ranks in range(2, 17):
        blocks = int(tutti._placement.room_for_a_model([first] * ranks)["blocks"])
        assert 132 - (ranks - 1) * blocks > 8 * 7 and 0 < ranks * blocks <= 132
    with monkeypatch.context() as patch:
        patch.setenv("TUTTI_SHARED_BLOCKS", "33")
        assert tutti._placement.room_for_a_model([first] * 4)["blocks"] == "33"
        assert tutti._placement.room_for_a_model([first, second]) == {}
    passes(2, within_a_model, backend="tutti")


def test_ranks_that_leave_gpus_idle_are_warned(device):
    distributed(2, sharing, device)


def two_streams(own, world, device):
    first, second = (tutti.Communicator(device=device) for _ in range(2))
    kernels = [comm.load("all_reduce", blocks=2048) for comm in (first, second)]
    size = 1 << (22 if device == "cuda" else 14)
    inputs = [torch.full((size,), float(call + own), device=first.device) for call in range(6)]
    outputs = [[torch.empty_like(x) for x in inputs] for _ in range(3)]
    for kernel in kernels:
        kernel(inputs[0])
    first.synchronize()
    streams = [torch.cuda.Stream() if device == "cuda" else None for _ in range(2)]

    def on(stream, kernel, calls, outputs):
        with torch.cuda.stream(stream):
            for call in calls:
                kernel(inputs[call], outputs[call])

    # One communicator on two streams with no event between, and then two communicators at once.
    for call in range(6):
        on(streams[call % 2], kernels[0], [call], outputs[2])
    threads = [
        threading.Thread(target=on, args=(streams[i], kernels[i], range(6), outputs[i])) for i in range(2)
    ]
    for thread in threads[:: 1 if own else -1]:
        thread.start()
    for thread in threads:
        thread.join()
    first.synchronize()
    second.synchronize()
    assert all((out == 2 * call + 1).all() for each in outputs for call, out in enumerate(each))


def test_two_streams_and_two_communicators(device):
    distributed(2, two_streams, device)


def crowded(own, world, device):
    comm = tutti.Communicator(device=device)
    x = comm.zeros(2048 * 64).fill_(1)
    assert (comm.load("one_shot", threads=1024, block=64, blocks=2048)(x[: 64 * 300]) == 2).all()
    with refused("cannot each keep a block of 1024 threads resident"):
        tutti.Communicator(device=device, side_by_side=1000).load("all_reduce", threads=1024)(x)


def test_a_grid_is_clamped_or_refused(device):
    distributed(2, crowded, device)


def shares(own, world, device):
    x = torch.ones(16, 64, dtype=torch.bfloat16, device=device)
    for kernel, groups, warns in [
        ("matmul_all_reduce", 2, True),
        ("matmul_all_reduce", 1, False),
        ("matmul", 2, False),
    ]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tutti.Communicator(device=device, side_by_side=groups).load(kernel, split=False)(x, x)
        assert any("side_by_side=1" in str(each.message) for each in caught) == (warns and device == "cuda")
    os.environ["TUTTI_SIDE_BY_SIDE"] = "1000"
    with refused("cannot each keep a block"):
        _fused.connect(dist.group.WORLD, x.device).load("all_reduce", threads=1024)(x[0])


def test_fused_products_say_what_share_of_a_gpu_they_have(device):
    distributed(2, shares, device)


def differing(own, world, device, folder):
    comm = tutti.Communicator(device=device, debug=True)
    x = torch.ones(409_600 - 2 * own, device=comm.device)
    with pytest.raises(
        tutti.Error, match=r"rank 0 wants to call .*N=409600\n  rank 1 wants to call .*N=409598"
    ):
        comm.all_reduce(x)
    with pytest.raises(tutti.Error, match=r"rank 0 wants to load .*T=f64.*\n  rank 1 wants to load .*T=f16"):
        comm.all_reduce(x.half() if own else x.double())
    assert comm.all_reduce(x[:9]).tolist() == [2] * 9

    # Without it the calls end, well or not, and touch nothing else.
    for lengths in [(409_600, 409_598), (409_600, 1000)]:
        x, guarded = torch.ones(lengths[own], device=device), torch.full((410_000,), 7.0, device=device)
        comm = tutti.Communicator(device=device, deadline=3)
        try:
            comm.load(folder)(x, guarded[: lengths[own]])
            comm.synchronize()
        except tutti.Error as error:
            assert "waited 3s for rank" in str(error)
        assert (guarded[lengths[own] :] == 7).all()
        dist.barrier()


def test_ranks_pass_different_sizes_or_dtypes(device, tmp_path):
    distributed(2, differing, device, bundle("all_reduce", device, 2, tmp_path / "bundle", "--dtype", "f32"))


def stranger(own, unique_id):
    if own == 1:
        # A caller that knows where this test's rank 0 listens, but has no proof of the id.
        name = f"tutti-{hashlib.sha256(unique_id + b'name').hexdigest()[:32]}-0"
        with socket.socket(socket.AF_UNIX) as caller:
            while caller.connect_ex("\0" + name):
                time.sleep(0.01)
            # Rank 0 also hangs up on a caller that is slow to speak.
            with suppress(BrokenPipeError):
                caller.sendall(b"\x01" + b"0" * 64)
            assert caller.recv(1) == b""
    comm = tutti.Communicator(device="cpu", unique_id=unique_id, rank=own, world=2)
    return comm.all_reduce(torch.ones(1)).item()


def test_only_holders_of_the_id_are_admitted():
    assert processes(2, stranger, tutti.unique_id()) == [2, 2]


def another_user(own, unique_id):
    tutti.Communicator(device="cpu", unique_id=tutti.unique_id(), rank=0, world=1)
    if own == 1:
        os.seteuid(65534)
    with refused(f"rank {1 - own} did not join within 2s"):
        tutti.Communicator(device="cpu", unique_id=unique_id, rank=own, world=2, deadline=2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_only_the_same_user_is_admitted():
    processes(2, another_user, tutti.unique_id())
