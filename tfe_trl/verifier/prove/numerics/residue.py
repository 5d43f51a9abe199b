"""How far rounding can move an exponent such as x − max(x) where it is near 0, and so how large exp can come out.

The same sum on both sides gives the same float, and a maximum is one of its members. So what is left is the roundings
after those sums, any of which a fused multiply-add may leave out on one side.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import FLUSHED, LOG_ABSOLUTE, ROUNDINGS, UNIT
from tfe_trl.terms.term import BINDERS, Term, TermOp, memoised
from tfe_trl.verifier.intervals import FORMATS, is_exact
from tfe_trl.verifier.prove.constants import is_a_power_of_two, is_plain_constant, value_of
from tfe_trl.verifier.prove.made import is_peak, length_of, roundings_in_a_total, roundings_of_sum
from tfe_trl.verifier.prove.numerics.ingredients import CHOICES, agrees_with_its_maxima, ingredients, is_score
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.signs import Bounds

_MODEST = 2.0**10
_OF_A_SUM = 2.0**-6  # its relative error


class _Drift(NamedTuple):
    """|computed − meant| ≤ relative · |value| + absolute"""

    relative: float = 0.0
    absolute: float = 0.0


def residue(exponent: Term, scope: Scope, bounds: Bounds, *, alone: bool = True) -> float:
    """Unless `alone`, another may have other constants."""
    while exponent.op is TermOp.ROUND:  # which keeps the sign
        exponent = exponent.operand
    return _Drifts(bounds, agrees_with_its_maxima(exponent), alone).of(exponent, scope).absolute


def residue_within(term: Term, scope: Scope, bounds: Bounds) -> float:
    """Of the exponents in it. Those of factors add up, and the worst term of a sum counts."""

    @cache
    def within(step: Term, scope: Scope) -> float:
        if TermOp.EXP not in step.ops or (step.op is TermOp.MUL and t.ZERO in step.args):
            return 0
        if step.op is TermOp.EXP:
            return residue(step.operand, scope, bounds)
        parts = [within(*operand) for operand in _operands(step, scope)]
        return sum(parts) if step.op in (TermOp.MUL, TermOp.DIV) else max(parts, default=0)

    return within(term, scope)


class _Drifts:
    def __init__(self, bounds: Bounds, agrees: bool, alone: bool) -> None:
        self._bounds, self._agrees, self._trusts_scales = bounds, agrees, agrees and alone
        self._done: dict[tuple[Term, Scope], _Drift] = {}

    def of(self, term: Term, scope: Scope) -> _Drift:
        if (term, scope) not in self._done:
            self._done[term, scope] = self._drift(term, scope)
        return self._done[term, scope]

    def _size(self, term: Term, scope: Scope) -> float:
        interval = self._bounds.anywhere(term)
        interval = interval if interval.is_finite and term.op not in CHOICES else self._bounds.within(term, scope)
        return math.inf if interval.trouble else interval.magnitude

    def _inexact_size(self, term: Term, scope: Scope) -> float:
        """A finite fill may be huge, but it is no rounding's result."""
        if is_exact(term):
            return 0
        arms = [self._inexact_size(*arm) for arm in _operands(term, scope)] if term.op in CHOICES else [math.inf]
        return min(max(arms), self._size(term, scope))

    def _drift(self, term: Term, scope: Scope) -> _Drift:
        if is_exact(term) or term.op in (TermOp.TO_REAL, TermOp.VAR) or (self._agrees and is_score(term)):
            return _Drift()
        if is_plain_constant(term):
            return _Drift(_gap_of(term), FLUSHED)
        if term.op is TermOp.LOG and _adds_exponentials(term.operand):
            return _Drift(ROUNDINGS[term.op] * UNIT, _OF_A_SUM + residue_within(term.operand, scope, self._bounds))
        if term.op is TermOp.SUB and self._agrees and all(map(_is_a_maximum_of_products, term.args)):
            return _Drift(UNIT)  # members that are equal are one float, since nothing in them can be fused
        operands = _operands(term, scope)
        drifts, own = [self.of(*operand) for operand in operands], ROUNDINGS.get(term.op, 0) * UNIT
        match term.op:
            case TermOp.ADD | TermOp.SUB:  # either operand is at most the other and the result together
                sizes = [self._size(*operand) for operand in operands[::-1]]
                lost_by_each = [
                    d.absolute + (d.relative and d.relative * min(self._inexact_size(*operand), other))
                    for d, operand, other in zip(drifts, operands, sizes, strict=True)
                ]
                more = 0 if all(is_score(arg) or _is_a_mask(arg) for arg in term.args) else roundings_in_a_total(term)
                lost_by_each.append(more and more * UNIT * sum(sizes))
                return _Drift(own + sum(d.relative for d in drifts), sum(lost_by_each) + FLUSHED)
            case TermOp.MUL | TermOp.DIV if term.op is TermOp.MUL or not term.right.free:
                return self._of_product(term, scope, drifts)
            case TermOp.SUM:
                each = drifts[0].absolute + (drifts[0].relative + roundings_of_sum(term) * UNIT) * self._size(
                    *operands[0]
                )
                return _Drift(0, length_of(term) * each)
            case TermOp.ROUND | TermOp.MODELLED if drifts[0] == _Drift() or _rounds_one_product(term):
                return _Drift()  # the algebra takes it as it is, so it counts only if its operand may differ
            case TermOp.ROUND | TermOp.MODELLED:
                kind = FORMATS[term.data]
                relative = drifts[0].relative + 2.0 ** (1 - kind.significand_bits)
                return _Drift(relative, 2 * drifts[0].absolute + kind.least_normal)
            case TermOp.TANH | TermOp.ERF:
                return _Drift(own + drifts[0].relative, min(2, 2 * drifts[0].absolute + FLUSHED))
            case TermOp.LOG:
                least = self._bounds.within(term.operand, scope).lo
                is_small = least > 0 and (moved := drifts[0].relative + drifts[0].absolute / least) < 0.5
                return _Drift(own, 2 * moved + LOG_ABSOLUTE * UNIT if is_small else math.inf)
            case _ if term.op in (*CHOICES, TermOp.NEG, TermOp.ABS):
                return _Drift(*map(max, zip(_Drift(), *drifts, strict=True)))
        return _Drift(0, 2 * self._size(term, scope))

    def _of_product(self, term: Term, scope: Scope, drifts: list[_Drift]) -> _Drift:
        """A constant that scales a maximum as it does its members has the same error in both."""
        gains = [self._size(arg, scope) for arg in term.args[::-1]]
        if term.op is TermOp.DIV:
            least = self._bounds.anywhere(term.right).least_magnitude
            gains = [1 / least, gains[1] / least / least] if least else [math.inf] * 2
        absolute = sum(d.absolute and d.absolute * gain for d, gain in zip(drifts, gains, strict=True)) + FLUSHED
        is_trusted = self._trusts_scales and any(map(ingredients, term.args))
        counted = [d for d, arg in zip(drifts, term.args, strict=True) if not (is_trusted and is_plain_constant(arg))]
        own = 0 if _shifts_exactly(term) else ROUNDINGS[term.op] * UNIT
        return _Drift(own + sum(d.relative for d in counted), absolute)


