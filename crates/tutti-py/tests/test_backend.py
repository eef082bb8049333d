"""`init_process_group("tutti")`. Every rank can work out every other's input, and so each result."""

import os
import re
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import distributed, passes, processes, refused
from tutti._backend.group import ProcessGroup

Op = dist.ReduceOp


def everyone(world, *shape, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-5, 6, (world, *shape), generator=generator).to(device, dtype)


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, check_stride=False)


def served(group=None):
    """The kernels that the group has run."""
    links = (group or dist.group.WORLD)._members._links.values()
    return {kernel for link in links if link._loader for kernel, _ in link._loader._kept}


def refuse_fallbacks():
    dist.group.WORLD._fallback = lambda _: pytest.fail("the call was not Tutti's")


def reductions(rank, world, device):
    all_x = everyone(world, 5, 7, device=device)
    for op, wanted in [
        (Op.SUM, all_x.sum(0)),
        # On a GPU, PyTorch divides by a number by multiplying with its reciprocal.
        (Op.AVG, all_x.sum(0) / torch.tensor(world, device=device)),
        (Op.MAX, all_x.amax(0)),
        (dist._make_nccl_premul_sum(rank + 0.5), sum(x * (own + 0.5) for own, x in enumerate(all_x))),
        (dist._make_nccl_premul_sum(torch.tensor([2.0], device=device)), 2 * all_x.sum(0)),
    ]:
        # Its memory is in another order on each rank.
        x = all_x[rank].T.contiguous().T if rank else all_x[rank].clone()
        version = x._version
        dist.all_reduce(x, op)
        same(x, wanted)
        assert x._version == version

    whole = everyone(world, 9, dtype=torch.int64, device=device)
    x = whole[rank].clone()
    dist.all_reduce(x, Op.AVG)
    same(x, whole.sum(0).div(world, rounding_mode="trunc"))
    x = whole[rank] > 2
    dist.all_reduce(x)
    same(x, (whole > 2).any(0))
    for x in (torch.tensor(1.0 + 2j, device=device), torch.ones(0, device=device)):
        wanted = world * x
        dist.all_reduce(x)
        same(x, wanted)

    x = all_x[rank].clone()
    dist.reduce(x, 1)
    same(x, all_x.sum(0) if rank == 1 else all_x[rank])

    rows = everyone(world, world, 6, device=device)
    x = rows[rank].clone()
    dist.reduce_scatter_tensor(x[rank], x)
    same(x[rank], rows.sum(0)[rank])
    out = torch.empty(rank + 1, device=device)
    dist.reduce_scatter(out, [row[: own + 1] for own, row in enumerate(rows[rank])])
    same(out, rows.sum(0)[rank, : rank + 1])


def moves(rank, world, device):
    rows = everyone(world, world, 2, 3, dtype=torch.bfloat16, device=device)
    own = rows[rank]
    x = own.clone()
    dist.broadcast(x[:, 0], 2)
    same(x, torch.stack([rows[2, :, 0], own[:, 1]], 1))

    x = own.clone()
    dist.all_gather_into_tensor(x.view(-1), x[rank].view(-1))
    same(x, torch.stack([rows[peer, peer] for peer in range(world)]))
    parts = [own.new_empty(peer, 2, 3) for peer in range(world)]
    dist.all_gather(parts, own[:rank])
    same(parts, [rows[peer, :peer] for peer in range(world)])

    parts = list(torch.zeros_like(own))
    dist.gather(own[0], parts if rank == 1 else None, 1)
    same(torch.stack(parts), rows[:, 0] * (rank == 1))
    if hasattr(dist, "gather_single"):
        x.zero_()
        dist.gather_single(own[1], x if rank == 1 else None, 1)
        same(x, rows[:, 1] * (rank == 1))
    dist.scatter(x[0], list(own) if rank == 1 else None, 1)
    same(x[0], rows[1, rank])

    dist.all_to_all_single(x, own)
    same(x, rows[:, rank])
    dist.all_to_all(parts, list(own))
    same(torch.stack(parts), rows[:, rank])
    # Rank `a` sends `a * b` rows to rank `b`.
    sizes = [rank * peer for peer in range(world)]
    x = torch.cat([torch.full((size, 2), 10 * rank + peer) for peer, size in enumerate(sizes)]).to(device)
    out = torch.empty_like(x)
    dist.all_to_all_single(out, x, sizes, sizes)
    assert out[:, 1].tolist() == [10 * peer + rank for peer, size in enumerate(sizes) for _ in range(size)]


