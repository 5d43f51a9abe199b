"""How far rounding can move an exponent such as x − max(x) where it is near 0, and so how large exp can come out.

The same sum on both sides gives the same float, and a maximum is one of its members. So what is left is the roundings
after those sums, any of which a fused multiply-add may leave out on one side.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import LOG_ABSOLUTE, ROUNDINGS
from tfe_trl.terms.term import BINDERS, Term, TermOp, memoised
from tfe_trl.verifier.intervals import FORMATS, is_exact
from tfe_trl.verifier.prove.constants import is_a_power_of_two, is_plain_constant, value_of
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.forms import agrees_with_its_maxima, is_score
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.signs import Bounds

_UNIT = 2.0**-24
_CHOICES = (TermOp.ITE, TermOp.MAX, TermOp.MIN, TermOp.MAXOF)


class _Drift(NamedTuple):
    """|computed − meant| ≤ relative · |value| + absolute"""

    relative: float = 0.0
    absolute: float = 0.0


def residue(exponent: Term, scope: Scope, bounds: Bounds, trusts_constants: bool = True) -> float:
    """Of a logarithm, it is the most that any exponent inside has."""
    agrees = agrees_with_its_maxima(exponent)

    def size(term: Term, scope: Scope) -> float:
        interval = bounds.anywhere(term)
        interval = interval if interval.is_finite and term.op not in _CHOICES else bounds.within(term, scope)
        return math.inf if interval.trouble else interval.magnitude

    def inexact_size(term: Term, scope: Scope) -> float:
        """A finite fill may be huge, but it is no rounding's result."""
        if is_exact(term):
            return 0
        arms = [inexact_size(*arm) for arm in _operands(term, scope)] if term.op in _CHOICES else [math.inf]
        return min(max(arms), size(term, scope))

    def in_all(term: Term, scope: Scope) -> float:
        relative, absolute = drift(term, scope)
        return absolute + (relative and relative * inexact_size(term, scope))

    @cache
    def drift(term: Term, scope: Scope) -> _Drift:
        if is_exact(term) or term.op in (TermOp.TO_REAL, TermOp.VAR) or (agrees and is_score(term)):
            return _Drift()
        if is_plain_constant(term):
            return _Drift(0 if agrees and trusts_constants else _gap_of(term))
        if term.op is TermOp.LOGSUM:
            return _Drift(4 * term.data * _UNIT, term.data * 2.0**-18 + drift(term.operand, scope).absolute)
        if term.op is TermOp.LOG and TermOp.EXP in term.ops:  # the rounding bound limits the operand's relative error
            return _Drift(ROUNDINGS[term.op] * _UNIT, 2.0**-6 + within_exponents(term.operand, scope))
        if term.op is TermOp.SUB and (earlier := _maxima(term.left)) and earlier <= (_maxima(term.right) or set()):
            return _Drift(_UNIT)  # a running maximum against itself
        operands = _operands(term, scope)
        drifts, own = [drift(*operand) for operand in operands], ROUNDINGS.get(term.op, 0) * _UNIT
        match term.op:
            case TermOp.ADD | TermOp.SUB:  # either operand is at most the other and the result together
                sizes = [size(*operand) for operand in operands[::-1]]
                lost = [
                    d.absolute + (d.relative and d.relative * min(inexact_size(*operand), other))
                    for d, operand, other in zip(drifts, operands, sizes, strict=True)
                ]
                return _Drift(own + sum(d.relative for d in drifts), sum(lost))
            case TermOp.MUL | TermOp.DIV if term.op is TermOp.MUL or not term.right.free:
                gains = [size(*operand) for operand in operands[::-1]]
                if term.op is TermOp.DIV:
                    least = bounds.anywhere(term.right).least_magnitude
                    gains = [1 / least, gains[1] / least**2] if least else [math.inf] * 2
                absolute = sum(d.absolute and d.absolute * gain for d, gain in zip(drifts, gains, strict=True))
                return _Drift(sum(d.relative for d in drifts) + own * (not _shifts_exactly(term)), absolute)
            case TermOp.SUM:
                count = min(term.count.hi, term.variable.hi + 1)
                return _Drift(0, count * (in_all(*operands[0]) + count * _UNIT * size(*operands[0])))
            case (
                TermOp.ROUND | TermOp.MODELLED
            ):  # the algebra takes it as it is, so it counts only if its operand may differ
                is_settled = drifts[0] == _Drift() or _is_one_product(term.operand)
                unit = 2.0 ** (1 - FORMATS[term.data].significand_bits)
                return _Drift() if is_settled else drifts[0]._replace(relative=drifts[0].relative + unit)
            case TermOp.TANH | TermOp.ERF:
                return _Drift(own + drifts[0].relative, min(2, 2 * drifts[0].absolute))
            case TermOp.LOG:
                least = bounds.within(term.operand, scope).lo
                moved = drifts[0].relative + drifts[0].absolute / least if least > 0 else math.inf
                return _Drift(own, moved + LOG_ABSOLUTE * _UNIT)
            case _ if term.op in (*_CHOICES, TermOp.NEG, TermOp.ABS):
                return _Drift(*map(max, zip(_Drift(), *drifts, strict=True)))
        return _Drift(0, 2 * size(term, scope))

    @cache
    def within_exponents(term: Term, scope: Scope) -> float:
        """Factors add up, and the worst term of a sum counts."""
        if TermOp.EXP not in term.ops or (term.op is TermOp.MUL and t.ZERO in term.args):
            return 0
        if term.op is TermOp.EXP:
            return residue(term.operand, scope, bounds)
        parts = [within_exponents(*operand) for operand in _operands(term, scope)]
        return sum(parts) if term.op in (TermOp.MUL, TermOp.DIV) else max(parts, default=0)

    while exponent.op is TermOp.ROUND:  # which keeps the sign
        exponent = exponent.operand
    return drift(exponent, scope).absolute


def _operands(term: Term, scope: Scope) -> list[tuple[Term, Scope]]:
    if term.op in BINDERS:
        inner, body = scope.open(term)
        return [(body, inner)]
    if term.is_masked:
        return [(term.then, scope.assume(term.condition)), (term.otherwise, scope.assume(t.not_(term.condition)))]
    return [(arg, scope) for arg in (term.args[:1] if term.op is TermOp.APPROXIMATION else term.real_args)]


@memoised
def _maxima(term: Term) -> frozenset[object] | None:
    """The ops that took them, if it is nothing but maxima and constants."""
    if is_peak(term) and term.data:
        found = [_maxima(arg) for arg in term.args] if term.op is TermOp.MAX else []
        return frozenset([term.data]).union(*filter(None, found))
    if term.op is not TermOp.ITE:
        return frozenset() if term.op is TermOp.REAL else None
    a, b = map(_maxima, term.arms)
    return None if a is None or b is None else a | b


def _shifts_exactly(term: Term) -> bool:
    return term.op is TermOp.MUL and any(map(is_a_power_of_two, term.args))


def _is_one_product(term: Term) -> bool:
    return term.op is TermOp.MUL and all(is_exact(factor) or TermOp.READ not in factor.ops for factor in term.args)


@memoised
def _gap_of(constant: Term) -> float:
    if constant.op is TermOp.LITERAL:
        return float(abs(constant.data / value_of(constant.operand) - 1))
    return ROUNDINGS.get(constant.op, 0) * _UNIT + sum(map(_gap_of, constant.args))
