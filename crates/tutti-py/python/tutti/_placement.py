"""A communicator's device, its share of that, its name and its deadline."""

import warnings
from collections import Counter
from typing import NamedTuple

import torch
import torch.distributed as dist

from . import _limits, _native
from ._native import Error

_DEADLINE = 600.0
# cuBLAS launches clusters of up to 8 blocks, which need as many free multiprocessors in one GPC. A GPC has about 16.
_CLUSTER, _GPC = 8, 16
_made: Counter[str] = Counter()


def choose_device(device: torch.device | str | int | None) -> torch.device:
    chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if chosen.type not in ("cpu", "cuda"):
        raise Error(f"kernels run on cuda or the cpu, not on {chosen}")
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return chosen


class Gpu(NamedTuple):
    uuid: str
    multiprocessors: int


def gpus_of(group: _native.Group, device: torch.device) -> list[Gpu]:
    """Each rank's, or none on the CPU."""
    if device.type != "cuda":
        return []
    own = torch.cuda.get_device_properties(device)
    heard = map(str.split, group.gather("compare GPUs", f"{own.uuid} {own.multi_processor_count}"))
    return [Gpu(uuid, int(count)) for uuid, count in heard]


def _harmless_grid(gpu: Gpu, ranks: int) -> int:
    """At most an equal share, and so few blocks that some GPC has room for a cluster while all ranks but one wait."""
    may_be_held = gpu.multiprocessors * (_GPC - _CLUSTER + 1) // _GPC
    return max(min(gpu.multiprocessors // ranks, may_be_held // (ranks - 1)), 1)


def room_for_a_model(gpus: list[Gpu]) -> dict[str, str]:
    """The choices under which ranks that share a GPU leave whole multiprocessors free while they wait.

    A late rank's product needs whole ones. A kernel that a dependent launch starts early could take them too.
    """
    grids = [_harmless_grid(gpu, ranks) for gpu, ranks in Counter(gpus).items() if ranks > 1]
    return (
        {"blocks": str(_limits.shared_blocks(min(grids))), "team-size": "1", "pdl": "false"} if grids else {}
    )


def warn_of_idle_gpus(used: list[Gpu], rank: int, device: torch.device) -> None:
    own, visible = used[rank], torch.cuda.device_count()
    if used.count(own) > 1 and len(set(used)) < visible:
        warnings.warn(
            f"{used.count(own)} ranks share {device}, and this node's ranks use only {len(set(used))} of its "
            f"{visible} GPUs; call `torch.cuda.set_device` with the local rank first",
            stacklevel=3,
        )


def timeout_of(group: dist.ProcessGroup | None, device: torch.device) -> float:
    """In seconds. Of several backends, the one for `device` decides."""
    if not isinstance(group, dist.ProcessGroup):
        return _DEADLINE
    for kind in sorted(group._device_types, key=lambda kind: kind.type != device.type):
        options = getattr(group._get_backend(kind), "options", None)
        if (timeout := getattr(options, "_timeout", None)) is not None:
            return float(timeout.total_seconds())
    return _DEADLINE


def new_name(group: dist.ProcessGroup | None, world: int) -> str:
    """What graphs call a communicator: its members, and how many of the same came before it."""
    members = f"{world} ranks" if group is None else f"ranks {dist.get_process_group_ranks(group)}"
    _made[members] += 1
    return f"communicator {_made[members]} of {members}"
