"""The ranks in this process: all of them, or one of a `torchrun`."""

import os
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


class Ranks:
    def __init__(self, world: int, processes: bool) -> None:
        gpus = torch.cuda.device_count()
        self.world, self.processes = world, processes
        self.own = [int(os.environ["RANK"])] if processes else list(range(world))
        self.sharing = 1 if gpus >= world else world
        """The ranks on one GPU."""
        self.devices = {rank: torch.device("cuda", rank if self.sharing == 1 else 0) for rank in self.own}
        torch.cuda.set_device(self.devices[self.own[0]])
        self.streams = {rank: torch.cuda.Stream(device) for rank, device in self.devices.items()}
        self.multiprocessors = torch.cuda.get_device_properties().multi_processor_count
        self.own_blocks = (
            self.multiprocessors
            if self.sharing == 1
            else 2 ** (self.multiprocessors.bit_length() - 1) // world
        )
        """The cap on a peer's own grid, under which all ranks' blocks of 1,024 threads are resident."""
        self.hardware = (
            f"{torch.cuda.get_device_name()}, {'one GPU a rank' if self.sharing == 1 else 'loopback'}"
        )
        if processes:
            dist.init_process_group("gloo")

    def each(self, make: Callable[[int], T]) -> dict[int, T]:
        return {rank: make(rank) for rank in self.own}

    def zeros(self, count: int, dtype: torch.dtype = torch.bfloat16) -> dict[int, torch.Tensor]:
        return self.each(lambda rank: torch.zeros(count, dtype=dtype, device=self.devices[rank]))

    def least(self, value: float) -> float:
        """Over all processes, none of which returns before all have come."""
        if not self.processes:
            return value
        values = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(values, dist.ReduceOp.MIN)
        return values.item()

    def settle(self) -> None:
        """Waits until every rank's GPU is idle."""
        for device in set(self.devices.values()):
            torch.cuda.synchronize(device)
        self.least(0)
