"""Kernels have no gradients. What they write stays in autograd's graph, so that a missing one is an error."""

from typing import Any

import torch
from torch.autograd import forward_ad

from ._native import Error

Tensors = dict[str, torch.Tensor]

# The operator waits for the GPU. Older releases of PyTorch have no such tag.
_TAGS = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


# `torch.compile` traces `backward` whether or not it will run, so the error must come from an operator.
# It also passes zeros for results that the loss does not use, and then zero is the right gradient.
@torch.library.custom_op("tutti::no_gradient", mutates_args=[], **_TAGS)  # type: ignore[call-overload, untyped-decorator]
def _no_gradient(gradient: torch.Tensor, kernel: str) -> torch.Tensor:
    if (gradient != 0).any():
        raise Error(
            f"`backward` reached a call of `{kernel}`, which has no gradient; "
            "call it within a `torch.autograd.Function` that has one, or detach its arguments"
        )
    return gradient.new_zeros(())


torch.library.register_fake("tutti::no_gradient", lambda gradient, kernel: gradient.new_empty(()))


class KernelCall(torch.autograd.Function):
    """Says that `written` now depends on `sources`."""

    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, kernel: str, *sources: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(written)
        ctx.kernel = kernel
        ctx.forms = [(tensor.shape, tensor.dtype, tensor.device) for tensor in (written, *sources)]
        return written

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        zero = torch.ops.tutti.no_gradient(gradient.detach(), ctx.kernel)
        first, *rest = (zero.to(device, dtype).expand(shape) for shape, dtype, device in ctx.forms)
        return first, None, *rest


def _leaf(tensor: torch.Tensor) -> torch.Tensor | None:
    """The leaf that requires a gradient which `tensor` is, or is a view of."""
    candidates = (tensor, tensor._base)
    return next(
        (each for each in candidates if each is not None and each.is_leaf and each.requires_grad), None
    )


class Record:
    """Autograd's part in one call. It is made before the launch, and finished after."""

    def __init__(self, kernel: str, read: Tensors, written: Tensors) -> None:
        everything = read | written
        for name, tensor in everything.items():
            if forward_ad.unpack_dual(tensor).tangent is not None:
                raise Error(f"the argument `{name}` has a tangent, and `{kernel}` has no derivative")
        self._kernel = kernel
        self._sources = [
            each for each in everything.values() if each.requires_grad and torch.is_grad_enabled()
        ]
        self.results: Tensors = {}
        for name, tensor in written.items() if self._sources else ():
            # A leaf can have no history. It may be updated, as an optimiser would, if nothing is lost.
            if (leaf := _leaf(tensor)) is None:
                if tensor.is_floating_point():
                    self.results[name] = tensor
            elif any(_leaf(source) is not leaf for source in self._sources):
                raise self._unwritable(name, "it is a leaf that requires a gradient")

    def finish(self) -> None:
        # One at a time, since a function that writes a view may return nothing else.
        for name, result in self.results.items():
            try:
                KernelCall.apply(  # type: ignore[no-untyped-call]
                    result, self._kernel, *(each for each in self._sources if each is not result)
                )
            except RuntimeError as error:
                raise self._unwritable(name, str(error)) from error

    def _unwritable(self, name: str, reason: str) -> Error:
        return Error(
            f"`{self._kernel}` can write the argument `{name}` only under `torch.no_grad()`: {reason}"
        )
