"""Convolutions and pools, which slide a window along the last axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import Index, NoFormula, Operand, Over
from tfe_trl.terms.term import Term, TermOp


class Window(NamedTuple):
    """Along one axis."""

    taps: Term
    stride: Term | int
    padding: int
    dilation: int


class Convolution(NamedTuple):
    windows: Sequence[Window]
    groups: int
    is_transposed: bool

    def at(self, over: Over, x: Operand, weight: Operand, index: Index, extents: Mapping[Term, Term]) -> Term:
        """Without its bias. `extents` gives the count that an index variable is known to stay below."""
        (batch, channel, *places), groups = index, self.groups
        read = t.floordiv(x.shape[1], groups)  # the channels of a group, as is the next
        written = weight.shape[1] if self.is_transposed else t.floordiv(weight.shape[0], groups)
        group = t.floordiv(channel, written) if groups > 1 else t.integer(0)
        within = t.mod(channel, written) if groups > 1 else channel

        def source(window: Window, place: Term, tap: Term, length: Term) -> tuple[Term, Term]:
            """Where a tap reads, and whether that is an element."""
            taps, stride, padding, dilation = window
            if self.is_transposed:
                spread = t.sub(t.add(place, padding), t.mul(dilation, tap))
                is_inside = t.and_(t.le(0, spread), t.lt(spread, t.mul(stride, length)))
                return t.floordiv(spread, stride), t.and_(is_inside, t.eq(t.mod(spread, stride), 0))
            is_causal = t.lift(stride) is t.integer(1) and t.integer(padding) is t.mul(dilation, t.sub(taps, 1))
            ends_inside = is_causal and extents.get(place) is length  # position ≤ place < the length
            position = t.sub(t.add(t.mul(stride, place), t.mul(dilation, tap)), padding)
            is_inside = t.and_(t.le(0, position), t.TRUE if ends_inside else t.lt(position, length))
            return position, is_inside if padding else t.TRUE

        def product(variables: Index) -> Term:
            c, *ks = variables
            positions, tests = zip(*map(source, self.windows, places, ks, x.shape[2:]), strict=True)
            own = t.add(t.mul(group, read), c)
            factor = weight.at((own, within, *ks) if self.is_transposed else (channel, c, *ks))
            return t.ite(t.and_(*tests), t.mul(x.at((batch, own, *positions)), factor), 0)

        return over(TermOp.SUM, (read, *(window.taps for window in self.windows)), product)


class Span(NamedTuple):
    """Those of a pool's places along one axis that lie in the tensor, so that no padding need be −∞."""

    first: Term
    places: Term
    step: int
    with_padding: Term  # how many places there are if the padding counts


def sliding_spans(x: Operand, index: Index, windows: Sequence[Window], rounds_up: bool) -> list[Span]:
    def span(window: Window, place: Term, length: Term) -> Span:
        taps, stride, padding, step = window
        if padding and step > length.lo:
            raise NoFormula("a window of its pooling may hold only padding")
        start = t.sub(t.mul(stride, place), padding)
        skipped = t.maximum(t.cdiv(t.neg(start), step), 0) if padding else t.integer(0)
        end = t.minimum(t.cdiv(t.sub(length, start), step), taps) if padding or rounds_up else taps
        padded = t.minimum(t.sub(t.add(length, padding), start), taps) if rounds_up else taps
        return Span(t.add(start, t.mul(step, skipped)), t.sub(end, skipped), step, padded)

    return list(map(span, windows, index[-len(windows) :], x.shape[-len(windows) :]))


def adaptive_spans(x: Operand, index: Index, sizes: Index) -> list[Span]:
    def span(size: Term, place: Term, length: Term) -> Span:
        first = t.floordiv(t.mul(place, length), size)
        places = t.sub(t.cdiv(t.mul(t.add(place, 1), length), size), first)
        return Span(first, places, 1, places)

    return list(map(span, sizes, index[-len(sizes) :], x.shape[-len(sizes) :]))


def _pooled(over: Over, op: TermOp, x: Operand, index: Index, spans: Sequence[Span]) -> Term:
    def element(ks: Index) -> Term:
        positions = (t.add(span.first, t.mul(span.step, k)) for span, k in zip(spans, ks, strict=True))
        return x.at((*index[: -len(ks)], *positions))

    return over(op, [span.places for span in spans], element)


def max_pool(over: Over, x: Operand, index: Index, spans: Sequence[Span]) -> Term:
    return _pooled(over, TermOp.MAXOF, x, index, spans)


def average_pool(
    over: Over, x: Operand, index: Index, spans: Sequence[Span], counts_padding: bool = True, divisor: int | None = None
) -> Term:
    count = divisor or reduce(t.mul, (span.with_padding if counts_padding else span.places for span in spans))
    return t.div(_pooled(over, TermOp.SUM, x, index, spans), count)
