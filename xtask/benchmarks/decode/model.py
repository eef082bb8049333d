"""One rank's share of a Llama with random weights, which decodes one token of each sequence."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
import tutti
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention, silu

EPS = 1e-5
Product = Callable[[Tensor, Tensor], Tensor]
# From a row-parallel layer's input and weights, the residual and a norm's weight, the next input. It updates the residual.
Seam = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Shape(NamedTuple):
    """The defaults are those of Llama 3 8B, but for the layers and the vocabulary."""

    layers: int = 8
    hidden: int = 4096
    inner: int = 14336
    heads: int = 32
    kv_heads: int = 8
    context: int = 512
    vocabulary: int = 8192


def add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    h = x.float() + residual
    residual.copy_(h)
    return (h * (h.square().mean(-1, keepdim=True) + EPS).rsqrt() * weight).to(x.dtype)


def unfused(
    group: dist.ProcessGroup, norm: Callable[[Tensor, Tensor, Tensor], Tensor], product: Product = linear
) -> Seam:
    def seam(x: Tensor, w: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
        dist.all_reduce(total := product(x, w), group=group)
        return norm(total, residual, weight)

    return seam


def fused(comm: tutti.Communicator, product: Product | None, **settings: object) -> Seam:
    """Without `product`, that is fused too."""
    kernel = comm.load("all_reduce_rms_norm" if product else "matmul_all_reduce_rms_norm", **settings)  # type: ignore[arg-type]

    def seam(x: Tensor, w: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
        factors = (product(x, w),) if product else (x, w)
        out: Tensor = kernel(*factors, residual, weight, eps=EPS)
        return out

    return seam


class Model:
    def __init__(self, shape: Shape, sequences: int, device: torch.device) -> None:
        world, self._head = dist.get_world_size(), shape.hidden // shape.heads
        self._heads = [shape.heads // world, *[shape.kv_heads // world] * 2]

        def draw(seed: int, *size: int) -> Tensor:
            generator = torch.Generator(device).manual_seed(seed)
            return torch.randn(size, generator=generator, device=device).mul(size[-1] ** -0.5).bfloat16()

        inner, attended = shape.inner // world, self._heads[0] * self._head
        sizes = [
            (sum(self._heads) * self._head, shape.hidden),
            (shape.hidden, attended),
            (2 * inner, shape.hidden),
            (shape.hidden, inner),
            (2, sequences, self._heads[1], shape.context, self._head),
        ]
        first = 2 + dist.get_rank() * shape.layers
        self._layers = [[draw(first + layer, *size) for size in sizes] for layer in range(shape.layers)]
        self.tokens = draw(0, sequences, shape.hidden) * shape.hidden**0.5
        self._vocabulary, self._weight = draw(1, shape.vocabulary, shape.hidden), 1 + draw(0, shape.hidden)

    def _attend(self, qkv: Tensor, cache: Tensor) -> Tensor:
        q, k, v = torch.split(qkv.unflatten(1, (-1, self._head)), self._heads, 1)
        cache[0, :, :, -1], cache[1, :, :, -1] = k, v
        return scaled_dot_product_attention(q[:, :, None], cache[0], cache[1], enable_gqa=True).flatten(1)

    def step(self, batch: int, seam: Seam, product: Product = linear, attends_singly: bool = False) -> Tensor:
        """The logits of the first `batch` sequences. PyTorch's attention is batch-invariant only if it `attends_singly`."""
        x, residual = self.tokens[:batch], self.tokens[:batch].clone()
        parts = [slice(row, row + 1) for row in range(batch)] if attends_singly else [slice(batch)]
        for qkv, o, gate_up, down, cache in self._layers:
            projected = product(x, qkv)
            attended = [self._attend(projected[rows], cache[:, rows]) for rows in parts]
            x = seam(torch.cat(attended) if attends_singly else attended[0], o, residual, self._weight)
            gate, up = product(x, gate_up).chunk(2, 1)
            x = seam(silu(gate) * up, down, residual, self._weight)
        return product(x, self._vocabulary)

    def is_batch_invariant(self, comm: tutti.Communicator, **settings: object) -> bool:
        """Whether the first sequence's logits have the same bits alone and among all."""
        option = settings | {"batch-invariant": True}
        product, seam = comm.load("matmul", **option), fused(comm, None, **option)  # type: ignore[arg-type]
        alone, among = (self.step(batch, seam, product, True)[0] for batch in (1, len(self.tokens)))
        return bool(alone.isfinite().all()) and torch.equal(alone, among)
