"""One rank of a group on one node, and the kernels that it loads."""

import itertools
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

import torch

from . import _gradients, _graphs, _native, _placement
from ._backward import Backward, Function
from ._kernel import Kernel
from ._source import Place

TABLES = Path(__file__).with_name("tables")


class Loader:
    """`name` is what graphs call the group. `options` are as `_native.Group` takes them.

    With `within_model`, its library kernels leave room for a model's own.
    """

    def __init__(
        self,
        device: torch.device,
        place: tuple[bytes, int, int],
        options: tuple[float, int, int, bool],
        name: str,
        within_model: bool = False,
    ) -> None:
        where: tuple[str, int, Callable[[int], int] | None] = ("cpu", -1, None)
        if device.type == "cuda":
            where = ("hip" if torch.version.hip else "cuda", device.index, torch._C._cuda_getCurrentRawStream)
        self.group = _native.Group(where, place, options)
        _, self.rank, self.world = place
        self._name = name
        self.gpus = _placement.gpus_of(self.group, device)
        self._choices = _placement.room_for_a_model(self.gpus) if within_model else {}
        with torch.inference_mode(False):
            self._order = torch.zeros(1, device=device)
        self._kept: dict[tuple[str, str], Kernel] = {}

    def load(
        self,
        place: Place,
        label: str,
        settings: dict[str, str],
        tuning: str | PathLike[str] | None = None,
        aids: tuple[bool, bool, bool] = (False, False, False),
        backward: Function | None = None,
    ) -> Kernel:
        """The kernel with this content, so that all who load it share its code, its scratch and its graphs."""
        native = _native.Kernel(self.group, place, settings, tuning, sorted(TABLES.glob("*.json")), aids)
        key = self._key(native.content, backward)
        earlier = _graphs.loaded.get(key)
        # One rank's collector may have freed it already, and then all must load it again.
        kept = self.group.gather("share a kernel", "" if earlier is None else "kept")
        if isinstance(earlier, Kernel) and all(kept):
            return earlier
        op = settings.get("op", "sum")
        if backward is None and (own := _gradients.find(native.library_name, op)):
            backward = partial(own, _gradients.Ranks(self.library, self.rank, self.world, op))
        gradient = backward and Backward(
            label, backward, native.parameters.tensors, native.parameters.scalars
        )
        return Kernel(native, self._order, label, key, gradient)

    def _key(self, content: str, backward: Function | None) -> str:
        """Graphs keep what a user's `backward` asks for, so its parameters are a part of the kernel's name."""
        key = f"{content} on {self._name}"
        if backward is None:
            return key
        name = getattr(backward, "__qualname__", type(backward).__name__)
        stem = f"{key}, with the gradient {name}({', '.join(Backward.parameters(backward))})"

        def is_free(key: str) -> bool:
            other = _graphs.loaded.get(key)
            return other is None or (other._backward is not None and other._backward.function == backward)

        return next(filter(is_free, (f"{stem} {number}" for number in itertools.count(1))))

    def library(self, name: str, op: str = "sum") -> Kernel:
        """A library kernel, which the loader keeps."""
        if (kernel := self._kept.get((name, op))) is None:
            settings = self._choices | ({} if op == "sum" else {"op": op})
            kernel = self._kept[name, op] = self.load((name, None, None), name, settings)
        return kernel
