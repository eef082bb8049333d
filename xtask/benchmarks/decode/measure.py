"""One rank's part. Every contender's logits are held against the first one's."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
import tutti
from torch.nn.functional import linear

from .model import Model, Shape, add_norm, fused, unfused

REPLAYS, EAGER_CALLS = 30, 200


def replayed(step: Callable[[], torch.Tensor]) -> tuple[float, torch.Tensor]:
    """The median microseconds of the slowest rank, and the logits."""
    step()
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        logits = step()
    for _ in range(REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The first replay lines the ranks up.
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000)
    slowest = torch.tensor(statistics.median(times))
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item(), logits.float()


def eager(group: dist.ProcessGroup, x: torch.Tensor) -> float:
    """The host's microseconds for one call."""
    dist.all_reduce(x, group=group)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(EAGER_CALLS):
        dist.all_reduce(x, group=group)
    seconds = time.perf_counter() - start
    torch.cuda.synchronize()
    return seconds / EAGER_CALLS * 1e6


@torch.no_grad()
def main(batches: list[int]) -> None:
    dist.init_process_group("gloo")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    comm, norm = tutti.Communicator(side_by_side=1), torch.compile(add_norm, dynamic=False)
    groups = {"NCCL": dist.new_group(backend="nccl"), "Tutti's collectives": dist.new_group(backend="tutti")}
    seams = {name: unfused(group, norm) for name, group in groups.items()}
    seams |= {"fused norm": fused(comm, linear), "fused product and norm": fused(comm, None)}
    model = Model(Shape(), max(batches), comm.device)
    lines = [
        f"{torch.cuda.get_device_name()}, {comm.world} ranks on {torch.cuda.device_count()} GPUs, {Shape()}\n"
    ]
    lines += [f"| Batch | {' | '.join(seams)} |", "|---" * (len(seams) + 1) + "|"]
    for batch in batches:
        times, logits = zip(
            *(replayed(partial(model.step, batch, seam)) for seam in seams.values()), strict=True
        )
        for other in logits[1:]:
            torch.testing.assert_close(other, logits[0], atol=0.25, rtol=0)
        lines.append(f"| {batch} | {' | '.join(f'{own:.0f} µs' for own in times)} |")
    x = torch.zeros(4096, dtype=torch.bfloat16, device=comm.device)
    lines += [
        f"\nAn eager all-reduce with {name} takes the host {eager(group, x):.1f} µs."
        for name, group in groups.items()
    ]
    lines.append(f"\nThe same bits alone and in a batch: {model.is_batch_invariant(comm)}")
    if comm.rank == 0:
        print("\n".join(lines), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main([int(batch) for batch in sys.argv[1:]])