def asynchronously(rank, world, device):
    tensors = [torch.full((1000,), float(rank + step), device=device) for step in range(3)]
    works = [dist.all_reduce(x, async_op=True) for x in tensors[:2]]
    dist.all_reduce(tensors[2])
    doubled = works[0].get_future().then(lambda done: done.value()[0] * 2)
    assert all(work.wait() for work in works) and works[1].is_completed() or device == "cuda"
    assert [x[999].item() for x in (*tensors, doubled.wait())] == [3, 6, 9, 6]

    with dist._coalescing_manager(device=torch.device(device), async_ops=True) as manager:
        for x in tensors:
            dist.all_reduce(x)
    manager.wait()
    assert [x[0].item() for x in tensors] == [9, 18, 27]

    def step(x):
        gathered = functional.all_gather_tensor(
            functional.all_reduce(x, "sum", dist.group.WORLD), 0, dist.group.WORLD
        )
        return functional.reduce_scatter_tensor(gathered, "sum", 0, dist.group.WORLD) + 1

    x = torch.full((4,), float(rank), device=device)
    for call in (step, torch.compile(step, backend="aot_eager", fullgraph=True)):
        assert call(x).tolist() == [10] * 4
    with torch.inference_mode():
        x = torch.ones(2, 2, device=device).T
        dist.all_reduce(x, async_op=True).wait()
        assert x.tolist() == [[3, 3]] * 2


def transfers(rank, world, device):
    after, before = (rank + 1) % world, (rank - 1) % world
    for length in (3, 300_000):
        x, got = (
            torch.arange(length, device=device) + rank,
            torch.empty(2, length, dtype=torch.int64, device=device),
        )
        calls = [
            (dist.isend, x, after),
            (dist.isend, -x, before),
            (dist.irecv, got[0], before),
            (dist.irecv, got[1], after),
        ]
        for work in dist.batch_isend_irecv([dist.P2POp(*call) for call in calls]):
            work.wait()
        same(got, torch.stack([x - rank + before, rank - x - after]))

    # A receive that stays open holds up neither a collective nor another pair.
    x, early = torch.tensor([float(rank)], device=device), torch.zeros(1, device=device)
    work = dist.irecv(early, 2) if rank == 0 else None
    dist.all_reduce(x)
    if rank == 0:
        dist.send(x + 1, 1)
        work.wait()
        assert early.item() == 5
    else:
        dist.recv(x, rank - 1)
        dist.send(x + 1 if rank == 1 else x, after)


def everything(rank, world, device):
    assert dist.get_backend() == dist.group.WORLD.name() == "tutti"
    refuse_fallbacks()
    for part in (reductions, moves, asynchronously, transfers):
        part(rank, world, device)
    dist.barrier()
    kernels = served()
    dist.destroy_process_group()
    return kernels


def test_every_collective_and_transfer(device):
    kernels = "all_gather all_reduce all_to_all broadcast gather reduce reduce_scatter scatter send"
    assert distributed(3, everything, device, backend="tutti") == [set(kernels.split())] * 3


def test_no_call_of_this_release_of_pytorch_is_left_out():
    methods = vars(dist.ProcessGroup).items()
    calls = {
        name for name, method in methods if re.search(r"-> \S*Work$", method.__doc__ or "", re.MULTILINE)
    }
    assert "allreduce" in calls
    # `reconfigure` moves no data. Tutti does not support it, and it reaches only gloo.
    assert calls - vars(ProcessGroup).keys() <= {"reconfigure"}


