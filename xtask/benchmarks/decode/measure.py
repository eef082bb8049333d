"""One rank's part. Every contender's logits are held against the first one's."""

import faulthandler
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
import tutti
from torch.nn.functional import linear
from tutti._placement import room_for_a_model

from .model import Model, Product, Shape, add_norm, fused, unfused

REPLAYS, ROUNDS, EAGER_CALLS = 10, 7, 200
DEADLINE = timedelta(seconds=30)


def captured(step: Callable[[], torch.Tensor]) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    """With the tensor in which it leaves the logits."""
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()
    return graph, logits


def replayed(graph: torch.cuda.CUDAGraph) -> float:
    """The microseconds of a step."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The first replay lines the ranks up.
    graph.replay()
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000 / REPLAYS


def in_turns(graphs: Sequence[torch.cuda.CUDAGraph]) -> list[float]:
    """Each one's median on the slowest rank."""
    rounds = [list(map(replayed, graphs)) for _ in range(ROUNDS)]
    slowest = torch.tensor([statistics.median(times) for times in zip(*rounds, strict=True)])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.tolist()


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


def multiplier(name: str, comm: tutti.Communicator, room: dict[str, str]) -> Product:
    """What makes the products that are not fused."""
    if name == "tutti":
        return comm.load("matmul", **room)  # type: ignore[arg-type]
    if name == "cublas" and room:
        # Only cuBLASLt is told of the multiprocessors that it should leave alone.
        torch.backends.cuda.preferred_blas_library("cublaslt")
        others = torch.cuda.get_device_properties().multi_processor_count - int(room["blocks"])
        torch._C._set_sm_carveout_experimental(others)
    return linear


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


@torch.no_grad()
def main(products: str, batches: list[int]) -> None:
    # A rank that is stopped at the time limit shows where it was.
    faulthandler.register(signal.SIGTERM, chain=True)
    dist.init_process_group("gloo")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    comm = tutti.Communicator(side_by_side=1, deadline=DEADLINE.total_seconds())
    if products != "cublas-whole":
        # No product then needs more than its rank's share of a shared GPU.
        multiprocessors = torch.cuda.get_device_properties().multi_processor_count
        os.environ["TUTTI_SHARED_BLOCKS"] = str(multiprocessors // comm.world)
    norm, room = torch.compile(add_norm, dynamic=False), room_for_a_model(comm._loader.gpus)
    backends = {"NCCL": "nccl", "Tutti's collectives": "tutti"}
    groups = {name: dist.new_group(backend=own, timeout=DEADLINE) for name, own in backends.items()}
    product = multiplier(products, comm, room)
    seams = {name: unfused(group, norm, product) for name, group in groups.items()}
    seams |= {"fused norm": fused(comm, product, **room), "fused product and norm": fused(comm, None, **room)}
    model = Model(Shape(), max(batches), comm.device)
    say(
        f"{torch.cuda.get_device_name()}, {comm.world} ranks on {torch.cuda.device_count()} GPUs, {Shape()}\n"
    )
    say(f"| Batch | {' | '.join(seams)} |\n{'|---' * (len(seams) + 1)}|")
    for batch in batches:
        steps = (captured(partial(model.step, batch, seam, product)) for seam in seams.values())
        graphs, logits = zip(*steps, strict=True)
        times = in_turns(graphs)
        for other in logits[1:]:
            torch.testing.assert_close(other.float(), logits[0].float(), atol=0.25, rtol=0)
        say(f"| {batch} | {' | '.join(f'{own:.0f} µs' for own in times)} |")
    say(f"\nThe same bits alone and in a batch: {model.is_batch_invariant(comm, **room)}")
    x = torch.zeros(4096, dtype=torch.bfloat16, device=comm.device)
    for name, group in groups.items():
        say(f"\nAn eager all-reduce with {name} takes the host {eager(group, x):.1f} µs.")
    # NCCL's communicator waits for the graphs that hold its calls.
    del graphs
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], [int(batch) for batch in sys.argv[2:]])
