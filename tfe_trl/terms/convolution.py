"""Where a convolution's tap reads, along one axis. Specs and the library calls of programs both spell it so."""

from __future__ import annotations

from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term


class Window(NamedTuple):
    stride: int
    padding: int
    dilation: int


def tap_source(
    window: Window, place: Term, tap: Term, length: Term, is_transposed: bool, ends_inside: bool = False
) -> tuple[Term, Term]:
    """The position in an input of this `length` for a `place` of the output, and whether that is an element."""
    stride, padding, dilation = window
    if is_transposed:
        spread = t.sub(t.add(place, padding), t.mul(dilation, tap))
        is_inside = t.and_(t.le(0, spread), t.lt(spread, t.mul(stride, length)))
        return t.floordiv(spread, stride), t.and_(is_inside, t.eq(t.mod(spread, stride), 0))
    position = t.sub(t.add(t.mul(stride, place), t.mul(dilation, tap)), padding)
    is_inside = t.and_(t.le(0, position), t.TRUE if ends_inside else t.lt(position, length))
    return position, is_inside if padding else t.TRUE
