"""Bounds that follow from what a maximum ranges over.

x − max(S) ≤ 0 when x is in S, and Σ exp(x − max(S)) ≥ 1 when all of S is among the x. Softmax is safe from overflow
and from a zero divisor for just these reasons, and is not if its maximum misses an element or takes in the padding.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

from tfe_trl.terms import build as t
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp
from tfe_trl.verifier.intervals import Interval, hull
from tfe_trl.verifier.prove.budgets import SideSearch
from tfe_trl.verifier.prove.goal import same
from tfe_trl.verifier.prove.scope import Scope, by_cases, truth
from tfe_trl.verifier.prove.values.algebra import Monomial, Polynomial, atoms, minus, monomial_term, plus, to_term
from tfe_trl.verifier.prove.values.coordinates import coordinates, indices, with_coordinates
from tfe_trl.verifier.prove.values.normal import Normaliser

Member = tuple[Scope, Polynomial]
"""A value for each setting of the variables that the scope adds, where its facts hold."""

Replacement = tuple[Scope, Polynomial, Polynomial]  # where a member lives, the bound that it gives, and the member
_PEAKS = (TermOp.MAX, TermOp.MAXOF)
_MOST_PAIRINGS = 16


class Peaks:
    def __init__(self, normal: Normaliser) -> None:
        self._normal, self._algebra = normal, normal.algebra
        self._ranges, self._solver = normal.bounds, normal.state.solver
        self._search = SideSearch()

    def interval(self, peak: Term, scope: Scope) -> Interval:
        """A maximum is at least any member that is sure to be there, whatever padding it also takes in."""
        return self._at_least_a_member(list(self._leaves(peak, scope, _PEAKS)), scope)

    def least_of_sum(self, total: Term, scope: Scope) -> float:
        """So is a sum, if no term is negative."""
        terms = list(self._leaves(total, scope, (TermOp.ADD, TermOp.SUM)))
        if any(self._ranges.within(leaf, inner).lo < 0 for inner, leaf in terms):
            return 0
        return self._at_least_a_member([*terms, (scope, t.ZERO)], scope).lo

    def _at_least_a_member(self, leaves: list[tuple[Scope, Term]], scope: Scope) -> Interval:
        members = [(inner, self._ranges.within(leaf, inner)) for inner, leaf in leaves]
        result = hull(interval for _, interval in members)
        present = t.FALSE
        for inner, interval in sorted(members, key=lambda member: -member[1].lo):
            if interval.lo <= result.lo or result.trouble:
                break
            present = t.or_(present, self._solver.somewhere(scope.facts, *inner.beyond(scope)))
            if self._solver.holds(scope.facts, present):
                return result._replace(lo=interval.lo)
        return result

    def highest(self, term: Term, scope: Scope) -> float:
        """An upper bound, or ∞."""
        return self._search.bound(lambda: self._highest(term, scope), math.inf)

    def _highest(self, term: Term, scope: Scope) -> float:
        bounds = [self._upper(p, case) for case, p in self._normal.cases(term, scope)]
        self._normal.state.used("bounded_by_maximum")
        return max(bounds, default=-math.inf)

    def _upper(self, p: Polynomial, scope: Scope) -> float:
        for monomial, c in p.items():
            if c > 0 and (peak := self._peak_in(monomial)) and peak.op in _PEAKS:
                floor = self._ranges.within(peak, scope).lo
                bounds = [
                    self._upper(self._in_place_of(p, monomial, peak, member), inner)
                    for inner, member in self._members(peak, scope)
                    if self._ranges.within(to_term(member), inner).hi >= floor
                ]
                return max(bounds, default=math.inf)
        best = self._ranges.within(to_term(p), scope).hi
        if best > 0 and scope.outer is not None and not any(map(self._peak_in, p)):  # as in a row of one element
            places = coordinates(self._solver, scope.facts, to_term(p), to_term(p).free)
            if any(len(place.spellings) > 1 for place in places):
                alike = with_coordinates(to_term(p), places, [place.spellings[0] for place in places])
                best = min(best, self._constant_bound(alike, scope))
        for monomial, c in p.items():
            if best > 0 and c < 0 and (peak := self._peak_in(monomial)):
                members = self._members(peak, scope) if peak.op in _PEAKS else self._exponents(peak, scope)
                candidates = [(inner, self._in_place_of(p, monomial, peak, m), m) for inner, m in members]
                best = min(best, self._best_instance(p, candidates, scope))
        return best

    def _peak_in(self, monomial: Monomial) -> Term | None:
        """The maximum or logarithm of which this is a positive multiple."""
        varying = [(base, e) for base, e in monomial if base.free or not self._algebra.is_positive(base)]
        (base, exponent), *others = varying or [(t.ONE, 0)]
        return base if not others and exponent == 1 and base.op in (*_PEAKS, TermOp.LOG) else None

    def _in_place_of(self, p: Polynomial, monomial: Monomial, peak: Term, member: Polynomial) -> Polynomial:
        term = {monomial: p[monomial]}
        replaced = self._algebra.times({monomial - {(peak, 1)}: p[monomial]}, member)
        return self._algebra.proper(plus(minus(p, term), replaced))

    def _best_instance(self, p: Polynomial, candidates: list[Replacement], scope: Scope) -> float:
        """Each candidate bounds p for any setting of its variables. Look for settings at which it is constant."""
        targets = indices(to_term({m: c for m, c in p.items() if c > 0 or not self._peak_in(m)}))
        instances: dict[float, list[Term]] = {}
        for inner, bound, member in candidates:
            variables, domain = inner.beyond(scope)
            if not targets and (size := self._ranges.within(to_term(bound), inner).hi) < math.inf:  # as under a cap
                instances.setdefault(size, []).append(self._solver.somewhere(scope.facts, variables, domain))
            places = coordinates(self._solver, inner.facts, to_term(member), variables)
            choices = [[i for tensor, axis, i in targets if (tensor, axis) == place[:2]] for place in places]
            for values in itertools.islice(itertools.product(*choices), _MOST_PAIRINGS):
                instance = with_coordinates(to_term(bound), places, values)
                reached = t.and_(domain, same([c.spellings[0] for c in places], values))
                if instance.free.isdisjoint(variables) and self._solver.possible(scope.facts, reached):
                    where = self._solver.somewhere(scope.facts, variables, reached)
                    instances.setdefault(self._constant_bound(instance, scope), []).append(where)
        covered = t.FALSE
        for value in sorted(instances):
            covered = t.or_(covered, *instances[value])
            if self._solver.holds(scope.facts, covered):
                return value
        return math.inf

    def _constant_bound(self, term: Term, scope: Scope) -> float:
        def highest(spelled: Term) -> float:
            cases = self._normal.cases(spelled, scope)
            return max((self._less_a_relu(p, case) for case, p in cases), default=math.inf)

        if (plain := highest(term)) <= 0 or scope.outer is None:
            return plain
        pinned = self._normal.sums.pinned(term, scope)
        return plain if pinned is term else min(plain, highest(pinned))

    def _less_a_relu(self, p: Polynomial, scope: Scope) -> float:
        """A bound on p, which knows that x − max(x, c) ≤ 0."""
        relus = [(m, x) for m, c in p.items() if c < 0 and (x := self._peak_in(m)) and x.op is TermOp.MAX]
        larger = [
            self._in_place_of(p, monomial, relu, self._normal.of(operand, scope))
            for monomial, relu in relus
            for operand in relu.args
            if not relu.uses(TermOp.MAXOF, TermOp.INF, TermOp.ITE)
        ]
        return min(self._ranges.within(to_term(bound), scope).hi for bound in (p, *larger))

    def _members(self, peak: Term, scope: Scope) -> list[Member]:
        """The maximum is one of these, and at least each of them."""
        found, leaves = [], self._leaves(peak, scope, _PEAKS)
        pending = [member for inner, leaf in leaves for member in self._normal.cases(leaf, inner)]
        while pending:
            inner, p = pending.pop()
            for monomial, c in p.items():
                if c > 0 and (nested := self._peak_in(monomial)) and nested.op in _PEAKS:
                    pending += [(s, self._in_place_of(p, monomial, nested, m)) for s, m in self._members(nested, inner)]
                    break
            else:
                found.append((inner, p))
        return found

    def _exponents(self, logarithm: Term, scope: Scope) -> list[Member]:
        """log Σ exp(x) is at least each x."""
        found = []
        for monomial, c in self._algebra.logarithms.get(logarithm, {}).items():
            sums = [power for power in monomial if power[0] in self._normal.sums.parts]
            inner, body = scope, monomial_term(monomial)
            if len(sums) == 1 and sums[0][1] == 1:
                inner, summand = self._normal.sums.parts[sums[0][0]].opened(scope)
                body = t.mul(monomial_term(monomial - {sums[0]}), summand)
            for case, p in self._normal.cases(t.mul(Fraction(c), body), inner):
                if len(p) != 1 or min(p.values()) < 0 or not all(map(self._algebra.is_positive, atoms(p))):
                    return []
                found.append((case, self._algebra.log(p)))
        return found

    def _leaves(self, term: Term, scope: Scope, ops: tuple[TermOp, TermOp]) -> Iterator[tuple[Scope, Term]]:
        """What nested maxima or sums range over, a case for each mask. `ops` are of two values, and of many."""
        if term.op is ops[0]:
            for arg in term.args:
                yield from self._leaves(arg, scope, ops)
        elif term.op is ops[1]:
            inner, body = scope.open(term)
            if self._solver.possible(inner.facts):
                yield from self._leaves(body, inner, ops)
        elif term.is_masked:
            for case, taken in by_cases(self._solver, scope, lambda case: truth(self._solver, case, term.condition)):
                yield from self._leaves(term.then if taken else term.otherwise, case, ops)
        elif term.op is not TermOp.INF:
            for case, _ in by_cases(self._solver, scope, lambda case: self._settle_masks(term, case, set())):
                yield case, term

    def _settle_masks(self, term: Term, scope: Scope, seen: set[Term]) -> None:
        if TermOp.ITE not in term.ops or term.sort is not Sort.REAL or term.op in BINDERS or term in seen:
            return
        seen.add(term)
        live = term.args
        if term.is_masked:
            live = (term.then if truth(self._solver, scope, term.condition) else term.otherwise,)
        for arg in live:
            self._settle_masks(arg, scope, seen)
