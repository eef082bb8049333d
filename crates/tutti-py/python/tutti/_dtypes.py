"""The language's dtypes in PyTorch."""

import torch

DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
    "u64": torch.uint64,
    "bool": torch.bool,
    "i16": torch.int16,
    "u16": torch.uint16,
    "f8e4m3fnuz": torch.float8_e4m3fnuz,
    "f8e5m2fnuz": torch.float8_e5m2fnuz,
}
# PyTorch has these only from 2.7 and 2.8 on.
_RECENT = {"f8e8m0": "float8_e8m0fnu", "f4e2m1": "float4_e2m1fn_x2"}
DTYPES |= {name: getattr(torch, theirs) for name, theirs in _RECENT.items() if hasattr(torch, theirs)}
STORED = DTYPES | {"i4": torch.uint8}
"""Also those of which PyTorch has only the bytes."""
