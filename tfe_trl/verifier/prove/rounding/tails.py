"""How far a function of one value, with clamps or thresholds in it, is from the same function without them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import mpmath
from mpmath import iv

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, memoised
from tfe_trl.terms.term_ops import CONNECTIVES, EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.algebra import to_term
from tfe_trl.verifier.prove.values.normal import Normaliser

SUBJECT = t.var("subject", Sort.REAL)
_STRETCHES = (1.05, 1.25, 1.5, 2, 4, 16, 2**8, 2**16, 2**32, 2**64, math.inf)


def threshold_of(term: Term) -> float | None:
    if term.op is TermOp.NEG:
        return (inner := threshold_of(term.operand)) and -inner
    return float(term.data) if term.op in (TermOp.REAL, TermOp.LITERAL) else None


def subject_of(operand: Term) -> Term:
    """What is left without signs and clamps."""
    if operand.op in (TermOp.NEG, TermOp.ABS):
        return subject_of(operand.operand)
    varying = [arg for arg in operand.args if threshold_of(arg) is None]
    return subject_of(varying[0]) if operand.op in EXTREMA and len(varying) == 1 else operand


@memoised
def guards(term: Term) -> frozenset[tuple[Term, float]]:
    """Each subject with a number that it is compared with."""
    if not term.has_reals or term.op in (TermOp.SUM, TermOp.MAXOF, TermOp.APPROXIMATION, TermOp.READ):
        return frozenset()
    found = frozenset().union(*map(guards, term.args))
    if term.compares_reals or term.op in EXTREMA:
        pairs = ((subject_of(a), threshold_of(b)) for a, b in (term.args, term.args[::-1]) if threshold_of(a) is None)
        found |= {(subject, abs(number)) for subject, number in pairs if number}
    return found


def smooth_at(term: Term, subject: Term, point: float, ties: Collection[Term] = ()) -> Term:
    """`term` over `SUBJECT`, with each choice made as it is at that point. Unsupported if anything else varies.

    Of the comparisons that are on the very edge there, those in `ties` hold.
    """

    def value(node: Term) -> float:
        if node is subject:
            return point
        if (number := threshold_of(node)) is not None:
            if number and (subject, abs(number)) not in guards(term):
                raise Unsupported("a threshold that ends no piece, so that no point would see its other side")
            return number
        if node.op not in _PIECEWISE_LINEAR or subject_of(node) is not subject:
            raise Unsupported("a choice that does not go by the subject alone")
        return _PIECEWISE_LINEAR[node.op](*map(value, node.args))

    def holds(condition: Term) -> bool:
        condition = comparison_of(condition)
        if condition.op in CONNECTIVES:
            return (all if condition.op is TermOp.AND else any)([holds(part) for part in condition.args])
        if condition.op is TermOp.NOT:
            return not holds(condition.operand)
        is_an_order = condition.compares_reals and condition.op is not TermOp.EQ
        if not is_an_order or set(map(threshold_of, condition.args)) == {None}:
            raise Unsupported("a choice that is no threshold")
        left, right = map(value, condition.args)
        return left < right if left != right else condition in ties

    @cache
    def smooth(node: Term) -> Term:
        if node is subject:
            return SUBJECT
        if node.op is TermOp.ITE:
            return smooth(node.then if holds(node.condition) else node.otherwise)
        if node.op in EXTREMA:
            return smooth(next(arg for arg in node.args if value(arg) == value(node)))
        if node.op is TermOp.ABS:
            return smooth(node.operand if value(node.operand) > 0 else t.neg(node.operand))
        if node.op is TermOp.APPROXIMATION:  # whose own gap is charged where it is
            if node.right is not t.ZERO and not _is_computed_from(node.indices[0], subject):
                raise Unsupported("a subject that is only stood for, so that nothing is charged for its error")
            return smooth(node.right)
        if node.op in (TermOp.ROUND, TermOp.LITERAL):
            return smooth(node.operand)
        if node.op not in _FUNCTIONS and node.op not in (TermOp.REAL, TermOp.PI):
            raise Unsupported("a function of more than the subject")
        return t.rebuild(node, [smooth(arg) for arg in node.args]) if node.args else node

    return smooth(term)


@memoised
def _is_computed_from(term: Term, subject: Term) -> bool:
    operands = term.args[:1] if term.op is TermOp.APPROXIMATION else term.real_args
    return term is subject or any(_is_computed_from(operand, subject) for operand in operands)


@memoised
def comparisons(term: Term) -> frozenset[Term]:
    if not term.has_reals or term.op in (TermOp.SUM, TermOp.MAXOF, TermOp.READ):
        return frozenset()
    return frozenset([term] if term.compares_reals else []).union(*map(comparisons, term.args))


def is_a_multiple(normal: Normaliser, term: Term) -> bool:
    """Of the subject."""
    return all((SUBJECT, 1) in monomial for monomial in normal.of(term, Scope(t.TRUE)))


def largest_on(normal: Normaliser, term: Term, near: float, far: float) -> float:
    """A bound on |term| while `SUBJECT` runs from `near` away from 0 to `far`."""
    # The algebra takes the lowest power of an exponential out of each sum, so toward −∞ what is left is 1 + a little.
    falling = t.var("tail", Sort.REAL, -abs(far), -abs(near))
    p = normal.of(substitute(term, {SUBJECT: t.neg(falling) if far > 0 else falling}), Scope(t.TRUE))
    if not normal.algebra.numerator(p):
        return 0
    if far and not near:
        return math.inf
    ends = [abs(near), *dict.fromkeys(min(abs(near) * stretch, abs(far)) if near else 0 for stretch in _STRETCHES)]
    try:
        return max(float(abs(_enclosed(to_term(p), iv.mpf([-b, -a]))).b) for a, b in itertools.pairwise(ends))
    except (ArithmeticError, KeyError, ValueError):
        return math.inf


def _enclosed(term: Term, tail: Any) -> Any:
    @cache
    def enclosed(node: Term) -> Any:
        if node.op is TermOp.VAR:
            return tail
        if node.op is TermOp.REAL:
            return iv.mpf(node.data.numerator) / node.data.denominator
        if node.op is not TermOp.POWER:
            return iv.pi if node.op is TermOp.PI else _FUNCTIONS[node.op](*map(enclosed, node.args))
        if node.data.denominator == 1 and node.operand.op is not TermOp.EXP:
            return enclosed(node.operand) ** int(node.data)
        logarithm = enclosed(node.operand.operand) if node.operand.op is TermOp.EXP else iv.log(enclosed(node.operand))
        return _exp(logarithm * node.data.numerator / node.data.denominator)

    return enclosed(term)


def _exp(x: Any) -> Any:
    """Without the cost of huge exponents."""
    if x.b > 2000:
        raise OverflowError
    return iv.exp(x) if x.a > -2000 else iv.mpf([0, iv.exp(max(x.b, -2000)).b])


def _erf(x: Any) -> Any:
    return iv.mpf([mpmath.erf(float(x.a)), mpmath.erf(float(x.b))]) + iv.mpf([-(2.0**-50), 2.0**-50])


_PIECEWISE_LINEAR: dict[TermOp, Callable[..., float]] = {
    TermOp.NEG: lambda a: -a, TermOp.ABS: abs, TermOp.MIN: min, TermOp.MAX: max,
}  # fmt: skip
_FUNCTIONS: dict[TermOp, Callable[..., Any]] = {
    TermOp.ADD: lambda a, b: a + b, TermOp.SUB: lambda a, b: a - b, TermOp.MUL: lambda a, b: a * b,
    TermOp.DIV: lambda a, b: a / b, TermOp.NEG: lambda a: -a, TermOp.EXP: _exp, TermOp.LOG: iv.log,
    TermOp.SQRT: iv.sqrt, TermOp.ERF: _erf, TermOp.TANH: lambda a: 1 - 2 / (1 + _exp(2 * a)),
}  # fmt: skip
