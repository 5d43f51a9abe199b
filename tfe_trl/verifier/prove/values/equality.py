"""Proves a stored value equal to the spec's, case by case, and keeps the cases where it could not."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, unbound_subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Budget
from tfe_trl.verifier.prove.goal import for_some, same, twins
from tfe_trl.verifier.prove.scope import Scope, by_cases
from tfe_trl.verifier.prove.values.algebra import Polynomial, to_term
from tfe_trl.verifier.prove.values.coordinates import indices
from tfe_trl.verifier.prove.values.normal import Normaliser
from tfe_trl.verifier.prove.values.signs import goes_by_sign
from tfe_trl.verifier.prove.values.sums import Sum

_MOST_SIGN_SPLITS = 5
_MOST_INDEX_SPLITS = 3


class Difference(NamedTuple):
    facts: Term
    focus: Term  # narrows `facts` to an element that the two sides do not add up equally often
    suspects: tuple[Term, ...]


class Equality:
    def __init__(self, normal: Normaliser, actual: Term, expected: Term, counters: Sequence[Term] = ()) -> None:
        self._counters = counters
        self._normal, self._solver, self._actual, self._expected = normal, normal.state.solver, actual, expected
        self._budget = Budget(budgets.CASES, "cases")

    def differences(
        self, scope: Scope, signs_left: int = _MOST_SIGN_SPLITS, indices_left: int = _MOST_INDEX_SPLITS
    ) -> Iterator[Difference]:
        for case, residue in by_cases(self._solver, scope, self._residue):
            if not residue:
                continue
            nodes = unbound_subterms(to_term(residue))
            if signs_left and (condition := self._sign_split(nodes, case)):
                # A sign is not a matter of shape, so one failing side says all there is to say.
                cases = case.assume(condition), case.assume(t.not_(condition))
                sides = (self.differences(side, signs_left - 1, indices_left) for side in cases)
                yield from next(filter(None, map(list, sides)), [])
            elif indices_left and (condition := self._index_split(nodes, case)):
                for side in (t.not_(condition), condition):
                    yield from self.differences(case.assume(side), 0, indices_left - 1)
            else:
                yield self._describe(nodes, case)

    def _residue(self, scope: Scope) -> Polynomial:
        self._budget.spend()
        return self._normal.gap(self._actual, self._expected, scope)

    def _sign_split(self, nodes: list[Term], scope: Scope) -> Term | None:
        for node in reversed(nodes):  # innermost first
            if node.op in (*EXTREMA, TermOp.ABS) and node.sort is Sort.REAL and goes_by_sign(node):
                trichotomy = partial(self._normal.signs.trichotomy, node)
                for _, (negative, _, _) in by_cases(self._solver, scope, trichotomy):
                    if self._solver.decide(scope.facts, negative) is negative and negative.op is not TermOp.BOOL:
                        return negative
        return None

    def _index_split(self, nodes: list[Term], scope: Scope) -> Term | None:
        """A condition under which a loop has just begun, two reads coincide, a sum is empty or two sums agree."""
        reads = [node for node in nodes if node.reads_a_real]
        conditions = itertools.chain(
            (t.eq(counter, 0) for counter in self._counters if counter in nodes),
            (same(a.indices, b.indices) for a, b in itertools.combinations(reads[:8], 2) if a.name == b.name),
            (for_some(part.variables, part.domain) for part in self._sums(nodes)),
            (for_some(variables, unshared) for variables, unshared, _ in self._unshared(nodes)),
        )
        return next((c for c in conditions if self._solver.decide(scope.facts, c).op is not TermOp.BOOL), None)

    def _sums(self, nodes: list[Term]) -> list[Sum]:
        parts = self._normal.sums.parts
        return [parts[node] for node in nodes if node in parts]

    def _unshared(self, nodes: list[Term]) -> Iterator[tuple[tuple[Term, ...], Term, Term]]:
        """For two sums of one summand: the variables, where just one of them adds it, and the summand."""
        for a, b in itertools.combinations(self._sums(nodes)[:8], 2):
            if (a.variables, a.body) == (b.variables, b.body):
                yield a.variables, t.ite(a.domain, t.not_(b.domain), b.domain), a.body

    def _repeated(self, nodes: list[Term]) -> Iterator[tuple[tuple[Term, ...], Term, Term]]:
        """Likewise for a sum that reads one element twice."""
        for part in self._sums(nodes):
            other, index = twins(part.variables), [i for _, _, i in indices(part.body)]
            again = t.and_(substitute(part.domain, other), same(index, [substitute(i, other) for i in index]))
            yield part.variables, t.and_(part.domain, again, t.not_(same(list(other), list(other.values())))), part.body

    def _describe(self, nodes: list[Term], scope: Scope) -> Difference:
        focus = t.TRUE
        for _, miscounted, summand in itertools.chain(self._unshared(nodes), self._repeated(nodes)):
            if TermOp.READ in summand.ops and self._solver.possible(scope.facts, miscounted):
                focus, nodes = miscounted, unbound_subterms(summand)
                break
        return Difference(scope.facts, focus, tuple(n for n in nodes if n.reads_a_real)[:8])
