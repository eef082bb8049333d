"""Dispatch and then combine in loopback, beside FlashInfer's one-sided all-to-all."""

import ctypes
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
from peers.ours import Group
from peers.ranks import Ranks
from peers.timing import Entry, Graphs, Launch, in_turns, native, succeed
from products.workshop import Result, Workshop, random, verify
from torch import Tensor

SOURCE = Path(__file__).with_name("exchange.tutti")
HIDDEN, CHOICES, EXPERTS = 7168, 8, 256
WORLDS, TOKENS = (4, 8), (1, 8, 32, 128)
# Each kernel's source and name.
Pair = list[tuple[str | Path, str]]
FORMS: dict[str, Pair] = {
    "Routed": [(SOURCE, name) for name in ("dispatch", "combine")],
    "Direct": [(name, name) for name in ("moe_dispatch_direct", "moe_combine_direct")],
}


class _Shape(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("world", "tokens", "hidden", "choices", "experts", "pdl")]


class Layer:
    """All ranks' tensors. Its experts leave their rows as they are, so a token comes back once from each rank that it reaches."""

    def __init__(self, world: int, tokens: int) -> None:
        self.ranks, self.group, self.tokens = Ranks(world, processes=False), Group(world), tokens
        self.x, self.out = ([random(tokens, HIDDEN) for _ in range(world)] for _ in range(2))
        drawn = [torch.rand(tokens, EXPERTS, device="cuda").topk(CHOICES) for _ in range(world)]
        self.weights, self.ids = [own.values for own in drawn], [own.indices.int() for own in drawn]
        # The rows, the experts and the gates. Their dtypes matter only to the kernels.
        slots = world * tokens
        self.rows, self.experts, self.gates = (
            self.group.symmetric(self.ranks, count * slots) for count in (HIDDEN, 2 * CHOICES, 2 * CHOICES)
        )
        self.kept: list[object] = []

    def wanted(self) -> list[Tensor]:
        world = self.ranks.world
        holders = (ids[:, :, None] // (EXPERTS // world) == torch.arange(world).cuda() for ids in self.ids)
        return [x.float() * own.any(1).sum(1, keepdim=True) for x, own in zip(self.x, holders, strict=True)]

    def received(self, rank: int) -> list[Tensor]:
        return [self.rows[rank], self.experts[rank], self.gates[rank]]

    def ours(self, workshop: Workshop, form: Pair) -> Launch:
        world, shape = self.ranks.world, {"M": self.tokens, "C": self.tokens, "H": HIDDEN}

        def load(source: str | Path, name: str) -> ctypes.c_void_p:
            fixed = ["-k", name, "--set", f"K={CHOICES}", "--set", f"L={EXPERTS // world}"]
            table = workshop.table(source, world, shape, *fixed, "--integers", f"ids={EXPERTS}")
            return self.group.load(workshop.bundle(source, world, *fixed, table=table))

        there, back = (load(*kernel) for kernel in form)

        def launch(rank: int, stream: ctypes.c_void_p) -> None:
            sent = [self.x[rank], self.ids[rank], self.weights[rank]]
            self.group.call(there, rank, shape, sent + self.received(rank))(stream)
            self.group.call(back, rank, shape, [self.rows[rank], self.ids[rank], self.out[rank]])(stream)

        return launch

    def theirs(self, pdl: bool) -> Launch | None:
        """`None` if the blocks that wait for each other would not all be resident."""
        world = self.ranks.world

        def zeros(*counts: int) -> list[Tensor]:
            return [torch.zeros(count, dtype=torch.int32, device="cuda") for count in counts]

        # In the order of `Rank` in `all_to_all.cu`.
        tensors = [
            tensor
            for rank in range(world)
            for tensor in (
                *self.received(rank),
                *zeros(2 * world, 2 * world),
                *(own[rank] for own in (self.x, self.ids, self.weights, self.out)),
                *zeros(1, 1, world, self.tokens * CHOICES, self.tokens * CHOICES),
            )
        ]
        self.kept.append(tensors)
        addresses = (ctypes.c_void_p * len(tensors))(*(own.data_ptr() for own in tensors))
        shape = _Shape(world, self.tokens, HIDDEN, CHOICES, EXPERTS, pdl)

        def launch(rank: int, stream: ctypes.c_void_p) -> None:
            succeed(native().there_and_back(addresses, rank, shape, stream), "FlashInfer's launch")

        with closing(Graphs(self.ranks, Entry("FlashInfer", "", launch, launches=1 + pdl), 1)) as single:
            return launch if single.resident else None


def compare(workshop: Workshop, world: int, tokens: int) -> Result:
    layer = Layer(world, tokens)
    theirs = {"FlashInfer": layer.theirs(pdl=False), "FlashInfer with PDL": layer.theirs(pdl=True)}
    launches = {name: launch for name, launch in theirs.items() if launch}
    launches |= {name: layer.ours(workshop, form) for name, form in FORMS.items()}
    for name, launch in launches.items():
        verify(layer.ranks, name, launch, layer.out, layer.wanted())
    times = in_turns(layer.ranks, launches, {rank: x.view(-1) for rank, x in enumerate(layer.x)})
    return {"Ranks": world, "Tokens": tokens, **dict.fromkeys(theirs, "not resident"), **times}


def measure(workshop: Workshop) -> Iterator[Result]:
    return (compare(workshop, world, tokens) for world in WORLDS for tokens in TOKENS)
