"""Each kernel untuned, and after searches of growing budgets."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from .cases import Case, Shape
from .command import tutti


def table_of(case: Case, folder: Path) -> Path:
    return folder / f"{case.name}.table"


def target() -> str:
    return f"sm_{torch.cuda.get_device_capability()[0]}0"


def memory_bandwidth() -> float:
    """As the vendor states it, in GB/s."""
    properties = torch.cuda.get_device_properties()
    return float(2 * properties.memory_clock_rate * properties.memory_bus_width / 8e6)


def bench(case: Case, *options: object) -> list[dict[str, object]]:
    printed = tutti("bench", *case.options(), "--device", "cuda", "--no-compare", "--json", *options)
    return list(json.loads(printed)["results"])


def describe(trials: Path, source: Path, world: int, settings: Shape, held_out: bool = False) -> None:
    """Says beside a search's trials what was tuned, for `cargo xtask fit-model`."""
    subject = {
        "source": source.read_text(),
        "world": world,
        "target": target(),
        "settings": {name: str(length) for name, length in settings.items()},
        "memory_bandwidth": memory_bandwidth(),
        "held_out": held_out,
    }
    trials.with_suffix(".json").write_text(json.dumps(subject))


def tune(case: Case, folder: Path, budget: float) -> float:
    """Goes on with the case's search, and leaves its trials. Gives the seconds."""
    trials, start = folder / f"{case.name}-{budget:g}s.csv", time.monotonic()
    search = ["--budget", f"{budget}s", "--trials", trials, "-o", table_of(case, folder)]
    tutti("tune", *case.options(), "--device", "cuda", *search)
    describe(trials, case.source, case.world, case.fixed, case.held_out)
    return time.monotonic() - start


def measure(case: Case, folder: Path, budgets: list[float]) -> Iterator[dict[str, object]]:
    """`tutti bench` times both again after each search, apart from the search's own races."""
    for budget in budgets:
        seconds = tune(case, folder, budget)
        both = bench(case), bench(case, "--tuning", table_of(case, folder))
        for shape, untuned, tuned in zip(case.shapes, *both, strict=True):
            yield {
                "shape": shape,
                "budget": budget,
                "seconds": round(seconds, 1),
                "untuned": untuned["microseconds"],
                "tuned": tuned["microseconds"],
                "choices": [untuned["choices"], tuned["choices"]],
            }
