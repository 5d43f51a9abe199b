"""What is known of the error of one value, and how sums and products pass it on. The unit is one fp32 rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from tfe_trl.spec.problem import Input
from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import UNIT
from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised

NARROW_ACCUMULATOR = "a reduction accumulates in less than fp32"
MOST_RELATIVE, MOST_IN_A_FUNCTION = 2.0**-17, 2.0**-19  # of an approximation
THRESHOLD_SLACK = 2.0**-5  # how far, relatively, a subject may be from a threshold when its float crosses it
_OFFSET_DEPTH = 4  # an absolute error counts as so many roundings of a constant


class NoBound(Exception):
    def __init__(self, step: Term, why: str) -> None:
        """`why` has a place for the step."""
        self.step, self.why = step, why


class Gap(NamedTuple):
    """Between an approximation and what it stands for: at most the sum of these."""

    relative: float = 0.0
    absolute: float = 0.0
    in_a_function: float = 0.0  # absolute too, and harmless only where the formula has tanh, erf or a logarithm
    times_the_subject: float = 0.0  # likewise, as in x · (1 + tanh(x))


class Sign(NamedTuple):
    """That of a product: ±1 and the factors that occur an odd number of times."""

    unit: int = 1
    odd: frozenset[Term] = frozenset()

    def __neg__(self) -> Sign:
        return Sign(-self.unit, self.odd)

    def times(self, other: Sign) -> Sign:
        return Sign(self.unit * other.unit, self.odd ^ other.odd)


class Error(NamedTuple):
    """|computed − value| ≤ UNIT · (relative · |value| + depth · terms + offset) + coarse · |value| + underflow

    `size` and `terms` are sums of products of absolute values, so nothing cancels in them.
    """

    size: Term  # at least |value|, and at least `terms`
    sign: Sign
    relative: float = 0.0
    depth: float = 0.0
    terms: Term = t.ZERO  # those of the sums that may have cancelled
    offset: float = 0.0
    underflow: float = 0.0
    coarse: float = 0.0
    stray: Term | None = None  # a rounding that `coarse` counts
    steps: float = 0.0  # the roundings that are not a reduction's, which a kernel can make as bad as they count
    bias: float = 0.0  # those of inexact constants, since the last function
    is_narrowed: bool = False  # whether an operand of a dot was rounded, as the formula allows
    is_centred: bool = True  # whatever may have cancelled was then squared
    inexact: Term | None = None  # `size`, but 0 where a choice takes an exact value
    of_weights: float = 0.0  # more of `relative` and of `depth`, which only moves the exponents of a softmax

    @property
    def is_relative(self) -> bool:
        return self.terms is t.ZERO and not self.offset

    @property
    def is_exact(self) -> bool:
        return self.is_relative and not (self.relative or self.of_weights or self.coarse or self.is_narrowed)

    @property
    def inexact_size(self) -> Term:
        return t.ZERO if self.is_exact else self.inexact or self.size

    def in_full(self) -> Error:
        """For any use but that of a weight."""
        depth = self.depth + self.of_weights * (self.terms is not t.ZERO)
        return self._replace(relative=self.relative + self.of_weights, depth=depth, of_weights=0)

    def without_offset(self) -> Error:
        if not self.offset:
            return self
        constant = number(self.offset / _OFFSET_DEPTH)
        size, terms = plus(self.size, constant), plus(self.terms, constant)
        depth = max(self.depth, _OFFSET_DEPTH)
        return self._replace(size=size, terms=terms, depth=depth, offset=0, is_centred=False, inexact=None)


class Carried(NamedTuple):
    """What a part of the formula keeps of its `Error` once it has been checked."""

    steps: float = 0.0
    bias: float = 0.0
    underflow: float = 0.0


@dataclass(frozen=True)
class CheckedPart(Input):
    """Such a part, as an input of what is left to prove."""

    error: Carried = field(default_factory=Carried)


def number(value: float) -> Term:
    """At least `value`, and short."""
    significand, exponent = math.frexp(min(value, 2.0**512))
    return t.real(math.ceil(significand * 2**20) * Fraction(2) ** (exponent - 20))


def size_of(term: Term, at_most: float | None = None) -> Term:
    return make(TermOp.SIZE, Sort.REAL, (term,), at_most)


def size_of_exact_sum(term: Term) -> Term:
    """|a + b| rather than |a| + |b|: its one rounding is relative to the result."""
    return size_of(t.absolute(term))


def size_of_clamp(extremum: Term, operand: Term, size: Term) -> Term:
    """Of min or max with a number, from the `size` of an `operand` whose error is relative."""
    (limit,) = set(extremum.args) - {operand}
    is_taken = t.lt(limit, operand) if extremum.op is TermOp.MAX else t.lt(operand, limit)
    return t.ite(is_taken, size, t.real(abs(limit.data)))


def plus(a: Term, b: Term) -> Term:
    return b if a is t.ZERO else a if b is t.ZERO else t.add(a, b)


def times(a: Term, b: Term) -> Term:
    return t.ZERO if t.ZERO in (a, b) else b if a is t.ONE else a if b is t.ONE else t.mul(a, b)


def worse(a: Error, b: Error) -> Error:
    """Of one or the other, or of their exact sum if they have one sign."""
    return Error(
        plus(a.size, b.size),
        a.sign,
        max(a.relative, b.relative),
        max(a.depth, b.depth),
        plus(a.terms, b.terms),
        a.offset + b.offset,
        a.underflow + b.underflow,
        max(a.coarse, b.coarse),
        a.stray or b.stray,
        a.steps + b.steps if a.offset and b.offset else max(a.steps, b.steps),
        max(a.bias, b.bias),
        a.is_narrowed or b.is_narrowed,
        a.is_centred and b.is_centred,
        of_weights=max(a.of_weights, b.of_weights),
    )


def approximated(error: Error, gap: Gap, subject: Error) -> Error:
    """The largest gap in a function takes a quarter of the growth that the formula allows."""
    scale = 4 / MOST_IN_A_FUNCTION
    lost = plus(number(gap.in_a_function * scale), times(number(gap.times_the_subject * scale), subject.size))
    return error._replace(
        size=plus(_whatever_is_guessed(error.size), lost),
        relative=error.relative + gap.relative / UNIT,
        depth=max(error.depth, 0 if lost is t.ZERO else 1 / scale / UNIT),
        terms=plus(_whatever_is_guessed(error.terms), lost),
        steps=error.steps + gap.relative / UNIT,
        bias=error.bias + gap.relative / UNIT,
        underflow=error.underflow + gap.absolute,
        is_centred=error.is_centred and lost is t.ZERO,
        inexact=None,
    )


@memoised
def _whatever_is_guessed(size: Term) -> Term:
    """An approximation stands for one arm even where it takes another, so it has that arm's error there too."""
    if TermOp.GUESS not in size.ops or size.op is TermOp.SIZE or size.sort is not Sort.REAL:
        return size
    if size.op is TermOp.ITE and TermOp.GUESS in size.condition.ops:
        return plus(*map(_whatever_is_guessed, size.arms))
    return t.rebuild(size, list(map(_whatever_is_guessed, size.args)))


