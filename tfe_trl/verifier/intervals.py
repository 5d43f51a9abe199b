"""Interval arithmetic that encloses both the real value of a term and what fp32 makes of it.

An infinite end means that the value may have overflowed. That is harmless only where the result saturates, as in
1 / (1 + exp(x)); any other use is `trouble`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tfe_trl.spec.problem import Input
from tfe_trl.terms.accuracy import LOG_ABSOLUTE, UNIT
from tfe_trl.terms.build import ZERO
from tfe_trl.terms.dtypes import DTYPES, TF32
from tfe_trl.terms.interpreting import TermInterpreter
from tfe_trl.terms.term import Term, TermOp, memoised
from tfe_trl.terms.term_ops import DISCRETE, EXTREMA, SPEC_OPS

OVERFLOW = "a value may overflow"

# Every format is held to what fp32 can do, with a margin below its largest value.
FORMATS = {
    row.name: replace(
        row,
        significand_bits=min(row.significand_bits, 24),
        largest=min(row.largest, 3.3e38),
        least_normal=max(row.least_normal, 2.0**-126),
    )
    for row in (*DTYPES.values(), TF32)
    if row.is_float
}
_HIGHEST_POWER = 64
_MODEST = 2.0**10  # scaling by more than this could bring an overflowed value back into range
LARGEST_DIVISOR = 2.0**125  # the GPU's fast division returns 0 above 2^126
_SATURATED = 128.0  # from here on, exp(−x), tanh and their like are what they are at ∞
_FLAT = 64.0  # tanh and erf are so sooner


def is_narrow(term: Term) -> bool:
    """Whether it is a rounding to less than fp32."""
    return term.op is TermOp.ROUND and FORMATS[term.data].significand_bits < 24


@memoised
def is_exact(term: Term) -> bool:
    """Whether the term says which float it is, with no rounding on the way."""
    if term.op in (TermOp.ITE, TermOp.NEG, TermOp.ABS, TermOp.MIN, TermOp.MAX):
        return all(map(is_exact, term.real_args))
    return term.op in (TermOp.READ, TermOp.REAL, TermOp.INF, TermOp.UNDEFINED)


class Interval(NamedTuple):
    lo: float
    hi: float
    trouble: str | None = None
    onset: float = FORMATS["f32"].largest  # the least true magnitude that an infinite end may stand for

    @property
    def magnitude(self) -> float:
        return max(-self.lo, self.hi)

    @property
    def least_magnitude(self) -> float:
        return max(self.lo, -self.hi, 0.0)

    @property
    def is_finite(self) -> bool:
        return self.trouble is None and self.magnitude < math.inf

    def fits(self, dtype: str) -> bool:
        return self.trouble is None and self.magnitude <= FORMATS[dtype].largest


def troubled(why: str | None) -> Interval:
    return Interval(-math.inf, math.inf, why)


def rounded(lo: float, hi: float, dtype: str = "f32") -> Interval:
    """Widened by a few ulp, which also covers the GPU's approximate functions."""
    bits, largest, least = FORMATS[dtype].significand_bits, FORMATS[dtype].largest, FORMATS[dtype].least_normal
    slack = 2.0 ** (4 - bits) if bits == 24 else 2.0 ** (1 - bits)

    def upwards(x: float) -> float:
        x *= 1 + math.copysign(slack, x)
        return math.inf if x > largest else max(x, -largest) if abs(x) >= least else least if x > 0 else 0.0

    result = Interval(-upwards(-lo), upwards(hi))
    return result if result.is_finite else result._replace(onset=largest)


