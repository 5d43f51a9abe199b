"""How far rounding can move an exponent such as x − max(x) where it is near 0, and so how large exp can come out.

The same sum on both sides gives the same float, and a maximum is one of its members. So what is left is the roundings
after those sums, any of which a fused multiply-add may leave out on one side.
"""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import LOG_ABSOLUTE, ROUNDINGS
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, make, memoised, subterms
from tfe_trl.verifier.intervals import FORMATS, is_exact
from tfe_trl.verifier.prove.constants import LOG_2, value_of
from tfe_trl.verifier.prove.made import is_peak, is_shift
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.signs import Bounds

_UNIT = 2.0**-24
_MOST_FORMS = 8
_CHOICES = (TermOp.ITE, TermOp.MAX, TermOp.MIN, TermOp.MAXOF)


class _Drift(NamedTuple):
    """|computed − meant| ≤ relative · |value| + absolute"""

    relative: float = 0.0
    absolute: float = 0.0


def residue(exponent: Term, scope: Scope, bounds: Bounds) -> float:
    """Of a logarithm, it is the most that any exponent inside has."""
    sums_agree, constants_agree = _sums_agree(exponent), _constants_agree(exponent)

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
        if is_exact(term) or term.op in (TermOp.TO_REAL, TermOp.VAR) or (sums_agree and _is_score(term)):
            return _Drift()
        if _is_plain_constant(term):
            return _Drift(0 if constants_agree else _gap_of(term))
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
            case TermOp.ROUND:  # the algebra takes it as it is, so it counts only if its operand may differ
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
            return drift(term.operand, scope).absolute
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
    return term.op is TermOp.MUL and any(
        factor.op is TermOp.REAL and abs(math.frexp(factor.data)[0]) == 0.5 for factor in term.args
    )


def _is_one_product(term: Term) -> bool:
    return term.op is TermOp.MUL and all(is_exact(factor) or TermOp.READ not in factor.ops for factor in term.args)


def _is_score(term: Term) -> bool:
    return term.op is TermOp.SUM and not term.uses(TermOp.EXP, TermOp.MAXOF)


@memoised
def _is_plain_constant(term: Term) -> bool:
    """A product of literals, or the log 2 that stands in for exp2."""
    if term.op in (TermOp.MUL, TermOp.DIV, TermOp.NEG, TermOp.SQRT):
        return all(map(_is_plain_constant, term.args))
    return term.op in (TermOp.REAL, TermOp.LITERAL) or term is LOG_2


@memoised
def _gap_of(constant: Term) -> float:
    if constant.op is TermOp.LITERAL:
        return float(abs(constant.data / value_of(constant.operand) - 1))
    return ROUNDINGS.get(constant.op, 0) * _UNIT + sum(map(_gap_of, constant.args))


@memoised
def _rounded_constants(term: Term) -> frozenset[Term]:
    if _is_plain_constant(term):
        return frozenset([term] if term.op is not TermOp.REAL else [])
    return frozenset().union(*map(_rounded_constants, term.real_args if term.op is not TermOp.LOG else ()))


def _constants_agree(exponent: Term) -> bool:
    """Whether a maximum is scaled by the very floats that scale what it is taken from."""
    differences = (node for node in subterms(exponent) if node.op in (TermOp.ADD, TermOp.SUB))
    return all(
        _rounded_constants(node.left) == _rounded_constants(node.right)
        for node in differences
        if any(map(is_shift, node.args)) and all(TermOp.READ in side.ops for side in node.args)
    )


def _sums_agree(exponent: Term) -> bool:
    """Whether all that add up the same tensors do so by the same steps."""
    by_tensors: dict[frozenset[Term], set[Term]] = {}
    for total in filter(_is_score, subterms(exponent)):
        if (found := forms(total)) is None:
            return False
        for form in found:
            tensors = frozenset(node for node in subterms(form) if node.op is TermOp.VAR)
            by_tensors.setdefault(tensors, set()).add(form)
    return all(len(found) == 1 for tensors, found in by_tensors.items() if tensors)


@memoised
def forms(term: Term) -> frozenset[Term] | None:
    """The steps by which a value may have been computed, without indices and padding. None if there are many."""
    if term.op is TermOp.READ:
        return frozenset([t.var(term.name, Sort.REAL)])
    if TermOp.READ not in term.ops and term.op is not TermOp.ITE:
        return None if term.free else frozenset([term])
    operands = [forms(arg) for arg in term.real_args if arg is not t.ZERO or term.op is not TermOp.ITE]
    known = [each for each in operands if each is not None]
    if len(known) < len(operands):
        return None
    if term.op is TermOp.ITE:
        found = frozenset().union(*known)
    else:
        step = term.op, term.data, term.count.hi if term.op in BINDERS else None
        found = frozenset(make(TermOp.STEP, Sort.REAL, args, step) for args in itertools.product(*known))
    return found if len(found) <= _MOST_FORMS else None
