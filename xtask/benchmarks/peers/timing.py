"""The one method: calls in a replayed graph, and results verified apart from that."""

import ctypes
import functools
import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import torch

from .points import Point, is_ours
from .ranks import Ranks
from .tensors import Copies, Tensors

# The most calls in a graph, and the microseconds that they may take. These are `tutti bench`'s.
FULL, BRIEF = (200, 5000), (32, 600)
REPLAYS = 7
FINALISTS = 2
CHECKED_CALLS = 3
WRITTEN_BYTES = 4096

Launch = Callable[[int, ctypes.c_void_p], object]


@functools.cache
def native() -> ctypes.CDLL:
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(Path(__file__).with_name("libpeers.so")))


def succeed(status: int, what: str) -> None:
    if status != 0:
        raise RuntimeError(f"{what} failed with status {status}")


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


@dataclass(frozen=True)
class Entry:
    """A contender at one launch shape."""

    contender: str
    shape: str
    launch: Launch
    """Queues one call of a rank on a stream, which is also PyTorch's current one."""
    own: bool = True
    """Whether the contender would choose the shape itself."""
    launches: int = 1
    """How many of one rank's can be resident at once."""

    @property
    def is_ours(self) -> bool:
        return is_ours(self.contender)


class Graphs:
    """`calls` of an entry, recorded for each rank. Nothing runs until a replay.

    With `inputs`, an ordinary kernel writes the start of each rank's before every call, as in a model.
    """

    def __init__(self, ranks: Ranks, entry: Entry, calls: int, inputs: Copies | None = None) -> None:
        self.ranks, self.calls = ranks, calls
        self.streams = (ctypes.c_void_p * len(ranks.own))(*(s.cuda_stream for s in ranks.streams.values()))
        self.graphs = (ctypes.c_void_p * len(ranks.own))()
        room = ctypes.c_int(ranks.sharing * entry.launches)
        for place, (rank, stream) in enumerate(ranks.streams.items()):
            handle, graph = ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p()
            with torch.cuda.stream(stream):
                succeed(native().graph_begin(handle), "starting a graph")
                try:
                    for _ in range(calls):
                        if inputs:
                            inputs[rank][: WRITTEN_BYTES // inputs[rank].itemsize].add_(0)
                        entry.launch(rank, handle)
                finally:
                    # Tutti limits its own grids, and some of its kernels wait for no peer.
                    asked = ctypes.byref(room) if calls == 1 and not entry.is_ours else None
                    status = native().graph_end(handle, ctypes.byref(graph), asked)
            succeed(status, "ending a graph")
            self.graphs[place] = graph
        self.resident = room.value == ranks.sharing * entry.launches
        """Whether all ranks' blocks fit at once. If not, a replay may never end."""

    def close(self) -> None:
        for graph in filter(None, self.graphs):
            native().graph_destroy(ctypes.c_void_p(graph))

    def replay(self) -> float:
        """The microseconds of one call, on the last rank to start."""
        elapsed = ctypes.c_float()
        self.ranks.settle()
        status = native().graph_replay(len(self.graphs), self.graphs, self.streams, ctypes.byref(elapsed))
        succeed(status, "a replay")
        return self.ranks.least(elapsed.value * 1000 / self.calls)


def calls_within(length: tuple[int, int], microseconds: float) -> int:
    return max(1, min(length[0], int(length[1] / microseconds)))


def in_turns(ranks: Ranks, launches: Mapping[str, Launch], inputs: Copies | None = None) -> dict[str, float]:
    """The microseconds of one call of each, whose grids are known to fit.

    A GPU that has worked for some milliseconds lowers its clock to save power. So they take turns at each
    replay, and each round starts with the next of them.
    """
    with ExitStack() as stack:
        recorded = {}
        for name, launch in launches.items():
            entry = Entry("Tutti", name, launch)
            with closing(Graphs(ranks, entry, 1, inputs)) as single:
                calls = calls_within(FULL, min(single.replay(), single.replay()))
            recorded[name] = stack.enter_context(closing(Graphs(ranks, entry, calls, inputs)))
        names = list(launches)
        times: dict[str, list[float]] = {name: [] for name in names}
        for first in range(REPLAYS * len(names)):
            for name in (names[(first + turn) % len(names)] for turn in range(len(names))):
                times[name].append(recorded[name].replay())
    return {name: statistics.median(own) for name, own in times.items()}


class Timer:
    def __init__(self, tensors: Tensors, back_to_back: bool) -> None:
        self.ranks, self.tensors, self.seeds = tensors.ranks, tensors, itertools.count()
        self.back_to_back = back_to_back
        self.inputs: Copies | None = None

    def brief(self, entry: Entry, best: float) -> float | None:
        """A quick time, if the entry's grids fit. One that is far behind the `best` gets a single call."""
        with closing(Graphs(self.ranks, entry, 1)) as single:
            if not single.resident:
                return None
            once = min(single.replay(), single.replay())
        if once > 2 * best + 20:
            return once
        with closing(
            Graphs(self.ranks, entry, calls_within(BRIEF, min(once / 2, best)), self.inputs)
        ) as graphs:
            return min(graphs.replay(), graphs.replay())

    def full(self, entry: Entry, estimate: float) -> float:
        with closing(Graphs(self.ranks, entry, calls_within(FULL, estimate), self.inputs)) as graphs:
            return statistics.median(graphs.replay() for _ in range(REPLAYS))

    def verify(self, point: Point, entry: Entry) -> None:
        with closing(Graphs(self.ranks, entry, 1)) as single:
            for seed in itertools.islice(self.seeds, CHECKED_CALLS):
                test = self.tensors.draw(point, seed)
                single.replay()
                if not self.ranks.least(test(entry.is_ours)):
                    raise RuntimeError(f"{entry.contender} ({entry.shape}) is wrong at {point}")

    def race(self, point: Point, entries: Iterable[Entry]) -> dict[bool, tuple[Entry, float]]:
        """One contender's verified winner among its own shapes, and under `True` among all."""
        self.tensors.draw(point, next(self.seeds))
        self.inputs = None if self.back_to_back else {r: own.x for r, own in self.tensors.at(point).items()}
        ranking: list[tuple[float, Entry]] = []
        # A peer's wider grids can shut out a late rank's earlier kernel, and its waits have no deadline.
        for entry in (entry for entry in entries if entry.own or self.back_to_back):
            rivals = [time for time, other in ranking if other.own or not entry.own]
            if (time := self.brief(entry, min(rivals, default=float("inf")))) is not None:
                ranking.append((time, entry))
        ranking.sort(key=lambda pair: pair[0])
        own = [pair for pair in ranking if pair[1].own]
        times = {
            entry: self.full(entry, time)
            for time, entry in dict.fromkeys(own[:FINALISTS] + ranking[:FINALISTS])
        }
        winners = {}
        for swept in (False, True):
            counts = not swept or self.back_to_back
            if finalists := [entry for entry in times if entry.is_ours or counts and (swept or entry.own)]:
                winner = min(finalists, key=times.__getitem__)
                winners[swept] = winner, times[winner]
        for entry in dict.fromkeys(entry for entry, _ in winners.values()):
            self.verify(point, entry)
        return winners

    def copy_bound(self, point: Point) -> float:
        """The microseconds to read each input and write each output once, as fast as a 1 GiB copy."""
        return 2 * self.ranks.sharing * point.bytes / copy_rate(self.ranks.devices[self.ranks.own[0]])


@functools.cache
def copy_rate(device: torch.device) -> float:
    """The bytes that a copy of 1 GiB reads and writes in a microsecond."""
    source = torch.randint(256, (1 << 30,), dtype=torch.uint8, device=device)
    target, times = torch.empty_like(source), []
    for _ in range(REPLAYS):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        target.copy_(source)
        start.record()
        target.copy_(source)
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1000)
    return 2 * source.nbytes / float(statistics.median(times))