def cancelling_sum(a: Error, b: Error) -> Error:
    """Of their exact sum, in which each operand's error stays, however small the result is."""
    depth = max(a.relative + a.depth, b.relative + b.depth)
    terms = plus(a.inexact_size, b.inexact_size)
    return worse(a, b)._replace(relative=0, depth=depth, terms=terms, is_centred=terms is t.ZERO)


def shifted_sum(a: Error, shift: Error) -> Error:
    """The same without the size of `shift`, which is at most that of `a` and the result together."""
    depth = max(a.relative + a.depth + shift.relative, shift.depth)
    terms = plus(a.size if shift.relative else a.inexact_size, shift.terms)
    return worse(a, shift)._replace(relative=shift.relative, depth=depth, terms=terms, is_centred=False)


def product(a: Error, b: Error) -> Error:
    """Of their exact product, but for `offset` and `underflow`, which need the operands' ranges."""
    if t.ZERO in (a.terms, b.terms):
        terms = plus(times(a.terms, b.size), times(a.size, b.terms))
    else:
        terms = times(a.size, b.size)
    return Error(
        times(a.size, b.size),
        a.sign.times(b.sign),
        a.relative + b.relative,
        a.depth + b.depth,
        terms,
        coarse=a.coarse + b.coarse,
        stray=a.stray or b.stray,
        steps=a.steps + b.steps,
        bias=a.bias + b.bias,
        is_narrowed=a.is_narrowed or b.is_narrowed,
        is_centred=a.is_centred and b.is_centred,
        of_weights=a.of_weights + b.of_weights,
    )
