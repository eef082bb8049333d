"""A program written against the release's Python package. `main` is one rank of two in a process group."""

import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import tutti
from tutti.language import H, In, M, Out, T, all_reduce, f32, tile

HERE = Path(__file__).parent
GAIN = 3


def scaled(x, by):
    return x * by * GAIN


@tutti.kernel
def scaled_sum(x: In[T, M, H], out: Out[T, M, H], by: f32 = 1.0):
    for m in tile(M):
        out[m, :] = scaled(all_reduce(x[m, :]), by)


def gathered(own):
    everyone = [None, None]
    dist.all_gather_object(everyone, own)
    return everyone


def stored(comm):
    """The release's bundles and its table."""
    grid = torch.arange(55.0).view(5, 11)[:, :8]
    shared = comm.zeros(5, 8, dtype=torch.float32).copy_(grid + 1000 * comm.rank)
    rows = (torch.arange(55.0) + 100 * comm.rank).view(5, 11)[:, :8]
    expected = (grid + 100 * (1 - comm.rank)) / 2 + (grid + 1000) + (2 * grid + 100)
    for mix in [
        comm.load(HERE / "host"),
        comm.load(HERE / "mix.tutti", name="mix", tuning=HERE / "table.json"),
    ]:
        assert torch.equal(mix(shared, rows, peer=1, gain=0.5), expected)
    for total in [
        comm.load(str(HERE / "all_reduce"), T=torch.float32),
        comm.load("all_reduce", tuning=HERE / "table.json"),
    ]:
        for length in (50, 5000):
            x = torch.arange(float(length))
            assert torch.equal(total(x + comm.rank), 2 * x + 1)


def compiled(comm, folder):
    x = torch.full((2, 8), comm.rank + 1.0)
    kernel, out = comm.load(scaled_sum, strict=True), torch.empty_like(x)
    assert isinstance(kernel, tutti.Kernel) and kernel(out=out, x=x, by=2) is out and out.eq(18).all()
    assert comm.all_reduce(x, "max", out=out) is out and out.eq(2).all()

    source = tutti.Source((HERE / "library/all_reduce.tutti").read_text())
    least = comm.load(source, op="min", threads=32, block=96, algorithm="one_shot", protocol="packets")
    [timing] = least.tune("1KiB", budget=0.1, max_blocks=1, fresh=True, output=folder / "table.json", T="f32")
    assert isinstance(timing, tutti.Timing) and timing.microseconds > 0
    assert (timing.bytes, timing.choices["block"]) == (1024, "96")
    assert least(x.view(-1)).eq(1).all()
    try:
        least(x)
    except tutti.Error:
        comm.synchronize()
    else:
        raise AssertionError("a tensor with too many axes was taken")


def main(rank, world, folder):
    warnings.filterwarnings("error", ".*tuning table")
    comm = tutti.Communicator(
        dist.group.WORLD, device="cpu", scratch_bytes=1 << 24, side_by_side=1, debug=False
    )
    assert (comm.rank, comm.world, comm.device.type) == (rank, world, "cpu") and tutti.__version__
    stored(comm)
    compiled(comm, folder)
    for other in [
        tutti.Communicator(device="cpu", all_gather=gathered, deadline=300),
        tutti.Communicator(device="cpu", unique_id=gathered(tutti.unique_id())[0], rank=rank, world=world),
    ]:
        assert (other.node_rank, other.node_world) == (rank, world)
