"""How much of a product or its exchange is hidden behind the other, over the host link."""

from collections.abc import Iterator

from .workshop import Result, Workshop

WORLD, ROWS, WIDTH, GRAIN = 2, 2048, 4096, 256
# Each kernel, its collective, and the dimension that lengthens its product and not its message.
KERNELS = [("all_gather_matmul", "all_gather", "N"), ("matmul_reduce_scatter", "reduce_scatter", "K")]


def measure(workshop: Workshop) -> Iterator[Result]:
    for kernel, collective, free in KERNELS:
        exchange = workshop.over_the_host_link(collective, WORLD, {"N": ROWS * WIDTH})
        shape = {"M": WORLD * ROWS, "N": WIDTH, "K": WIDTH}
        ratio = exchange / workshop.over_the_host_link("matmul", WORLD, shape)
        shape[free] = GRAIN * max(1, round(ratio * WIDTH / GRAIN))
        yield {
            "kernel": kernel,
            "shape": shape,
            "Product": workshop.over_the_host_link("matmul", WORLD, shape),
            "Exchange": exchange,
            "Fused": workshop.over_the_host_link(kernel, WORLD, shape | {"M": ROWS}),
        }
