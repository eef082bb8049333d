"""Tunes the library's kernels over their whole range of sizes, and writes a table for the Python package."""

import argparse
from pathlib import Path

from models.command import prepare, tutti
from tutti._fused import NORMS

BYTES = ["--sizes", "4KiB..16MiB"]
HIDDEN = (4096, 7168, 8192)
# A call takes the choices of the nearest measured one, so each search covers all that a model may ask for.
SEARCHES = [
    ["all_reduce", "--dtype", "bf16", *BYTES],
    ["all_reduce", "--dtype", "f16", *BYTES],
    ["all_reduce", "--dtype", "f32", *BYTES],
    ["reduce_scatter", "--dtype", "bf16", *BYTES],
    # The backend of `torch.distributed` moves bytes.
    ["all_gather", "--dtype", "u8", *BYTES],
    # The pass and the plug-ins have a norm of their own.
    *(
        [*norm, "--by", "M=1..1024", "--shape", f"H={hidden}"]
        for norm in (["all_reduce_rms_norm"], [str(NORMS), "-k", "all_reduce_rms_norm", "--set", "eps=1e-6"])
        for hidden in HIDDEN
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tables", description=__doc__)
    parser.add_argument("output", type=Path, help="the table, for the package's folder `tables`")
    parser.add_argument("--worlds", nargs="+", type=int, default=[2, 4, 8])
    parser.add_argument("--budget", type=float, default=10, help="the seconds of each search")
    options = parser.parse_args()
    prepare(options.output.parent)
    for world in options.worlds:
        for search in SEARCHES:
            terms = ["--world", world, "--budget", f"{options.budget}s", "-o", options.output]
            print(tutti("tune", *search, *terms), flush=True)


if __name__ == "__main__":
    main()
