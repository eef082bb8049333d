"""Times routed collectives and the kernels of low precision on one GPU, and prints how they stand."""

import argparse
import json
from pathlib import Path

from models.command import prepare
from peers.report import figure, row
from products.workshop import Result, Workshop

from . import exchange, traffic

STEPS = {
    "exchange": exchange.measure,
    "routing": traffic.routing,
    "quantised": traffic.quantised,
    "norms": traffic.norms,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="experts", description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for tables, bundles and results")
    parser.add_argument("--steps", nargs="+", choices=list(STEPS), default=list(STEPS))
    parser.add_argument("--budget", type=float, default=5, help="the seconds of each search")
    options = parser.parse_args()
    prepare(options.output)
    for step in options.steps:
        results: list[Result] = []
        for result in STEPS[step](Workshop(options.output, options.budget)):
            if not results:
                print("", row(*result), "|---" * len(result) + "|", sep="\n")
            results.append(result)
            (options.output / f"{step}.json").write_text(json.dumps(results))
            cells = (figure(own) if isinstance(own, float) else own for own in result.values())
            print(row(*cells), flush=True)


if __name__ == "__main__":
    main()