def after_overflow(op: TermOp, operands: Sequence[Interval], result: Interval) -> Interval:
    """`result`, allowing for how small a value may be that has overflowed in fp16, or has been scaled down since."""
    onset = result.onset
    for place, x in enumerate(operands):
        if x.is_finite or result.trouble:
            continue
        other = operands[place - 1]
        if op is TermOp.DIV and place == 1:
            continue  # the rounding bound charges what the quotient loses
        if op in (TermOp.TANH, TermOp.ERF) and x.onset >= _FLAT:
            continue
        if op in EXTREMA and other.magnitude > x.onset:
            return troubled(f"{OVERFLOW}, and then be compared with a larger one")
        elif op in (TermOp.ADD, TermOp.SUB):
            y = negate(other) if op is TermOp.SUB else other
            onset = min(onset, x.onset - max(0, -y.lo if x.hi == math.inf else 0, y.hi if x.lo == -math.inf else 0))
        elif op in (TermOp.MUL, TermOp.DIV):
            onset = min(onset, x.onset * other.least_magnitude if op is TermOp.MUL else x.onset / other.magnitude)
        elif op is not TermOp.EXP or x.onset < _SATURATED:
            onset = min(onset, x.onset)
    return troubled(f"{OVERFLOW}, and then be made small") if onset < _SATURATED else result._replace(onset=onset)


def logarithm_of_overflow(a: Interval) -> Interval | None:
    """It is ∞ where its real value is modest, which only a tanh or a larger scale can make harmless, as in Mish."""
    if a.trouble or a.hi < math.inf or not 0 < a.lo < a.onset or math.log(a.onset) < _FLAT:
        return None
    return Interval(logarithm(Interval(a.lo, a.lo)).lo, math.inf, onset=math.log(a.onset))


def hull(parts: Iterable[Interval]) -> Interval:
    lo, hi, trouble, onset = Interval(math.inf, -math.inf)
    for part in parts:
        lo, hi, trouble, onset = min(lo, part.lo), max(hi, part.hi), trouble or part.trouble, min(onset, part.onset)
    return Interval(lo, hi, trouble, onset) if lo <= hi else Interval(0, 0)


def compared(relation: TermOp, a: Interval, b: Interval) -> bool | None:
    """The outcome of a comparison, if it is the same throughout."""
    if a.trouble or b.trouble:
        return None
    if a.hi < b.lo or b.hi < a.lo:
        return relation is not TermOp.EQ and a.hi < b.lo
    if a.lo == a.hi == b.lo == b.hi or (relation is TermOp.LE and a.hi <= b.lo):
        return relation is not TermOp.LT
    return False if relation is TermOp.LT and b.hi <= a.lo else None


def negate(a: Interval) -> Interval:
    return Interval(-a.hi, -a.lo, a.trouble)


def absolute(a: Interval) -> Interval:
    return Interval(a.least_magnitude, a.magnitude, a.trouble)


def add(a: Interval, b: Interval) -> Interval:
    for x, y in ((a, b), (b, a)):
        if y.magnitude == 0:
            return x
        if (x.hi == math.inf and y.lo < -(2.0**100)) or (x.lo == -math.inf and y.hi > 2.0**100):
            return troubled(f"{OVERFLOW}, and then be added to its opposite")
    return rounded(a.lo + b.lo, a.hi + b.hi)


def multiply(a: Interval, b: Interval) -> Interval:
    for x, y in ((a, b), (b, a)):
        if not x.is_finite and y.least_magnitude < 1 / _MODEST:
            return troubled(f"{OVERFLOW}, and then be multiplied by a small one")
    return _corners([x * y for x in a[:2] for y in b[:2]])


def divide(a: Interval, b: Interval) -> Interval:
    if b.least_magnitude == 0:
        return troubled("a divisor may be zero")
    if b.magnitude > LARGEST_DIVISOR and not a.is_finite:
        return troubled(f"{OVERFLOW} on both sides of a division")
    if not a.is_finite and b.magnitude > _MODEST:
        return troubled(f"{OVERFLOW}, and then be divided by a large one")
    return _corners([x / y for x in a[:2] for y in b[:2]] + [0.0] * (b.magnitude > LARGEST_DIVISOR))


