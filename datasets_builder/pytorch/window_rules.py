"""Rules for the aten operations that slide a window along the last axes: convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import Value
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, Rules, number
from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.windows import Convolution, Window, adaptive_spans, average_pool, max_pool, sliding_spans
from tfe_trl.terms.term import Term


def _each(setting: int | Sequence[int], rank: int) -> list[int]:
    """One number may stand for all the axes."""
    numbers = [setting] if isinstance(setting, int) else list(setting)
    return numbers * rank if len(numbers) == 1 else numbers


def _convolution(it: Interpreter, out: Value, index: Index, x: Value, weight: Value, bias: Any, *settings: Any) -> Term:
    taps = it.shape(weight)[2:]
    windows = list(map(Window, taps, *(_each(setting, len(taps)) for setting in settings[:3])))
    convolution = Convolution(windows, groups=settings[5], is_transposed=settings[3])
    total = convolution.at(it.over_each, it.operand(x), it.operand(weight), index, it.extents)
    return total if bias is None else t.add(total, it.at(bias, index[1:2]))


def _rank(out: Value) -> int:
    if out.slot:
        raise Untraceable("it uses the indices of a pooling, which specs cannot express yet")
    return 3 if "3d" in out.kind else 2


def _pool(
    it: Interpreter,
    out: Value,
    index: Index,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    *settings: Any,
) -> Term:
    is_max, rank, given = "max" in out.kind, _rank(out), dict(enumerate(settings))
    dilation, rounds_up = (given.get(0, 1), given.get(1)) if is_max else (1, given.get(0))
    kernels, strides, paddings, steps = (_each(each, rank) for each in (kernel, stride or kernel, padding, dilation))
    windows = list(map(Window, map(number, kernels), map(number, strides), paddings, steps))
    spans = sliding_spans(it.operand(x), index, windows, bool(rounds_up))
    if is_max:
        return max_pool(it.over_each, it.operand(x), index, spans)
    return average_pool(it.over_each, it.operand(x), index, spans, given.get(1, True), given.get(2))


def _adaptive_pool(it: Interpreter, out: Value, index: Index, x: Value, sizes: Any) -> Term:
    spans = adaptive_spans(it.operand(x), index, it.shape(out)[-_rank(out) :])
    return (max_pool if "max" in out.kind else average_pool)(it.over_each, it.operand(x), index, spans)


_POOLS = "max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d"
_ADAPTIVE_POOLS = "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d"

RULES: Rules = {"convolution": _convolution}
RULES |= dict.fromkeys(_POOLS.split(), _pool)
RULES |= dict.fromkeys(_ADAPTIVE_POOLS.split(), _adaptive_pool)
