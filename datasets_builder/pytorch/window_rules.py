"""Rules for the aten operations that slide a window along the last axes: convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import Value
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, Rules, number
from tfe_trl.terms import build as t
from tfe_trl.terms.convolution import Window, tap_source
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import TermOp


def _each(setting: int | Sequence[int], rank: int) -> list[int]:
    """One number may stand for all the axes."""
    numbers = [setting] if isinstance(setting, int) else list(setting)
    return numbers * rank if len(numbers) == 1 else numbers


def _convolution(it: Interpreter, out: Value, index: Index, x: Value, weight: Value, bias: Any, *settings: Any) -> Term:
    batch, channel, *places = index
    strides, paddings, dilations = (_each(setting, len(places)) for setting in settings[:3])
    transposed, groups, taps = settings[3], settings[5], it.shape(weight)[2:]
    read, written = (t.floordiv(it.shape(tensor)[1], groups) for tensor in (x, out))  # the channels of a group
    group = t.floordiv(channel, written) if groups > 1 else t.integer(0)
    within = t.mod(channel, written) if groups > 1 else channel

    def source(axis: int, k: Term) -> tuple[Term, Term]:
        """Where a tap reads, and whether that is an element."""
        place, length = places[axis], it.shape(x)[2 + axis]
        window = Window(strides[axis], paddings[axis], dilations[axis])
        is_causal = window.stride == 1 and t.integer(window.padding) is t.mul(window.dilation, t.sub(taps[axis], 1))
        ends_inside = is_causal and it.extents.get(place) is length  # position ≤ place < the length
        return tap_source(window, place, k, length, transposed, ends_inside)

    def product(variables: Index) -> Term:
        c, *ks = variables
        positions, tests = zip(*(source(axis, k) for axis, k in enumerate(ks)), strict=True)
        own = t.add(t.mul(group, read), c)
        factor = it.at(weight, (own, within, *ks) if transposed else (channel, c, *ks))
        return t.ite(t.and_(*tests), t.mul(it.at(x, (batch, own, *positions)), factor), 0)

    total = it.over_each(TermOp.SUM, (read, *taps), product)
    return total if bias is None else t.add(total, it.at(bias, (channel,)))


def _rank(out: Value) -> int:
    return 3 if "3d" in out.kind else 2


def _window(
    it: Interpreter,
    op: TermOp,
    x: Value,
    index: Index,
    firsts: Sequence[Term],
    counts: Sequence[Term],
    steps: list[int],
) -> Term:
    def element(ks: Index) -> Term:
        positions = (t.add(first, t.mul(step, k)) for first, step, k in zip(firsts, steps, ks, strict=True))
        return it.at(x, (*index[: -len(ks)], *positions))

    return it.over_each(op, counts, element)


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
    """Over just those of a window's places that lie in the tensor, so that no padding need be −∞."""
    is_max, rank = "max" in out.kind, _rank(out)
    if out.slot:
        raise Untraceable("it uses the indices of a pooling, which specs cannot express yet")
    given = dict(enumerate(settings))
    dilation, rounds_up = (given.get(0, 1), given.get(1)) if is_max else (1, given.get(0))
    counts_padding, divisor = given.get(1, True), given.get(2)  # of an average
    kernels, strides, paddings, steps = (_each(each, rank) for each in (kernel, stride or kernel, padding, dilation))
    firsts, counts, padded = [], [], []
    for axis in range(-rank, 0):
        taps, step, length = number(kernels[axis]), steps[axis], it.shape(x)[axis]
        if paddings[axis] and step > length.lo:
            raise Untraceable("a window of its pooling may hold only padding")
        start = t.sub(t.mul(number(strides[axis]), index[axis]), paddings[axis])
        skipped = t.maximum(t.cdiv(t.neg(start), step), 0) if paddings[axis] else t.integer(0)
        end = t.minimum(t.cdiv(t.sub(length, start), step), taps) if paddings[axis] or rounds_up else taps
        firsts.append(t.add(start, t.mul(step, skipped)))
        counts.append(t.sub(end, skipped))
        padded.append(t.minimum(t.sub(t.add(length, paddings[axis]), start), taps) if rounds_up else taps)
    if is_max:
        return _window(it, TermOp.MAXOF, x, index, firsts, counts, steps)
    count = divisor or reduce(t.mul, padded if counts_padding else counts)
    return t.div(_window(it, TermOp.SUM, x, index, firsts, counts, steps), count)


def _adaptive_pool(it: Interpreter, out: Value, index: Index, x: Value, sizes: Any) -> Term:
    if out.slot:
        raise Untraceable("it uses the indices of a pooling, which specs cannot express yet")
    firsts, counts = [], []
    for axis in range(-_rank(out), 0):
        length, windows = it.shape(x)[axis], it.shape(out)[axis]
        firsts.append(t.floordiv(t.mul(index[axis], length), windows))
        counts.append(t.sub(t.cdiv(t.mul(t.add(index[axis], 1), length), windows), firsts[-1]))
    result = _window(it, TermOp.MAXOF if "max" in out.kind else TermOp.SUM, x, index, firsts, counts, [1] * len(firsts))
    return result if "max" in out.kind else t.div(result, reduce(t.mul, counts))


_POOLS = "max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d"
_ADAPTIVE_POOLS = "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d"

RULES: Rules = {"convolution": _convolution}
RULES |= dict.fromkeys(_POOLS.split(), _pool)
RULES |= dict.fromkeys(_ADAPTIVE_POOLS.split(), _adaptive_pool)