def _corners(values: list[float]) -> Interval:
    return rounded(min(values), max(values))


@memoised
def factors(term: Term) -> Counter[Term]:
    return factors(term.left) + factors(term.right) if term.op is TermOp.MUL else Counter([term])


def is_a_dot(total: Term) -> bool:
    """Whether a formula's sum is one, or the innermost of a convolution. A sum of squares is neither."""
    return total.op is TermOp.SUM and sum(factor.uses(TermOp.READ) for factor in factors(unmasked(total.body))) > 1


def unmasked(term: Term) -> Term:
    """Without the masks that make it 0."""
    while term.is_masked and ZERO in term.arms:
        term = term.then if term.otherwise is ZERO else term.otherwise
    return term


def product(powers: Iterable[tuple[Interval, int]]) -> Interval:
    """Knows that even powers are not negative."""
    result = Interval(1, 1)
    for base, count in powers:
        if count > _HIGHEST_POWER:
            return troubled(OVERFLOW)
        for factor in [absolute(base)] * (count - count % 2) + [base] * (count % 2):
            result = apply(TermOp.MUL, result, factor)
    return result


def _exp(x: float) -> float:
    return math.exp(min(max(x, -700), 700))


def _saturating(function: Callable[[float], float]) -> Callable[[Interval], Interval]:
    return lambda a: rounded(function(a.lo), function(a.hi))


def exponential(a: Interval) -> Interval:
    slack = 2.0**-14  # the GPU multiplies by log₂e first, in fp32
    return rounded(_exp(a.lo - slack), _exp(a.hi + slack))


def square_root(a: Interval) -> Interval:
    if a.lo < 0 or a.hi == math.inf:
        return troubled("a square root's operand may be negative or overflow")
    return rounded(math.sqrt(a.lo), math.sqrt(a.hi))


def logarithm(a: Interval) -> Interval:
    if a.lo <= 0 or a.hi == math.inf:
        return troubled("a logarithm's operand may be zero, negative or overflow")
    return rounded(math.log(a.lo) - LOG_ABSOLUTE * UNIT, math.log(a.hi) + LOG_ABSOLUTE * UNIT)


OPERATIONS: dict[TermOp, Callable[..., Interval]] = {
    TermOp.ADD: add,
    TermOp.SUB: lambda a, b: add(a, negate(b)),
    TermOp.MUL: multiply,
    TermOp.DIV: divide,
    TermOp.NEG: negate,
    TermOp.ABS: absolute,
    TermOp.MIN: lambda a, b: Interval(min(a.lo, b.lo), min(a.hi, b.hi)),
    TermOp.MAX: lambda a, b: Interval(max(a.lo, b.lo), max(a.hi, b.hi)),
    TermOp.EXP: exponential,
    TermOp.LOG: logarithm,
    TermOp.SQRT: square_root,
    TermOp.TANH: _saturating(math.tanh),
    TermOp.ERF: _saturating(math.erf),
    TermOp.SIGMOID: _saturating(lambda x: 1 / (1 + _exp(-x))),
}


def apply(op: TermOp, *operands: Interval) -> Interval:
    trouble = next((operand.trouble for operand in operands if operand.trouble), None)
    return troubled(trouble) if trouble else OPERATIONS[op](*operands)


class IntervalInterpreter(TermInterpreter):
    """What the ranges of a kernel's values and the magnitude of a formula have in common."""

    covers = SPEC_OPS - DISCRETE

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        self._inputs = inputs

    def on_pi(self, term: Term, *context: Any) -> Interval:
        return rounded(math.pi, math.pi)

    def on_read(self, term: Term, *context: Any) -> Interval:
        tensor = self._inputs[term.name]
        return Interval(min([tensor.lo, *tensor.also]), max([tensor.hi, *tensor.also]))

    def on_other(self, term: Term, *context: Any) -> Interval:
        return troubled("a value is not known to be a number")
