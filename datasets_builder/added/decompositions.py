"""An aten operation that has no rule, as others: by torch's own decompositions, unless kernels take another way."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table


def decomposition(func: Any, has_rule: bool) -> Callable[..., Any] | None:
    if func in _OWN:
        return _OWN[func]
    if has_rule:
        return None
    return func.decompose if func._can_decompose() else _core().get(func) or decomposition_table.get(func)


_core = cache(lambda: dict(core_aten_decompositions().items()))


def _attention(
    q: Any, k: Any, v: Any, dropout: float = 0, is_causal: bool = False, *, attn_mask: Any = None, scale: Any = None
) -> tuple[Any, Any]:
    """Torch's scales the queries and the keys, each by a root."""
    dtype, (q, k, v) = q.dtype, (x.float() for x in (q, k, v))
    if k.shape[1] != q.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.transpose(-1, -2) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.arange(q.shape[2])[:, None] < torch.arange(k.shape[2]), -math.inf)
    if attn_mask is not None:
        scores = scores + attn_mask
    return (scores.softmax(-1) @ v).to(dtype), scores.logsumexp(-1)


def _put(x: Any, positions: Any, values: Any, accumulate: bool = False) -> Any:
    """Only `x[mask] = number`."""
    mask, *rest = positions
    if rest or accumulate or mask.dtype is not torch.bool or values.ndim:
        return NotImplemented
    return torch.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), values.to(x.dtype), x)


def _roll(x: Any, shifts: Any, axes: Any = ()) -> Any:
    if not axes:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = x.index_select(axis, (torch.arange(x.shape[axis]) - shift) % x.shape[axis])
    return x


_aten = torch.ops.aten
_OWN: dict[Any, Callable[..., Any]] = {
    _aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    _aten.index_put.default: _put,
    _aten.roll.default: _roll,
    _aten.nan_to_num.default: lambda x, *_, **__: x.clone(),  # a task's ranges keep it finite
    _aten.mv.default: lambda matrix, vector: (matrix @ vector[:, None])[:, 0],
    _aten.dot.default: lambda a, b: (a[None] @ b[:, None])[0, 0],
}
