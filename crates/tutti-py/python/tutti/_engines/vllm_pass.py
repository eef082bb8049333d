"""vLLM's passes, after one that fuses an all-reduce with the norm that follows it."""

from typing import Any

import torch
from torch.fx import Graph, Node

from .. import _native
from .._patterns import aten, erase, insert, insert_pair, is_call, value
from .server import Server, fits_norm, need
from .vllm_platform import TESTED

Pass: Any = need("vllm", TESTED, "vllm.compilation.passes.inductor_pass:InductorPass")
Manager: Any = need("vllm", TESTED, "vllm.compilation.passes.pass_manager:PostGradPassManager")
_groups = need("vllm", TESTED, "vllm.distributed.parallel_state:_groups")
for _norm in ("rms_norm", "fused_add_rms_norm"):
    need("vllm", TESTED, f"vllm.ir.ops:{_norm}")


def _server(name: str) -> Server | None:
    server: Server | None = getattr(_groups[name]().device_communicator, "tutti", None)
    return server


def _arguments(node: Node) -> dict[str, Any]:
    names = [argument.name for argument in node.target._schema.arguments]  # type: ignore[union-attr]
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def _fused(call: Any, residual: Any, norm: dict[str, Any]) -> tuple[Any, ...] | None:
    """The operator, with its arguments, that does the all-reduce `call`, adds `residual` and does the `norm`."""
    weight = norm["weight"]
    if not is_call(call, torch.ops.vllm.all_reduce.default) or len(call.users) > 1 or call is residual:
        return None
    if weight is None or norm.get("variance_size") is not None or not isinstance(residual, Node):
        return None
    x, group = (_arguments(call)[name] for name in ("tensor", "group_name"))
    if (server := _server(group)) is None or not fits_norm(value(x), value(residual), value(weight)):
        return None
    return torch.ops.tutti.all_reduce_rms_norm.default, x, residual, weight, norm["epsilon"], *server.names


class NormFusion(Pass):  # type: ignore[misc]
    def __init__(self) -> None:
        self.count = 0

    def uuid(self) -> str:
        """vLLM caches graphs by it, so it says which groups are served and how."""
        served = [_server(name) for name, group in _groups.items() if group() is not None]
        return f"tutti {_native.VERSION} {[server.names for server in served if server]}"

    def __call__(self, graph: Graph) -> None:
        norms = torch.ops.vllm_ir
        for node in graph.find_nodes(op="call_function", target=norms.fused_add_rms_norm.default):
            norm = _arguments(node)
            if fused := _fused(norm["x"], norm["x_residual"], norm):
                node.replace_all_uses_with(insert(node, *fused))
                erase(node, norm["x"])
                self.count += 1
        # A model that vLLM takes from `transformers`, as it does Llama, adds the residual itself.
        for node in graph.find_nodes(op="call_function", target=norms.rms_norm.default):
            self._after_addition(node)

    def _after_addition(self, node: Node) -> None:
        norm = _arguments(node)
        summed = norm["x"]
        if not is_call(summed, aten.add.Tensor) or summed.kwargs or not value(summed).is_contiguous():
            return
        for call, residual in (summed.args, summed.args[::-1]):
            # The kernel takes the addition's place, since the sum may have uses before the norm.
            if (fused := _fused(call, residual, norm)) and norm["weight"] < summed:
                for old, new in zip((node, summed), insert_pair(summed, *fused), strict=True):
                    old.replace_all_uses_with(new)
                erase(node, summed, call)
                self.count += 1
                return


class PassManager(Manager):  # type: ignore[misc]
    def configure(self, config: Any) -> None:
        super().configure(config)
        # It follows the removal of reshapes, which would hide its pattern, and precedes vLLM's own fusions.
        place = sum(type(own).__name__ == "NoOpEliminationPass" for own in self.passes[:1])
        self.passes.insert(place, NormFusion())
