"""Where kernels come from, and how they are called."""

import json
import logging.handlers
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import tutti
from ranks import PATIENCE, distributed, processes, refused
from tutti.language import H, In, M, N, Out, T, all_reduce, f32, tile, world

GAIN = 3


def scaled(x, by):
    return x * by * GAIN


@tutti.kernel
def scaled_sum(x: In[T, M, H], out: Out[T, M, H], by: f32 = 1.0):
    for m in tile(M):
        out[m, :] = scaled(all_reduce(x[m, :]), by)


@tutti.kernel
def halves(x: In[T, N], out: Out[f32, N // world]):
    for t in tile(N // world):
        out[t] = x[t]


@tutti.kernel
def misspelt(x: In[T, N], out: Out[T, N]):
    for t in tile(N):
        out[t] = all_redcue(x[t])  # noqa: F821


def command(*arguments, folder):
    return subprocess.run(
        [sys.executable, "-m", "tutti", *arguments], cwd=folder, check=False, capture_output=True, text=True
    )


def sources(rank, size, device, folder):
    comm = tutti.Communicator(device=device)
    kernel = comm.load(scaled_sum)
    for dtype, h in [(torch.float32, 8), (torch.float16, 8), (torch.float32, 24), (torch.float32, 8)]:
        x = torch.full((2, h), rank + 1, dtype=dtype, device=comm.device)
        assert torch.equal(kernel(x, by=2), torch.full_like(x, 18))
    out = torch.empty_like(x)
    assert kernel(out=out, x=x) is out and out[0, 0] == 9
    assert kernel(x[:0]).shape == (0, 8)
    assert comm.load(halves)(torch.arange(7, device=comm.device)).tolist() == [0.0, 1.0, 2.0]
    flat = x.view(-1)
    for source in [
        folder / "sum.tutti",
        str(folder / "bundle"),
        tutti.Source((folder / "sum.tutti").read_text()),
    ]:
        assert comm.load(source)(flat).tolist() == [3] * 16
    for spelling in ["f32", "float32", torch.float32]:
        assert comm.load(folder / "bundle", T=spelling)(flat).tolist() == [3] * 16
    assert comm.load("all_reduce", op="max", protocol="staged")(flat, flat).tolist() == [2] * 16
    assert comm.all_reduce(x.t(), "prod").tolist() == [[4, 4]] * 8

    line = (
        Path(__file__).read_text().splitlines().index("        out[t] = all_redcue(x[t])  # noqa: F821") + 1
    )
    for message, wrong in [
        (f"test_calls.py:{line}:18", lambda: comm.load(misspelt)(flat)),
        ("did you mean `all_reduce`?", lambda: comm.load("all_redcue")),
        ("`x` is f64, but must be", lambda: comm.load(folder / "bundle")(flat.double(), flat.double())),
        ("`out` is f16, but must be f32", lambda: kernel(x, x.half())),
        ("`out` has shape [1, 8]", lambda: kernel(x, x[:1].clone())),
        ("`x` must be a tensor with 2 axes", lambda: kernel(flat)),
        ("`x` must be a tensor", lambda: kernel([1], x)),
        ("`x` is torch.complex64", lambda: kernel(x.cfloat(), x.cfloat())),
        ("has no scalar `gain`", lambda: kernel(x, gain=1)),
        ("`by` must be a number", lambda: kernel(x, by="2")),
        ("`M` is given as 5", lambda: kernel(x, out, M=5)),
        ("`x` is `Symm`", lambda: comm.load("one_shot")(flat)),
        ("`x` is", lambda: kernel(x.to("meta"), out)),
    ]:
        with refused(message):
            wrong()
    assert kernel(x)[0, 0] == 12


def test_sources_and_refusals(device, tmp_path):
    (tmp_path / "sum.tutti").write_text(
        "@kernel\ndef total(x: In[T, N], out: Out[T, N]):\n    for t in tile(N):\n        out[t] = all_reduce(x[t])\n"
    )
    target = "host" if device == "cpu" else "gfx942" if torch.version.hip else "sm_80"
    options = ["--target", target, "--world", "2", "--dtype", "bf16,f32", "-o", "bundle"]
    assert command("compile", "sum.tutti", *options, folder=tmp_path).returncode == 0
    distributed(2, sources, device, tmp_path)


def test_the_command(tmp_path):
    assert command("--version", folder=tmp_path).stdout == f"tutti {tutti.__version__}\n"
    assert command("check", "absent.tutti", folder=tmp_path).returncode == 1
    assert command("chek", folder=tmp_path).returncode == 2


def strides(rank, size, device):
    comm = tutti.Communicator(device=device)
    kernel, bias = comm.load("all_reduce_bias"), torch.zeros(6, device=comm.device)
    whole = torch.arange(144.0, device=comm.device).view(12, 12)
    for x in [whole[::2, :6], whole[1:2, 3:9].expand(6, 6)]:
        assert torch.equal(kernel(x, bias), 2 * x)
    for x, stride in [(whole[:6, ::2], 2), (whole[:6, :1].expand(6, 6), 0), (whole[:6, :6].t(), 12)]:
        with refused(f"`x` has stride {stride} on its last axis"):
            kernel(x, bias)
        assert torch.equal(comm.all_reduce(x), 2 * x)
    symmetric = comm.zeros(40)
    symmetric[8:] = rank + 1
    comm.load("two_shot")(symmetric[8:24])
    assert symmetric.tolist() == [0] * 8 + [3] * 16 + [rank + 1] * 16


def test_strided_tensors_and_views(device):
    distributed(2, strides, device)


class Counted(torch.Tensor):
    asked = 0

    def data_ptr(self):
        Counted.asked += 1
        return super().data_ptr()


def repeats(rank, size, device):
    comm = tutti.Communicator(device=device)
    kernel, whole = comm.load("all_reduce_bias"), torch.arange(144.0, device=comm.device)
    square = whole[:16].view(4, 4)
    moved, strided, wide = whole[20:36].view(4, 4), whole.view(12, 12)[:4, :4], whole[:16].view(2, 8)
    parameter = torch.nn.Parameter(moved)
    for x in [moved, strided, wide, square.bfloat16(), square.half(), square[:0], square[:1], parameter]:
        for each in (square, square, x, x):
            assert torch.equal(kernel(each, each.new_zeros(each.shape[1])), 2 * each)
    bias, out = torch.zeros(4, device=comm.device), torch.empty_like(square)
    for x, message in [(square.t(), "has stride 4"), (square.int(), "i32"), (square.to("meta"), "`x`")]:
        kernel(square, bias, out)
        with refused(message):
            kernel(x, bias, out)
    for start in range(3):
        kernel(whole[start : start + 16].view(4, 4).as_subclass(Counted), bias, out)
        assert torch.equal(out, 2 * (square + start))
    assert Counted.asked == (1 if hasattr(torch.Tensor, "__dlpack_c_exchange_api__") else 3)


def test_a_call_sees_what_differs_from_the_last(device):
    distributed(2, repeats, device)


def compiled(rank, size, device):
    comm = tutti.Communicator(device=device)
    kernel = comm.load(scaled_sum)

    @torch.compile(fullgraph=True, dynamic=True)
    def step(x):
        # Only one rank uses the first result, and the other must still take part.
        first = comm.all_reduce(x + 1)
        return kernel(x * 2, by=0.5) + (first if rank == 0 else 0)

    for rows in (2, 5):
        x = torch.ones(rows, 8, device=comm.device)
        assert torch.equal(step(x), x * (10 if rank == 0 else 6))


def test_inductor_keeps_every_call(device):
    distributed(2, compiled, device)


def pytorchs_memory(rank, size):
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    from torch.distributed import _symmetric_memory

    comm = tutti.Communicator(device="cuda")
    x = comm.register(_symmetric_memory.empty(1000, dtype=torch.float32, device=comm.device)).fill_(rank + 1)
    assert comm.load("one_shot")(x[8:]).tolist() == [3] * 992
    # The first call of a kernel may also be one that is captured.
    graph, kernel = torch.cuda.CUDAGraph(), comm.load("all_reduce")
    with torch.cuda.graph(graph):
        out = kernel(x)
    graph.replay()
    assert out.tolist() == [3] * 1000


@pytest.mark.skipif(not torch.cuda.device_count(), reason="no GPU")
def test_pytorchs_symmetric_memory_on_cuda():
    distributed(2, pytorchs_memory)


def by_id(rank, unique_id):
    comm = tutti.Communicator(device="cpu", unique_id=unique_id, rank=rank, world=3)
    return comm.all_reduce(torch.tensor([rank, 10]), "max").tolist()


def by_all_gather(rank, size):
    def reversed_ranks(own):
        gathered = [None] * size
        dist.all_gather_object(gathered, own)
        return gathered[::-1]

    return (
        tutti.Communicator(device="cpu", all_gather=reversed_ranks)
        .load("all_gather")(torch.tensor([rank]))
        .tolist()
    )


def test_other_ways_to_meet():
    assert processes(3, by_id, tutti.unique_id()) == [[2, 10]] * 3
    assert distributed(2, by_all_gather) == [[[1], [0]]] * 2


def nodes(rank, size):
    os.environ["TUTTI_NODE"] = "ab"[rank % 2]
    comm = tutti.Communicator(device="cpu")
    assert (comm.rank, comm.world, comm.node_rank, comm.node_world) == (rank, 4, rank // 2, 2)
    everyone = torch.randint(-9, 9, (4, 3, 333), generator=torch.Generator().manual_seed(0))
    x = everyone[rank].clone()
    assert torch.equal(comm.all_reduce(x, "max"), everyone.amax(0))
    assert torch.equal(comm.all_reduce(x, "avg"), everyone.sum(0) // 4)
    assert torch.equal(comm.all_reduce(x.float(), "avg"), everyone.float().mean(0))
    assert comm.all_reduce(x, out=x) is x and torch.equal(x, everyone.sum(0))
    with refused("several nodes"):
        comm.load("all_gather")
    assert comm.load("all_gather", within_node=True)(torch.tensor([rank])).tolist() == [
        [rank % 2],
        [rank % 2 + 2],
    ]
    os.environ["TUTTI_NODE"] = "ab"[rank == 0]
    with refused("every node must have as many ranks"):
        tutti.Communicator(device="cpu")


def test_declared_nodes():
    distributed(4, nodes)


def tuning(rank, size, folder):
    # Each rank has its own cache, and a busy process skews their timings.
    os.environ["TUTTI_CACHE"] = str(folder / f"cache{rank}")
    comm = tutti.Communicator(device="cpu")
    fixed = {"threads": 32, "block": 256}
    kernel = comm.load("all_reduce", **fixed)
    busy = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if rank == 1 else None
    try:
        # Only a search that ends before its budget does is cached whole.
        timings = kernel.tune("1k,8k", T=torch.float32, budget=PATIENCE, output=folder / "table.json")
    finally:
        busy and busy.kill()
    assert [timing.bytes for timing in timings] == [1024, 8192] and (folder / "table.json").exists()
    os.environ["TUTTI_CACHE"] = str(folder / ("cache0" if rank == 0 else "empty"))
    assert kernel.tune("1k,8k", T=torch.float32, budget=PATIENCE) == timings
    x = torch.ones(999)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        stored = comm.load("all_reduce", tuning=folder / "table.json")
        assert kernel(x).tolist() == stored(x).tolist() == [2] * 999 and not heard
        assert stored(x.half()).tolist() == [2] * 999 and "has no entry" in str(heard[0].message)
    with refused("rank 1 wants to open source"):
        comm.load("all_reduce", tuning=folder / "table.json" if rank == 0 else None)
    with refused("cannot write" if rank == 0 else "rank 0 failed: cannot write"):
        kernel.tune("1k,8k", T=torch.float32, budget=PATIENCE, output=folder / "absent/table.json")
    with refused("cannot open: cannot read" if rank == 0 else "cannot read"):
        comm.load("all_reduce", tuning=folder / ("table.json" if rank == 0 else "absent.json"))
    return timings


def by_rows(rank, size, folder):
    os.environ["TUTTI_CACHE"] = str(folder / "cache")
    heard = logging.handlers.BufferingHandler(10)
    logging.getLogger("tutti").addHandler(heard)
    kernel = tutti.Communicator(device="cpu").load("vocab_argmax")
    timings = kernel.tune(M=[1, 4], V=300, T=torch.float32, budget=0.001, output=folder / "table.json")
    assert len(timings) == 2 and "larger budget" in heard.buffer[0].getMessage()
    with refused("but not both"):
        kernel.tune("1k", M="1..2", V=300)
    logits = torch.zeros(3, 300)
    logits[:, 7] = rank
    assert kernel(logits).tolist() == [307] * 3


def test_tuning_by_a_dimension(tmp_path):
    distributed(2, by_rows, tmp_path)
    entries = json.loads((tmp_path / "table.json").read_text())["entries"]
    # The tokens are its message, whose size tells `M`, so one entry holds both.
    assert [[point["bytes"] for point in entry["points"]] for entry in entries] == [[8, 32]]


def first_call(rank, size, folder):
    os.environ["TUTTI_CACHE"] = str(folder)
    assert tutti.Communicator(device="cpu").load("all_reduce")(torch.ones(99)).tolist() == [2] * 99


def test_a_second_process_compiles_nothing(tmp_path):
    def files():
        return {path.name: path.stat().st_ino for path in (tmp_path / "entries").iterdir()}

    distributed(2, first_call, tmp_path)
    filled = files()
    distributed(2, first_call, tmp_path)
    assert files() == filled and any(name.endswith(".variant") for name in filled)


def test_ranks_tune_as_one_and_agree_on_tables(tmp_path):
    first, second = distributed(2, tuning, tmp_path)
    (entry,) = json.loads((tmp_path / "table.json").read_text())["entries"]
    assert first == second and [point["choices"] for point in entry["points"]] == [
        timing.choices for timing in first
    ]


def shipped(rank, size, folder):
    comm, x = tutti.Communicator(device="cpu"), torch.ones(999)
    # No untuned plan has such tiles.
    odd = comm.load("all_reduce", threads=32, tile_size=96)
    odd.tune("1k", T=torch.float32, budget=0.001, output=folder / "cpu.json")
    tutti._loader.TABLES = folder
    comm = tutti.Communicator(device="cpu")

    def tile_sizes(x, **settings):
        kernel = comm.load("all_reduce", **settings)
        assert kernel(x).tolist() == [2] * 999
        dtype = "f32" if x.dtype == torch.float32 else "f16"
        return {own.choices["tile_size"] for own in kernel.variants() if own.settings["T"] == dtype}

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tile_sizes(x) == {"96"}
        assert "96" not in tile_sizes(x.half()) | tile_sizes(x, threads=64)
        assert comm._reducers["sum"] is comm.load("all_reduce")


def test_the_packages_tables_serve_library_kernels_where_they_apply(tmp_path):
    distributed(2, shipped, tmp_path)
