"""Cases on the sign of a real polynomial, for `where`, `abs`, `min` and `max`.

A sign is recorded among a scope's facts as comparisons of a canonical key with zero, which the solver treats as
opaque. So `x ≥ 0`, `−x < 0` and `|c · x · (1 + x²)|` all ask the same question.
"""

from __future__ import annotations

from fractions import Fraction
from typing import Protocol

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.intervals import Interval
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.scope import Scope, truth
from tfe_trl.verifier.prove.solver import Solver
from tfe_trl.verifier.prove.values import algebra as poly
from tfe_trl.verifier.prove.values.algebra import UNIT, Algebra, Polynomial, atom, minus, scaled
from tfe_trl.verifier.prove.values.sums import Normalise

Trichotomy = tuple[Term, Term, Term]
"""Conditions for negative, zero and positive, of which exactly one holds."""

_KNOWN: dict[int, Trichotomy] = {
    -1: (t.TRUE, t.FALSE, t.FALSE),
    0: (t.FALSE, t.TRUE, t.FALSE),
    1: (t.FALSE, t.FALSE, t.TRUE),
}


class Bounds(Protocol):
    """What the normal form asks of the ranges, which in turn lean on it."""

    def anywhere(self, term: Term) -> Interval: ...
    def within(self, term: Term, scope: Scope) -> Interval: ...
    def is_positive(self, term: Term) -> bool: ...
    def is_natural(self, term: Term, scope: Scope) -> bool: ...
    def side_of_guard(self, choice: Term, scope: Scope) -> bool | None: ...


class Signs:
    def __init__(self, solver: Solver, algebra: Algebra, normalised: Normalise, bounds: Bounds) -> None:
        self._solver, self._algebra, self._normalised, self._bounds = solver, algebra, normalised, bounds
        self._roots: dict[Term, dict[Term, Fraction]] = {}  # for a read, its value under each equation that pins it

    def truth(self, condition: Term, scope: Scope) -> bool:
        return truth(self._solver, scope, self._canonical(condition, scope))

    def pinned(self, read: Term, scope: Scope) -> Fraction | None:
        roots = self._roots.get(read, {})
        return next((value for fact, value in roots.items() if self._solver.holds(scope.facts, fact)), None)

    def resolved(self, term: Term, scope: Scope) -> Term | None:
        """The operand that a `min`, `max` or `abs` comes to, if ranges or facts say which."""
        first, second = _operands(term)
        ranges = self._bounds
        a, b = (ranges.anywhere(x) if TermOp.MAXOF not in x.ops else ranges.within(x, scope) for x in (first, second))
        if not (a.trouble or b.trouble) and (a.hi <= b.lo or b.hi <= a.lo):
            chosen = first if (b.hi <= a.lo) == (term.op is not TermOp.MIN) else second
            return None if is_peak(term) and not is_peak(chosen) else chosen
        if is_peak(term):
            return None
        other = second if first is t.ZERO else first  # as in max(loss, 0)
        if term.op is TermOp.MAX and t.ZERO in term.args and term.uses(TermOp.SUM) and ranges.is_natural(other, scope):
            return other
        if TermOp.REAL not in scope.facts.ops or not goes_by_sign(term):
            return None
        negative, _, positive = self.trichotomy(term, scope)
        for excluded, larger, smaller in ((negative, first, second), (positive, second, first)):
            if not self._solver.possible(scope.facts, excluded):
                return smaller if term.op is TermOp.MIN else larger
        return None

    def trichotomy(self, term: Term, scope: Scope) -> Trichotomy:
        """Of the first operand of a comparison, `min`, `max` or `abs`, less the second."""
        first, second = (self._normalised(x, scope) for x in _operands(term))
        return self._sign(minus(first, second))

    def _canonical(self, condition: Term, scope: Scope) -> Term:
        if condition.op in (TermOp.AND, TermOp.OR, TermOp.NOT) and condition.has_reals:
            return t.rebuild(condition, [self._canonical(arg, scope) for arg in condition.args])
        if condition.compares_reals:
            negative, zero, positive = self.trichotomy(condition, scope)
            return {TermOp.LT: negative, TermOp.EQ: zero, TermOp.LE: t.not_(positive)}[condition.op]
        return condition

    def _sign(self, p: Polynomial) -> Trichotomy:
        if not p:
            return _KNOWN[0]
        _, common, rest = self._algebra.factorised(p, positive_only=False)
        uncertain = [(base, e) for base, e in common.items() if not self._algebra.is_positive(base)]
        sign = self._algebra.evident_sign(rest)
        if sign and not uncertain:
            return _KNOWN[sign]
        if sign and len(uncertain) == 1 and uncertain[0][1] % 2 == 1:
            p = scaled(atom(uncertain[0][0]), sign)
        lead = poly.leading_coefficient(p)
        p = scaled(p, 1 / lead)
        # Marked with a product by one, so that no comparison that the kernel wrote is mistaken for the key's.
        key = t.mul(poly.to_term(p), 1)
        zero, below = t.eq(key, t.ZERO), t.lt(key, t.ZERO)
        for read in poly.atoms(p):
            (monomial,) = atom(read)
            if read.op is TermOp.READ and p.keys() <= {UNIT, monomial}:
                self._roots.setdefault(read, {})[zero] = -p.get(UNIT, 0) / p[monomial]
        negative, positive = t.and_(below, t.not_(zero)), t.and_(t.not_(below), t.not_(zero))
        return (negative, zero, positive) if lead > 0 else (positive, zero, negative)


def goes_by_sign(term: Term) -> bool:
    """Whether cases on a sign may settle this `min`, `max` or `abs`. A running maximum has too many."""
    return TermOp.MAXOF not in term.ops or (not is_peak(term) and (term.op is TermOp.ABS or t.ZERO in term.args))


def _operands(term: Term) -> tuple[Term, Term]:
    return (term.operand, t.neg(term.operand)) if term.op is TermOp.ABS else (term.left, term.right)