@memoised
def _adds_exponentials(term: Term) -> bool:
    """And does nothing else that could lose much."""
    if term.op is TermOp.MUL and t.ZERO in term.args:
        return True
    if term.op in (TermOp.ADD, TermOp.MUL, TermOp.SUM, TermOp.ITE) or (term.op is TermOp.ROUND and term.data == "bf16"):
        return all(map(_adds_exponentials, term.real_args))
    return term.op is TermOp.EXP or term in (t.ZERO, t.ONE)


def _operands(term: Term, scope: Scope) -> list[tuple[Term, Scope]]:
    if term.op in BINDERS:
        inner, body = scope.open(term)
        return [(body, inner)]
    if term.is_masked:
        return [(term.then, scope.assume(term.condition)), (term.otherwise, scope.assume(t.not_(term.condition)))]
    return [(arg, scope) for arg in (term.args[:1] if term.op is TermOp.APPROXIMATION else term.real_args)]


@memoised
def _is_a_maximum_of_products(term: Term, scalings: int | None = None) -> bool:
    """Of scores and a few modest constants, whose underflow stays negligible. `scalings` counts those in a member."""
    if is_exact(term) or (scalings is not None and is_score(term)):
        return True
    if is_peak(term) or term.is_masked:
        inside = (scalings or 0) if is_peak(term) else scalings
        return all(_is_a_maximum_of_products(arg, inside) for arg in term.real_args)
    varying = [arg for arg in term.real_args if not is_plain_constant(arg) or not abs(value_of(arg)) <= _MODEST]
    is_scaled = term.op in (TermOp.MUL, TermOp.TANH) and len(varying) == 1
    return is_scaled and scalings is not None and scalings < 4 and _is_a_maximum_of_products(varying[0], scalings + 1)


def _is_a_mask(term: Term) -> bool:
    """0, or a fill whose own rounding is already more than an exponent may be off by."""
    if term.is_masked:
        return all(map(_is_a_mask, term.arms))
    return term in (t.ZERO, t.MINUS_INFINITY) or (is_plain_constant(term) and value_of(term) <= -(2.0**29))


def _shifts_exactly(term: Term) -> bool:
    return term.op is TermOp.MUL and any(map(is_a_power_of_two, term.args))


def _rounds_one_product(rounding: Term) -> bool:
    """And surely does, which it need not in fp64, or where the product is marked as one that may be fused."""
    product = rounding.operand
    is_sure = product.op is TermOp.MUL and rounding.data != "f64" and not (product.data and product.data.site)
    return is_sure and all(is_exact(factor) or TermOp.READ not in factor.ops for factor in product.args)


@memoised
def _gap_of(constant: Term) -> float:
    if constant.op is TermOp.LITERAL:
        return float(abs(constant.data / value_of(constant.operand) - 1))
    return ROUNDINGS.get(constant.op, 0) * UNIT + sum(map(_gap_of, constant.args))
