"""What routing and narrow formats save, and what quantising costs. Each kernel is tuned, and timed by `tutti bench`."""

from collections.abc import Iterator
from itertools import product

from products.workshop import Result, Workshop

from .exchange import EXPERTS, HIDDEN, SOURCE

WORLD = 8
ELEMENTS = 2 << 20
# So many choices leave out one rank in seventy.
CHOICES = 32


def routing(workshop: Workshop) -> Iterator[Result]:
    """Over the host link. Experts lie on the ranks in order, so lower ids reach fewer ranks."""
    shape = {"M": 64, "C": 64, "H": HIDDEN}
    for kernel in ("dispatch", "combine"):
        fixed = ["-k", kernel, "--set", f"K={CHOICES}", "--set", f"L={EXPERTS // WORLD}"]
        times = {
            name: workshop.tuned(SOURCE, WORLD, shape, *fixed, "--integers", f"ids={bound}", "--host-link")
            for name, bound in (("All ranks", EXPERTS), ("A quarter of the ranks", EXPERTS // 4))
        }
        yield {"Kernel": kernel, **times}


def quantised(workshop: Workshop) -> Iterator[Result]:
    """An all-reduce of 4 MiB over the host link."""
    for world in (4, WORLD):
        plain = workshop.tuned("all_reduce", world, {"N": ELEMENTS}, "--host-link")
        narrow = {
            f"8 bits in groups of {group}": workshop.tuned(
                "all_reduce_quantised", world, {"G": ELEMENTS // (group * world), "Q": group}, "--host-link"
            )
            for group in (32, 128)
        }
        yield {"Ranks": world, "bf16": plain, **narrow}


def norms(workshop: Workshop) -> Iterator[Result]:
    """In loopback."""
    for world, tokens in product((4, WORLD), (4, 256)):
        shape = {"M": tokens, "H": HIDDEN}
        kernels = {"bf16": "", "MXFP8": "_mxfp8", "NVFP4": "_nvfp4"}
        times = {
            name: workshop.tuned(f"all_reduce_rms_norm{own}", world, shape) for name, own in kernels.items()
        }
        yield {"Ranks": world, "Tokens": tokens, **times}
