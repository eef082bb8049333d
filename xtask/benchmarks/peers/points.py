"""What is measured, and what a measurement holds."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
SIZES = [8 * KIB << doublings for doublings in range(9)] + [16 * MIB]
LARGEST = 64 * MIB
TOKENS = [1 << doublings for doublings in range(9)]
HIDDEN = {"rms_norm_4096": 4096, "rms_norm_7168": 7168}
CASES = ["ordinary", "symmetric", *HIDDEN, "all_gather", "reduce_scatter"]


@dataclass(frozen=True)
class Point:
    case: str
    bytes: int
    """Of one rank's input."""

    @property
    def elements(self) -> int:
        return self.bytes // 2

    @property
    def hidden(self) -> int | None:
        return HIDDEN.get(self.case)


def points(case: str) -> list[Point]:
    if case in HIDDEN:
        return [Point(case, 2 * tokens * HIDDEN[case]) for tokens in TOKENS]
    return [Point(case, size) for size in SIZES + [LARGEST] * (case == "symmetric")]


@dataclass(frozen=True)
class Result:
    """A contender's verified time at one point. A peer has one at its own shape, and one swept."""

    hardware: str
    processes: bool
    world: int
    case: str
    bytes: int
    contender: str
    swept: bool
    shape: str
    microseconds: float

    def append_to(self, path: Path) -> None:
        with path.open("a") as file:
            file.write(json.dumps(asdict(self)) + "\n")


def read_results(path: Path) -> list[Result]:
    """Where a point was measured again, the latest result."""
    results = [Result(**json.loads(line)) for line in path.read_text().splitlines()]
    return list({(r.processes, r.world, r.case, r.bytes, r.contender, r.swept): r for r in results}.values())


def is_ours(contender: str) -> bool:
    return contender.startswith("Tutti")
