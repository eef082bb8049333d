"""Times matrix products on one GPU, alone and fused with their collectives, and prints how they stand."""

import json

from . import alone, fused, overlap, report
from .workshop import from_command_line

STEPS = {
    "bf16": alone.plain,
    "batches": alone.batches,
    "fp8": alone.scaled,
    "fused": fused.measure,
    "overlap": overlap.measure,
}


def main() -> None:
    workshop, steps = from_command_line("products", __doc__, list(STEPS))
    for step in steps:
        results = []
        for result in STEPS[step](workshop):
            results.append(result)
            (workshop.folder / f"{step}.json").write_text(json.dumps(results))
        print("\n".join(report.lines(step, results)), flush=True)


if __name__ == "__main__":
    main()
