"""The members of a process group, and the communicators that they make as they need them."""

import hashlib
import json
import warnings
from datetime import timedelta

import torch
from torch._C._distributed_c10d import Store

from .. import _limits, _native, _nodes
from .._loader import Loader
from .._native import Error
from .lane import Lane

# A model's groups for data, tensors, experts and the pipeline may all run at once.
_SIDE_BY_SIDE = 4
_SCRATCH, _CHANNEL_SCRATCH = 64 << 20, 8 << 20


class Link:
    """A communicator on one device, for all of a group or for one sender and one receiver. Its first call makes it."""

    def __init__(
        self,
        device: torch.device,
        label: str,
        place: tuple[bytes, int, int],
        options: tuple[float, int, int],
        max_bytes: int,
    ) -> None:
        self.lane = Lane(device)
        self.has_run = False
        self._arguments = (device, place, (*options, False), label)
        self._max_bytes: int | None = max_bytes
        self._loader: Loader | None = None
        self._aborter: _native.Aborter | None = None
        self._is_unavailable = False

    def loader(self, size: int) -> Loader | None:
        """`None` if a message of this size is NCCL's. That is the same on every rank."""
        if self._loader is None and not self._is_unavailable:
            self._connect()
        return self._loader if self._max_bytes is None or size <= self._max_bytes else None

    def _connect(self) -> None:
        try:
            loader = Loader(*self._arguments, within_model=True)
        except _native.Unavailable as error:
            self._is_unavailable = True
            warnings.warn(f"Tutti leaves this group to NCCL: {error}", stacklevel=1)
            return
        self._loader, self._aborter = loader, loader.group.aborter()
        # NCCL serves neither the CPU nor ranks that share a GPU.
        if len(set(loader.gpus)) < loader.world:
            self._max_bytes = None

    def check(self) -> None:
        if self._loader is not None:
            self._loader.group.check()

    def close(self, aborts: bool) -> None:
        if aborts and self._aborter is not None:
            self._aborter.abort()
        self.lane.close()


class Members:
    """They meet once, through the store. Every later id is derived, so two ranks can meet without the rest."""

    def __init__(self, store: Store, rank: int, world: int, timeout: timedelta) -> None:
        self.rank, self.world, self.deadline = rank, world, timeout.total_seconds()
        self._links: dict[tuple[torch.device, tuple[int, int] | None], Link] = {}
        self.device_type: str | None = None
        """That of the tensors which Tutti serves."""
        if world > _limits.MAX_WORLD:
            return
        own = [_nodes.own_node(), _native.unique_id().hex(), _limits.max_bytes(), torch.cuda.is_available()]
        keys = [f"tutti/{member}" for member in range(world)]
        store.set(keys[rank], json.dumps(own))
        store.wait(keys, timeout)
        nodes, ids, limits, gpus = zip(*(json.loads(store.get(key)) for key in keys), strict=True)
        if len(set(limits)) > 1:
            raise Error(f"TUTTI_MAX_BYTES must be the same on every rank, but is {list(limits)}")
        self._id, self._max_bytes = ids[0], limits[0]
        if len(set(nodes)) == 1:
            # The host target is for testing, so beside a GPU the CPU's tensors are gloo's.
            self.device_type = "cuda" if any(gpus) else "cpu"

    def link(self, device: torch.device, pair: tuple[int, int] | None = None) -> Link:
        if (link := self._links.get((device, pair))) is None:
            turn = sum(other == pair for _, other in self._links)
            label = f"backend {self._id[:12]} {pair or 'all'} {turn}"
            own_id = hashlib.sha256((self._id + label).encode()).digest()
            if pair is None:
                place, options = (own_id, self.rank, self.world), (self.deadline, _SCRATCH, _SIDE_BY_SIDE)
            else:
                # All channels that may be on a GPU at once take one share of it.
                share = _SIDE_BY_SIDE * self.world**2
                place, options = (own_id, pair.index(self.rank), 2), (self.deadline, _CHANNEL_SCRATCH, share)
            link = self._links[device, pair] = Link(device, label, place, options, self._max_bytes)
        return link

    def synchronize(self) -> None:
        """Waits for the collectives so far, and raises any kernel's failure. A receive may stay open."""
        for (device, pair), link in self._links.items():
            if pair is None:
                link.lane.drain()
                if device.type == "cuda":
                    torch.cuda.current_stream(device).synchronize()
                link.check()

    def close(self, aborts: bool) -> None:
        links, self._links, self.device_type = self._links, {}, None
        for link in links.values():
            link.close(aborts)
