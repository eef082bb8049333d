"""Hooks around SGLang's all-reduce, and around the places where it may fuse one with a norm."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, compiler

from .server import Server, need

_need = partial(need, "sglang", "1.0.1")
_COORDINATOR = "sglang.srt.distributed.parallel_state:GroupCoordinator"
_FUSIONS = "sglang.srt.layers.layer_boundary.fusions.allreduce"
# The options under which an `RMSNorm` rounds or sums in another way than the fused kernel.
_OTHER_ARITHMETIC = (
    "variance_size_override",
    "cast_x_before_out_mul",
    "fp32_residual",
    "override_orig_dtype",
)
Original = Callable[..., Any]


def _server(group: Any) -> Server | None:
    server: Server | None = getattr(group, "tutti", None)
    return server


def _init(original: Original, group: Any, *arguments: Any, **named: Any) -> None:
    original(group, *arguments, **named)
    if group.unique_name.partition(":")[0].endswith("tp") and group.world_size > 1:
        is_invariant = _need("sglang.srt.environ:envs.SGLANG_ENABLE_DETERMINISTIC_INFERENCE").get()
        group.tutti = Server.start(group.cpu_group, group.device, f"sglang {group.unique_name}", is_invariant)


def _destroy(original: Original, group: Any) -> None:
    group.tutti = None
    original(group)


def _all_reduce(original: Original, group: Any, input_: Tensor, *arguments: Any, **named: Any) -> Any:
    # A compiled graph has an operator of SGLang's, which comes here as it runs.
    server = None if compiler.is_compiling() else _server(group)
    out = server.all_reduce(input_) if server else None
    return original(group, input_, *arguments, **named) if out is None else out


def _all_reduce_in_place(original: Original, group: Any, input_: Tensor) -> None:
    server = _server(group)
    if server and (out := server.all_reduce(input_)) is not None:
        input_.copy_(out)
    else:
        original(group, input_)


def _fused_norm(
    original: Original, group: Any, input_: Tensor, residual_inp_: Tensor, weight_: Tensor, eps: float
) -> Any:
    server = _server(group)
    fused = server.all_reduce_rms_norm(input_, residual_inp_, weight_, eps) if server else None
    return fused or original(group, input_, residual_inp_, weight_, eps)


class _Boundaries:
    """The two seams of a layer. On NVIDIA's GPUs SGLang fuses only here, and not through its coordinator."""

    def __init__(self) -> None:
        self._plain = _need("sglang.srt.layers.layernorm:RMSNorm")
        self._parallel = _need(f"{_FUSIONS}:get_parallel")
        self._after_experts = _need(f"{_FUSIONS}:post_experts_reduction_group")

    def _fuse(self, group: Any, norm: Any, x: Tensor, residual: Tensor | None) -> Any:
        server = _server(group)
        if server is None or residual is None or type(norm) is not self._plain:
            return None
        if any(getattr(norm, option) for option in _OTHER_ARITHMETIC):
            return None
        return server.all_reduce_rms_norm(x, residual, norm.weight, norm.variance_epsilon)

    def attention(
        self,
        original: Original,
        plan: Any,
        owed: Any,
        residual: Tensor,
        batch: Any,
        addition: Any,
        **named: Any,
    ) -> Any:
        """Before the attention, for the sum that the previous layer has left."""
        ways = ("complete_sum", "reduce_to_dp_local")
        is_plain = hasattr(owed, "partial") and all(getattr(owed, way) is None for way in ways)
        takes = is_plain and addition is None and not named.get("fuses_quant")
        fused = self._fuse(owed.group, plan.norm, owed.partial, residual) if takes else None
        return fused or original(plan, owed, residual, batch, addition, **named)

    def ffn(
        self,
        original: Original,
        plan: Any,
        x: Tensor,
        residual: Tensor,
        batch: Any,
        *,
        use_attn_tp_group: bool = True,
    ) -> Any:
        group = self._parallel().attn_tp_group if use_attn_tp_group else self._after_experts()
        fused = self._fuse(group, plan.norm, x, residual)
        return fused or original(plan, x, residual, batch, use_attn_tp_group=use_attn_tp_group)


def register() -> None:
    """Adds every hook, or none if this release lacks a target."""
    boundaries = _Boundaries()
    hooks: dict[str, Original] = {
        f"{_COORDINATOR}.__init__": _init,
        f"{_COORDINATOR}.destroy": _destroy,
        f"{_COORDINATOR}.all_reduce": _all_reduce,
        f"{_COORDINATOR}._all_reduce_out_place": _all_reduce,
        f"{_COORDINATOR}._all_reduce_in_place": _all_reduce_in_place,
        f"{_COORDINATOR}.fused_allreduce_rmsnorm": _fused_norm,
        f"{_FUSIONS}:fused_attn_input": boundaries.attention,
        f"{_FUSIONS}:fused_ffn_input": boundaries.ffn,
    }
    for target in hooks:
        _need(target)
    registry, around = (
        _need(f"sglang.srt.plugins.hook_registry:{name}") for name in ("HookRegistry", "HookType.AROUND")
    )
    for target, hook in hooks.items():
        registry.register(target.replace(":", "."), hook, around)