def parts(rank, world, device):
    groups = {(0, 2): dist.new_group([0, 2]), (1,): dist.new_group([1])}
    members = (1,) if rank == 1 else (0, 2)
    x = torch.tensor([10.0 + rank], device=device)
    dist.all_reduce(x, group=groups[members])
    assert x.item() == sum(10 + member for member in members) and served(groups[members]) == {"all_reduce"}
    objects = [None] * world
    dist.all_gather_object(objects, "x" * rank)
    assert objects == ["", "x", "xx"]

    # Gloo has what Tutti lacks.
    bits = torch.tensor([1 << rank])
    dist.all_reduce(bits, Op.BOR)
    sparse = torch.eye(3)[rank].to_sparse()
    dist.all_reduce(sparse)
    assert bits.item() == 7 and sparse.to_dense().tolist() == [1, 1, 1]
    if rank == 0:
        assert {dist.recv(bits, tag=4), dist.recv(bits, tag=4)} == {1, 2}
    else:
        dist.send(bits, 0, tag=4)

    os.environ["TUTTI_NODE"] = "ab"[rank == 0]
    across, x = dist.new_group(), torch.ones(2)
    dist.all_reduce(x, group=across)
    assert x.tolist() == [3, 3] and not served(across)


def test_subgroups_and_what_is_left_to_gloo(device):
    passes(3, parts, device, backend="tutti")


def with_a_device_id(rank, device, store):
    """Under NCCL, a mesh would now make its groups by `split_group`."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    own = torch.device(device, 0) if device == "cuda" else None
    dist.init_process_group("tutti", f"file://{store}", rank=rank, world_size=4, device_id=own)
    mesh, sums = dist.init_device_mesh(device, (2, 2)), []
    for group in mesh.get_all_groups():
        dist.all_reduce(x := torch.tensor([2.0**rank], device=device), group=group)
        assert served(group) == {"all_reduce"}
        sums.append(x.item())
    dist.barrier()
    dist.destroy_process_group()
    return sums


def test_a_mesh_of_a_group_that_is_bound_to_its_device(device, tmp_path):
    assert processes(4, with_a_device_id, device, tmp_path / "store") == [[5, 3], [10, 3], [5, 12], [10, 12]]


def mistakes(rank, world, device):
    x = torch.ones(6, device=device)
    for message, wrong in [
        ("the output must have 2 times 6 elements", lambda: dist.all_gather_into_tensor(x, x)),
        ("there must be 2 outputs", lambda: dist.all_gather([x], x)),
        ("5 rows cannot be split among 2 ranks", lambda: dist.all_to_all_single(x[:5], x[:5])),
        ("rank 0 sends 8 bytes to rank 1, which expects 16", lambda: dist.all_to_all_single(x + 1, x, [4, 2], [4, 2])),
        ("must name its source", lambda: dist.recv(x)),
        ("with itself", lambda: dist.isend(x, rank)),
    ]:  # fmt: skip
        with refused(message):
            wrong()
    dist.all_reduce(x)
    assert x.tolist() == [2] * 6

    # The kernel is in the cache by now, so no rank falls behind as it compiles.
    hasty, patient = dist.new_group(timeout=timedelta(seconds=5)), dist.new_group()
    for group in (hasty, patient):
        dist.all_reduce(x, group=group)
    dist.barrier()
    if rank == 0:
        work = dist.all_reduce(x, group=patient, async_op=True)
        with refused("has not ended within 0.1 s"):
            work.wait(timedelta(seconds=0.1))
        start = time.monotonic()
        patient.abort()
        with refused("for rank 1"):
            dist.all_reduce(x, group=hasty, async_op=True).wait()
            dist.barrier(hasty)
        assert time.monotonic() - start >= 5
        if device == "cpu":
            with pytest.raises(RuntimeError, match="abort"):
                work.get_future().wait()
    dist.barrier()


def test_mistakes_timeouts_and_aborts(device):
    passes(2, mistakes, device, backend="tutti")


def test_an_old_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.7.1+cu126"))
    with refused("needs PyTorch 2.8 or later, and not 2.7.1"):
        dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)


def test_importing_pytorch_does_not_import_the_compiler():
    program = (
        "import sys, torch; print('tutti' in torch.distributed.Backend.backend_list, 'tutti' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True False\n"
