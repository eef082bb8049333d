"""Times routed collectives and the kernels of low precision on one GPU, and prints how they stand."""

import json

from peers.report import figure, row
from products.workshop import Result, from_command_line

from . import exchange, traffic

STEPS = {
    "exchange": exchange.measure,
    "routing": traffic.routing,
    "quantised": traffic.quantised,
    "norms": traffic.norms,
}


def main() -> None:
    workshop, steps = from_command_line("experts", __doc__, list(STEPS))
    for step in steps:
        results: list[Result] = []
        for result in STEPS[step](workshop):
            if not results:
                print("", row(*result), "|---" * len(result) + "|", sep="\n")
            results.append(result)
            (workshop.folder / f"{step}.json").write_text(json.dumps(results))
            cells = (figure(own) if isinstance(own, float) else own for own in result.values())
            print(row(*cells), flush=True)


if __name__ == "__main__":
    main()
