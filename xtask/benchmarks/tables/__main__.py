"""Tunes the library's kernels over their whole range of sizes, and writes a table for the Python package."""

import argparse
from pathlib import Path

import torch
from models.command import prepare, tutti
from tutti._fused import NORMS

BYTES = ["--sizes", "4KiB..16MiB"]
ROWS = [["--by", "M=1..1024", "--shape", f"H={hidden}"] for hidden in (4096, 7168, 8192)]
# A call takes the choices of the nearest measured one, so each search covers all that a model may ask for.
SEARCHES = [
    ["all_reduce", "--dtype", "bf16", *BYTES],
    ["all_reduce", "--dtype", "f16", *BYTES],
    ["all_reduce", "--dtype", "f32", *BYTES],
    ["reduce_scatter", "--dtype", "bf16", *BYTES],
    ["all_gather", "--dtype", "bf16", *BYTES],
    *(["all_reduce_rms_norm", *rows] for rows in ROWS),
]
# The backend moves bytes, and the pass and the plug-ins have a norm of their own. They take no table where ranks share a GPU.
FOR_FRAMEWORKS = [
    ["all_gather", "--dtype", "u8", *BYTES],
    *([str(NORMS), "-k", "all_reduce_rms_norm", "--set", "eps=1e-6", *rows] for rows in ROWS),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tables", description=__doc__)
    parser.add_argument("output", type=Path, help="the table, for the package's folder `tables`")
    parser.add_argument("--worlds", nargs="+", type=int, default=[2, 4, 8])
    parser.add_argument("--budget", type=float, default=10, help="the seconds of each search")
    options = parser.parse_args()
    prepare(options.output.parent)
    for world in options.worlds:
        for search in SEARCHES + FOR_FRAMEWORKS * (torch.cuda.device_count() >= world):
            terms = ["--world", world, "--budget", f"{options.budget}s", "-o", options.output]
            print(tutti("tune", *search, *terms), flush=True)


if __name__ == "__main__":
    main()
