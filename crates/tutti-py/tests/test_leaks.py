"""Communicators that are made, used and dropped leave nothing behind."""

import gc
import os
from pathlib import Path

import torch
import torch.distributed as dist
import tutti
from ranks import bundle, distributed

# Rounds after which every cache has its full size.
WARM_UP = 10


def held(device):
    """Descriptors, and MiB of the host's memory and of the GPU's."""
    gc.collect()
    dist.barrier()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    free, total = torch.cuda.mem_get_info() if device == "cuda" else (0, 0)
    found = [len(os.listdir("/proc/self/fd")), pages // 256, (total - free) >> 20]
    dist.barrier()
    return found


def come_and_go(rank, world, device, folder, rounds):
    def after(count):
        for _ in range(count):
            comm = tutti.Communicator(device=device)
            x = comm.zeros(1 << 20, dtype=torch.bfloat16).fill_(1)
            assert comm.load(folder)(x[:8]).tolist() == [world] * 8
        del comm, x
        return held(device)

    return after(WARM_UP), after(rounds)


def test_communicators_come_and_go(device, tmp_path):
    rounds = 40 if device == "cpu" else 1000
    folder = bundle("all_reduce", device, 2, tmp_path / "bundle", "--set", "blocks=1")
    for before, later in distributed(2, come_and_go, device, folder, rounds):
        print(f"{before} became {later} after {rounds} communicators")
        # Allocators keep a little.
        assert all(b <= a + slack for a, b, slack in zip(before, later, [0, 16, 16], strict=True))
