"""A whole mixture-of-experts layer from the library's kernels, with each rank holding some of the experts.

    torchrun --standalone --nproc-per-node 2 expert_layer.py

It takes a GPU for each rank if there are any, and else the CPU.
"""

import os
import sys

import torch
import torch.distributed as dist
import tutti
from torch import Tensor

GROUP = 128


def to_fp8(rows: Tensor) -> tuple[Tensor, Tensor]:
    """With a scale for each row."""
    greatest = rows.float().abs().amax(-1).clamp_min(1e-12)
    # A GPU would multiply by the reciprocal of a plain number, and some elements would then round the other way.
    step = greatest / torch.full_like(greatest, 448)
    return (rows / step[..., None]).to(torch.float8_e4m3fn), step


def rounded(rows: Tensor) -> Tensor:
    codes, step = to_fp8(rows)
    return codes.float() * step[..., None]


class ExpertLayer:
    """Each expert is one linear layer. `weights` are this rank's, and no rank has more tokens than the `capacity`."""

    def __init__(self, comm: tutti.Communicator, weights: Tensor, capacity: int) -> None:
        self.weights, self.capacity = to_fp8(weights), capacity
        self.experts = len(weights)
        self.route, self.dispatch, self.multiply, self.combine = map(
            comm.load, ["moe_route", "moe_dispatch", "grouped_matmul", "moe_weighted_combine"]
        )

    def __call__(self, x: Tensor, ids: Tensor, gates: Tensor) -> Tensor:
        counts, places, experts, all_gates = self.route(ids, gates, L=self.experts, C=self.capacity)
        rows, scales = self.dispatch(x.unflatten(1, (-1, GROUP)), ids, places, experts)
        results = self.multiply(rows.flatten(2), scales, counts, *self.weights)
        out: Tensor = self.combine(results, ids, places, experts, all_gates)
        return out


def plainly(x: Tensor, ids: Tensor, gates: Tensor, weights: Tensor) -> Tensor:
    """The same in PyTorch, with all experts' `weights`. Those and the tokens are rounded to fp8 alike."""
    sent = rounded(x.unflatten(1, (-1, GROUP))).flatten(1)
    results = torch.einsum("mh,mknh->mkn", sent, rounded(weights)[ids])
    return (results * torch.where(ids < 0, 0, gates)[..., None]).sum(1)


def main() -> None:
    dist.init_process_group("gloo")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    comm = tutti.Communicator()
    torch.manual_seed(0)
    weights = (torch.randn(2 * comm.world, GROUP, GROUP) / GROUP**0.5).to(comm.device, torch.bfloat16)
    layer = ExpertLayer(comm, weights.chunk(comm.world)[comm.rank], capacity=comm.world + 4)

    torch.manual_seed(1 + comm.rank)
    x = torch.randn(4 + comm.rank, GROUP).to(comm.device, torch.bfloat16)
    gates, ids = torch.randn(len(x), len(weights)).softmax(1).to(comm.device).topk(2)
    error = (layer(x, ids.int(), gates) - plainly(x, ids, gates, weights)).abs().max().item()
    print(f"rank {comm.rank}: {len(x)} tokens, within {error:.4f} of PyTorch")
    dist.destroy_process_group()
    sys.exit(0 if error < 0.05 else "error: the results differ")


if __name__ == "__main__":
    main()
