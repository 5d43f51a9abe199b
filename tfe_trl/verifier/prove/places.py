"""Integers that say where a tensor's elements are greatest, or least, such as an argmax.

Some place is the first to hold the peak. The elements before it are below the peak, and none after it is above. That
turns each comparison of unrounded floats into a weaker condition on integers, where the place is one more variable.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, unbound_subterms
from tfe_trl.terms.term_ops import COMPARISONS, CONNECTIVES, EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.goal import counter, same, within
from tfe_trl.verifier.prove.numerics.extended import is_unrounded
from tfe_trl.verifier.prove.workspace import Workspace

_PEAK = t.var("the peak", Sort.REAL)
_MOST_BITS = 8  # for one lane, since each multiplies the solver's cases


def is_the_formulas_place(workspace: Workspace, stored: Term, formula: Term, facts: Term) -> bool:
    """Whether the two are one integer, whichever place is the first to hold a peak that the formula takes."""
    peak = next((node for node in unbound_subterms(formula) if node.op is TermOp.MAXOF and _is_of_elements(node)), None)
    with suppress(Unsupported):
        if peak is not None and not workspace.flushes:
            return _Ranking(workspace, peak, facts).excludes(t.not_(t.eq(stored, _as_integer(formula))))
    return False


def _is_of_elements(peak: Term) -> bool:
    if peak.op is TermOp.MAXOF:
        return not peak.count.has_reals and _is_of_elements(peak.body)
    read = peak.operand if peak.op is TermOp.NEG else peak
    return read.reads_a_real and not any(i.has_reals for i in read.indices)


def _as_integer(whole: Term) -> Term:
    match whole.op:
        case TermOp.TO_REAL:
            return whole.operand
        case TermOp.REAL if whole.data.denominator == 1:
            return t.integer(int(whole.data))
        case TermOp.NEG:
            return t.neg(_as_integer(whole.operand))
        case TermOp.ADD | TermOp.SUB | TermOp.MUL:
            return t.CONSTRUCTORS[whole.op](*map(_as_integer, whole.args))
        case TermOp.ITE:
            return t.ite(whole.condition, *map(_as_integer, whole.arms))
        case TermOp.MAXOF:
            return t.neg(t.binder(TermOp.LEAST, whole.variable, whole.count, t.neg(_as_integer(whole.body))))
    raise Unsupported("a formula that is no place")


class _Ranking:
    """`_implied` gives a formula of integers that follows from a condition. Its names stand for their terms."""

    def __init__(self, workspace: Workspace, peak: Term, facts: Term) -> None:
        self._solver, self._goal = workspace.solver, workspace.goal
        self._names: dict[Term, Term] = {}  # an integer for each `least`, and a bit for each value that may be the peak
        self._opened: list[Term] = []
        self._done: dict[Term, Term] = {}
        places: list[Term] = []
        extents, element = [], peak
        while element.op is TermOp.MAXOF:
            if not element.count.free.isdisjoint(places) or not self._solver.holds(facts, t.lt(0, element.count)):
                raise Unsupported("a peak of no elements")
            extents.append(element.count)
            place, element = self._open(element)
            places.append(place)
        self._sign, read = (-1, element.operand) if element.op is TermOp.NEG else (1, element)
        first = [counter(f"first peak{axis}", extent) for axis, extent in enumerate(extents)]
        self._tensor, self._facts = read.name, t.and_(facts, within(first, extents))
        self._index = [t.var(f"ranked{axis}") for axis in range(len(read.indices))]
        here = t.and_(within(places, extents), same(read.indices, self._index))
        self._is_ranked = self._solver.eliminate(self._facts, places, here)
        self._is_earlier = self._solver.eliminate(self._facts, places, t.and_(here, _precedes(places, first)))
        self._is_first = substitute(same(read.indices, self._index), dict(zip(places, first, strict=True)))

    def excludes(self, condition: Term) -> bool:
        return not self._solver.possible(self._facts, self._implied(condition))

    def _implied(self, condition: Term) -> Term:
        if not _is_hidden(condition):
            return condition
        if condition not in self._done:
            self._done[condition] = self._solver.eliminate(self._facts, (), self._weakened(condition))
        return self._done[condition]

    def _weakened(self, condition: Term) -> Term:
        holds = condition.op is not TermOp.NOT
        test = comparison_of(condition if holds else condition.operand)
        if test.op in CONNECTIVES:
            parts = [self._implied(part if holds else t.not_(part)) for part in test.args]
            return t.and_(*parts) if (test.op is TermOp.AND) == holds else t.or_(*parts)
        if test.op not in COMPARISONS:
            return t.TRUE
        if not test.compares_reals:
            return self._of_integers(condition)
        a, b = test.args
        if not all(is_unrounded(side, self._goal) for side in (a, b)):
            return t.TRUE
        if self._sign_of(a, b) != self._sign:
            a, b = t.neg(b), t.neg(a)
        if test.op is TermOp.EQ:
            both_ways = self._ordered(a, b, not holds), self._ordered(b, a, not holds)
            return t.and_(*both_ways) if holds else t.or_(*both_ways)
        return self._ordered(a, b, test.op is TermOp.LT) if holds else self._ordered(b, a, test.op is TermOp.LE)

    def _of_integers(self, comparison: Term) -> Term:
        """By cases on a choice, or else on the value of an innermost `least`."""
        nodes = [node for node in unbound_subterms(comparison) if node.sort is Sort.INT and _is_hidden(node)]
        if choice := next((node for node in nodes if node.op is TermOp.ITE), None):
            sides = zip((choice.condition, t.not_(choice.condition)), choice.arms, strict=True)
            return t.or_(*[self._implied(t.and_(side, replace(comparison, {choice: arm}))) for side, arm in sides])
        minima = [node for node in nodes if node.op is TermOp.LEAST]
        if not minima:
            return t.TRUE
        least = min(minima, key=lambda node: node.height)
        name, (variable, body) = self._name(least, least.lo, least.hi), self._open(least)
        attained = self._for_some(variable, least.count, self._implied(t.eq(body, name)))
        bounding = self._for_all(variable, least.count, self._implied(t.le(name, body)))
        is_it = t.or_(self._implied(t.le(least.count, 0)), t.and_(attained, bounding))
        goes_on = self._implied(replace(comparison, {least: name}))
        return self._solver.eliminate(self._facts, [name, *self._moved_by(name)], t.and_(is_it, goes_on))

    def _ordered(self, low: Term, high: Term, strictly: bool) -> Term:
        """Wherever `low` stands to the peak, `high` stands no lower."""
        steps = [(False, True)] if strictly else [(False, False), (True, True)]
        return t.and_(*[t.or_(self._stands(low, a, False), self._stands(high, b, True)) for a, b in steps])

    def _stands(self, value: Term, above: bool, holds: bool, sign: int = 1) -> Term:
        """What follows if `sign * value` is `above` the peak, or else at least the peak, just as `holds` says."""
        if value.op is TermOp.NEG:
            return self._stands(value.operand, above, holds, -sign)
        claim = (t.lt if above else t.le)(_PEAK, value if sign > 0 else t.neg(value))
        key = claim if holds else t.not_(claim)
        if key not in self._done:
            implied = self._solver.eliminate(self._facts, (), self._standing(value, above, holds, sign))
            # Whether one lane's value ties with the peak is unknown, but it is the same at each use.
            if not above and value.op in (TermOp.READ, TermOp.MAXOF) and self._is_worth_a_bit(claim):
                implied = t.and_(implied, t.eq(self._name(claim, 0, 1), int(holds)))
            self._done[key] = implied
        return self._done[key]

    def _is_worth_a_bit(self, claim: Term) -> bool:
        lanes = claim.free.intersection(self._opened)
        return claim in self._names or (bool(lanes) and all(len(self._moved_by(v)) < _MOST_BITS for v in lanes))

    def _standing(self, value: Term, above: bool, holds: bool, sign: int) -> Term:
        def of(part: Term) -> Term:
            return self._stands(part, above, holds, sign)

        one_suffices = ((value.op is not TermOp.MIN) == (sign > 0)) == holds
        if value.op in EXTREMA:
            return (t.or_ if one_suffices else t.and_)(*map(of, value.args))
        match value.op:
            case TermOp.MAXOF:
                variable, body = self._open(value)
                return (self._for_some if one_suffices else self._for_all)(variable, value.count, of(body))
            case TermOp.ITE:
                sides = zip((value.condition, t.not_(value.condition)), value.arms, strict=True)
                return t.or_(*[t.and_(self._implied(side), of(arm)) for side, arm in sides])
            case TermOp.ROUND:
                return of(value.operand)
            case TermOp.INF:
                return t.TRUE if (sign * value.data > 0) == holds else t.FALSE
            case TermOp.REAL:
                given = self._goal.candidate.inputs[self._tensor]
                peaks = (self._sign * end for end in (given.lo, given.hi))
                outcomes = {sign * value.data > peak if above else sign * value.data >= peak for peak in peaks}
                return t.TRUE if holds in outcomes else t.FALSE
            case TermOp.READ if (value.name, sign) == (self._tensor, self._sign):
                if above:
                    never = self._is_ranked if holds else t.FALSE
                else:
                    never = self._is_earlier if holds else self._is_first
                return self._implied(t.not_(substitute(never, dict(zip(self._index, value.indices, strict=True)))))
        return t.TRUE

    def _sign_of(self, *values: Term) -> int:
        """With which they hold the tensor's elements, or 0. Only the proof's success depends on it."""
        for value in values:
            if value.op is TermOp.READ and value.name == self._tensor:
                return 1
            if sign := self._sign_of(*value.real_args):
                return -sign if value.op is TermOp.NEG else sign
        return 0

    def _for_some(self, variable: Term, count: Term, formula: Term) -> Term:
        inside = t.and_(self._implied(t.below(variable, count)), formula)
        return self._solver.eliminate(self._facts, [variable, *self._moved_by(variable)], inside)

    def _for_all(self, variable: Term, count: Term, formula: Term) -> Term:
        outside = self._implied(t.not_(t.below(variable, count)))
        each = self._solver.eliminate(self._facts, self._moved_by(variable), t.or_(outside, formula))
        return t.not_(self._solver.eliminate(self._facts, [variable], t.not_(each)))

    def _open(self, binder: Term) -> tuple[Term, Term]:
        hi = max(0, min(binder.variable.hi, binder.count.hi - 1))
        self._opened.append(t.var(f"rival {len(self._opened)}", lo=0, hi=hi))
        return self._opened[-1], substitute(binder.body, {binder.variable: self._opened[-1]})

    def _name(self, term: Term, lo: float, hi: float) -> Term:
        return self._names.setdefault(term, t.var(f"name {len(self._names)}", lo=lo, hi=hi))

    def _moved_by(self, variable: Term) -> list[Term]:
        return [name for term, name in self._names.items() if variable in term.free]


def _is_hidden(term: Term) -> bool:
    """Whether the solver would miss a part of it."""
    return term.has_reals or term.uses(TermOp.LEAST, TermOp.UNDEFINED)


def _precedes(a: Sequence[Term], b: Sequence[Term]) -> Term:
    return t.or_(*[t.and_(same(a[:axis], b[:axis]), t.lt(a[axis], b[axis])) for axis in range(len(a))])
