"""How much of a framework's calls, and of its GPU, Tutti takes."""

import os

from ._native import Error

MAX_WORLD = 16


def _number(name: str, default: int, of: str) -> int:
    text = os.environ.get(name) or str(default)
    if not text.strip().isdecimal():
        raise Error(f"{name} takes a number of {of}, not {text!r}")
    return int(text)


def max_bytes() -> int:
    """The largest message for Tutti's kernels, where NCCL could take it instead."""
    return _number("TUTTI_MAX_BYTES", 8 << 20, "bytes")


def side_by_side() -> int:
    """How many communicators may run on a GPU at once, where a plug-in makes them."""
    return _number("TUTTI_SIDE_BY_SIDE", 2, "communicators")


def shared_blocks(default: int) -> int:
    """The largest grid of each rank, where ranks share a GPU."""
    return _number("TUTTI_SHARED_BLOCKS", default, "blocks")
