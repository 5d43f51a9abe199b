"""Choices between two polynomials of one value that meet at the threshold, as in Huber's loss.

It cannot matter which side the threshold itself takes, and matters only by a few roundings if the value is rounded.
"""

from __future__ import annotations

import operator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import ROUNDINGS, UNIT
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, memoised
from tfe_trl.verifier.intervals import is_exact

_ARITHMETIC = {
    TermOp.ADD: operator.add,
    TermOp.SUB: operator.sub,
    TermOp.MUL: operator.mul,
    TermOp.DIV: operator.truediv,
}
_MODEST = 2**40  # no step at the threshold comes near an overflow or an underflow


class Knee(NamedTuple):
    strict: Term  # the choice over the reals, with the threshold itself on its upper side
    gap: float  # relative, between what either arm computes near the threshold and the choice's real value


class _Near(NamedTuple):
    value: Fraction
    error: float  # absolute, in roundings


class _NoKnee(Exception):
    pass


@memoised
def knee_of(choice: Term) -> Knee | None:
    test = comparison_of(choice.condition)
    if choice.sort is not Sort.REAL or not test.compares_reals or test.op is TermOp.EQ:
        return None
    order = 1 if TermOp.READ in test.left.ops else -1
    (compared, threshold), arms = test.args[::order], choice.arms[::order]
    subject = compared.operand if compared.op is TermOp.ABS else compared
    if not (subject.op in (TermOp.ADD, TermOp.SUB) and all(map(is_exact, subject.args))):
        return None  # a comparison errs only as far as its operand does, and this has one rounding
    try:
        limit, gap = _near(threshold, None, None), 0.0
        for side in (1,) if compared is subject else (1, -1):
            point = _Near(side * limit.value, limit.error + 2 * abs(float(limit.value)))
            below, above = (_near(arm, subject, point) for arm in arms)
            if below.value != above.value or not below.value or not limit.value:
                return None
            gap = max(gap, (below.error + above.error) * UNIT / abs(float(below.value)))
    except _NoKnee:
        return None
    return Knee(t.ite(t.lt(compared, threshold), *arms), gap)


def _near(term: Term, subject: Term | None, point: _Near | None) -> _Near:
    """Its value where `subject` is at the point, and how far it may be computed from that."""

    @cache
    def visit(node: Term) -> _Near:
        if point and node is subject:
            return point
        if node.op is TermOp.REAL:
            found = _Near(node.data, 0)
        elif node.op is TermOp.LITERAL:
            meant = visit(node.operand).value
            found = _Near(meant, float(abs(Fraction(node.data) - meant)) / UNIT)
        elif node.op in (TermOp.NEG, TermOp.ABS):
            operand = visit(node.operand)
            found = operand._replace(value=-operand.value if node.op is TermOp.NEG else abs(operand.value))
        elif node.op in _ARITHMETIC:
            found = _step(node.op, visit(node.left), visit(node.right))
        else:
            raise _NoKnee
        # An error that is small beside every step leaves its square negligible.
        if (found.value or found.error) and not max(1 / _MODEST, found.error * UNIT * 2**12) <= abs(
            found.value
        ) <= _MODEST:
            raise _NoKnee
        return found

    return visit(term)


def _step(op: TermOp, a: _Near, b: _Near) -> _Near:
    if op is TermOp.DIV and not b.value:
        raise _NoKnee
    value, x, y = _ARITHMETIC[op](a.value, b.value), abs(float(a.value)), abs(float(b.value))
    if op in (TermOp.MUL, TermOp.DIV):
        carried = (a.error * y + b.error * x) / (y * y if op is TermOp.DIV else 1)
    else:
        carried = a.error + b.error
    return _Near(value, carried + ROUNDINGS[op] * abs(float(value)))
