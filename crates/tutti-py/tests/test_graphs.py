"""Graphs name kernels by their content, and layers share them."""

import gc
import os
import subprocess
import sys
import weakref

import torch
import torch.distributed as dist
import tutti
from ranks import distributed, refused
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from tutti.language import Const, In, N, Out, all_reduce, f32, tile


@tutti.kernel
def scaled(x: In[f32, N], out: Out[f32, N], by: Const = 1):
    for t in tile(N):
        out[t] = by * all_reduce(x[t])


class Layer(torch.nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel

    def forward(self, x):
        return self.kernel(x)


def saving(rank, world, device, folder):
    comm = tutti.Communicator(device=device)
    layers, x = [Layer(comm.load(scaled, by=by)) for by in (2, 3, 5)], torch.ones(4, device=comm.device)
    for index, layer in enumerate(layers):
        exported = torch.export.export(layer, (x,), strict=index == 1)
        torch.export.save(exported, folder / f"{rank}-{index}.pt2")
    assert torch.compile(layers[0], fullgraph=True)(x).tolist() == [4] * 4


def loading(rank, world, device, folder):
    # A communicator of other ranks has the same kernels, and must not serve.
    own = [dist.new_group([member]) for member in range(world)][rank]
    decoys = [tutti.Communicator(own, device=device).load(scaled, by=by) for by in (5, 2)]
    comm = tutti.Communicator(device=device)
    layers, x = [Layer(comm.load(scaled, by=by)) for by in (3, 2)], torch.ones(4, device=comm.device)
    first, second, third = (torch.export.load(folder / f"{rank}-{index}.pt2").module() for index in range(3))
    assert first(x).tolist() == [4] * 4 and second(x).tolist() == [6] * 4
    with refused("calls the kernel `scaled`"):
        third(x)
    with refused("has no gradient"):
        first(x.clone().requires_grad_()).sum().backward()
    assert torch.compile(layers[1], fullgraph=True)(x).tolist() == [4] * 4
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1
    assert decoys[0](x).tolist() == [5] * 4


def test_saved_and_cached_graphs_find_their_kernels(device, tmp_path):
    distributed(2, saving, device, tmp_path)
    distributed(2, loading, device, tmp_path)


def held():
    with open("/proc/self/maps") as maps:
        return len(os.listdir("/proc/self/fd")), sum("memfd" in line for line in maps)


def deep(rank, world, device):
    comm = tutti.Communicator(device=device)
    backend, x = CompileCounterWithBackend("aot_eager"), torch.ones(4, device=comm.device)
    layers = []
    for depth in range(80):
        layers.append(torch.compile(Layer(comm.load(scaled, by=2)), fullgraph=True, backend=backend))
        assert layers[-1](x).tolist() == [4] * 4
        if depth == 0:
            first = held()
    assert backend.frame_count == 1 and held() == first
    assert len({id(layer.kernel) for layer in layers}) == 1

    # The ranks' collectors need not run at the same time, so one may keep what the other has freed.
    kernel = comm.load(scaled, by=3)
    assert kernel(x).tolist() == [6] * 4
    if rank == 0:
        freed = weakref.ref(kernel)
        del kernel
        gc.collect()
        assert freed() is None
    assert comm.load(scaled, by=3)(x).tolist() == [6] * 4

    twin = tutti.Communicator(device=device)
    assert twin.load(scaled, by=2) is not layers[0].kernel


def test_eighty_layers_share_one_kernel_and_one_graph(device):
    distributed(2, deep, device)


def test_what_differs_is_not_shared(tmp_path):
    comm = tutti.Communicator(device="cpu", unique_id=tutti.unique_id(), rank=0, world=1)
    (tmp_path / "two.tutti").write_text(
        "".join(
            f"@kernel\ndef {name}(x: In[f32, 1], out: Out[f32, 1], by: f32 = 1.0):\n    out[0] = x[0] * by * {by}\n"
            for name, by in [("first", 2), ("second", 3)]
        )
    )
    kernels = [comm.load(tmp_path / "two.tutti", name=name) for name in ("first", "second")]
    for by in (5, 7):
        options = ["-k", "first", "--target", "host", "--world", "1", "--set", f"by={by}", "-o", f"by{by}"]
        subprocess.run(
            [sys.executable, "-m", "tutti", "compile", "two.tutti", *options], cwd=tmp_path, check=True
        )
        kernels.append(comm.load(tmp_path / f"by{by}"))
    assert [kernel(torch.ones(1)).item() for kernel in kernels] == [2, 3, 10, 14]
    assert comm.load(tmp_path / "two.tutti", name="first", strict=True) is not kernels[0]
