"""Times a tensor-parallel decode step in a graph, and prints a table."""

import argparse
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import peers
from peers.__main__ import gpus, side_by_side
from peers.nccl import LOCAL, LOOPBACK


def main() -> None:
    parser = argparse.ArgumentParser(prog="decode", description=__doc__)
    parser.add_argument("--world", type=int, choices=[2, 4, 8], default=4)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 64])
    parser.add_argument(
        "--products",
        choices=["cublas", "tutti", "cublas-whole"],
        default="cublas",
        help="who multiplies; where ranks share a GPU, all but the last keep to the rank's share of it",
    )
    parser.add_argument(
        "--timeout", type=int, default=500, help="in seconds, since NCCL's waits have no deadline"
    )
    options = parser.parse_args()
    # PyTorch's own NCCL is too old to share a GPU.
    settings = LOCAL | {
        "GLOO_SOCKET_IFNAME": "lo",
        "LD_PRELOAD": str(Path(peers.__file__).with_name("libnccl.so")),
    }
    shares = len(gpus()) < options.world
    if shares:
        settings |= LOOPBACK | {
            "NCCL_MAX_CTAS": "16",
            "NCCL_CGA_CLUSTER_SIZE": "0",
            "CUDA_VISIBLE_DEVICES": gpus()[0][0],
        }
    torchrun = (
        f"-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node={options.world}"
    )
    command = ["timeout", "--kill-after=10", str(options.timeout), sys.executable, *torchrun.split()]
    with side_by_side() if shares else contextlib.nullcontext(dict(os.environ)) as environment:
        arguments = ["-m", "decode.measure", options.products, *map(str, options.batches)]
        sys.exit(subprocess.run(command + arguments, env=environment | settings, check=False).returncode)


if __name__ == "__main__":
    main()
