"""Tuning, compiling and timing, with the tables and bundles kept in one folder."""

import argparse
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch
from models.cases import KERNELS, Shape
from models.command import prepare, tutti
from models.tuning import describe, target
from models.unfused import agrees
from peers.ranks import Ranks
from peers.timing import Entry, Graphs, Launch
from torch import Tensor

Result = dict[str, object]
# A square, and Llama-70B's layers split across eight ranks.
SHAPES: list[Shape] = [
    {"M": rows, "N": columns, "K": depth}
    for rows, columns, depth in [
        (4096, 4096, 4096),
        (4096, 8192, 3584),
        (4096, 7168, 8192),
        (4096, 8192, 1024),
        (16, 8192, 3584),
        (16, 8192, 1024),
    ]
]
CACHES_OF_WEIGHTS = 3


@dataclass(frozen=True)
class Workshop:
    folder: Path
    budget: float

    def _path(self, source: str | Path, world: int, shape: Shape, *options: object) -> Path:
        return self.folder / "_".join(map(str, [Path(source).stem, world, *shape.values(), *options]))

    def _on_gpu(self, command: str, source: str | Path, world: int, shape: Shape, *options: object) -> str:
        lengths = ",".join(f"{name}={length}" for name, length in shape.items())
        where = ["--world", world, "--device", "cuda", "--deadline", "2s"]
        return tutti(command, source, *where, "--shape", lengths, *options)

    def table(self, source: str | Path, world: int, shape: Shape, *options: object) -> Path:
        table = self._path(source, world, shape, *options, "table")
        search = ["--budget", f"{self.budget}s", "--trials", f"{table}.csv", "-o", table]
        self._on_gpu("tune", source, world, shape, *options, *search)
        if not {"--host-link", "-k"} & set(options):
            text = source if isinstance(source, Path) else KERNELS / "library" / f"{source}.tutti"
            describe(Path(f"{table}.csv"), text, world, shape)
        return table

    def bundle(self, source: str | Path, world: int, *options: object, table: Path | None = None) -> Path:
        bundle = table.with_name(f"{table.name}_bundle") if table else self._path(source, world, {}, *options)
        tuning = ["--tuning", table] if table else []
        tutti("compile", source, "--world", world, "--target", target(), *options, *tuning, "-o", bundle)
        return bundle

    def tuned(self, source: str | Path, world: int, shape: Shape, *options: object, blocks: int = 0) -> float:
        """The microseconds after a search, on at most so many `blocks` if that is not zero."""
        table = self.table(source, world, shape, *options, *["--max-blocks", blocks] * bool(blocks))
        printed = self._on_gpu(
            "bench", source, world, shape, *options, "--tuning", table, "--no-compare", "--json"
        )
        return float(json.loads(printed)["results"][0]["microseconds"])

    def over_the_host_link(self, source: str, world: int, shape: Shape) -> float:
        """With an equal share of the GPU for each rank."""
        return self.tuned(source, world, shape, "--host-link", "--back-to-back", blocks=share_of_gpu(world))


def from_command_line(program: str, purpose: str | None, steps: list[str]) -> tuple[Workshop, list[str]]:
    """With those of the `steps` that are asked for."""
    parser = argparse.ArgumentParser(prog=program, description=purpose)
    parser.add_argument("output", type=Path, help="the folder for tables, bundles and results")
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--budget", type=float, default=5, help="the seconds of each search")
    options = parser.parse_args()
    prepare(options.output)
    return Workshop(options.output, options.budget), options.steps


def share_of_gpu(world: int) -> int:
    """The multiprocessors of one rank."""
    return int(torch.cuda.get_device_properties().multi_processor_count) // world


def random(*lengths: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """Zeros would take less power, and so less time."""
    return torch.randn(lengths, device="cuda").to(dtype)


def rotating(weights: Tensor, world: int = 1) -> Iterator[Tensor]:
    """Copies in turn, so many that L2 has lost each before it comes again."""
    wanted = CACHES_OF_WEIGHTS * torch.cuda.get_device_properties().L2_cache_size
    return itertools.cycle([weights.clone() for _ in range(wanted // (world * weights.nbytes) + 1)])


def warm_up(ranks: Ranks, launch: Callable[[int], object]) -> None:
    """Lets PyTorch or Triton allocate and compile for each rank's stream, which they cannot do in a graph."""
    ranks.settle()
    for rank, stream in ranks.streams.items():
        with torch.cuda.stream(stream):
            launch(rank)
    ranks.settle()


def verify(ranks: Ranks, name: str, launch: Launch, outputs: list[Tensor], wanted: list[Tensor]) -> None:
    for output in outputs:
        output.zero_()
    with closing(Graphs(ranks, Entry("Tutti", name, launch), 1)) as single:
        single.replay()
    if not all(map(agrees, outputs, wanted)):
        raise RuntimeError(f"`{name}` differs from PyTorch's result in f32")
