"""Finds the first step of the formula that no value of the kernel equals, and the value that comes nearest to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.verifier.leads import Explanation
from tfe_trl.verifier.prove.budgets import Budget, Stopped
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.execution.trace import Access, Step
from tfe_trl.verifier.prove.explaining.parts import CHAINED, Part, functions, kind, parts, tensors, traits
from tfe_trl.verifier.prove.goal import Goal, solved_for
from tfe_trl.verifier.prove.outlines import outline, position_of
from tfe_trl.verifier.prove.rounding import formula
from tfe_trl.verifier.prove.rounding.matching import instances, scale_between
from tfe_trl.verifier.prove.scope import Scope, by_cases, conjuncts, prune
from tfe_trl.verifier.prove.values.algebra import Monomial, Polynomial, to_term
from tfe_trl.verifier.prove.workspace import Workspace

_MOST_COMPARISONS = 200  # each of two values in one case
_MOST_QUERIES = 6000  # to the solver
_MOST_CANDIDATES = 24  # for one step
_MOST_MONOMIALS = 3  # of a sum that is shown in normal form
_ROOM = 80  # characters for each side


def explain(goal: Goal, ops: Sequence[Step], store: Access, stored: Term, facts: Term) -> Explanation | None:
    """Of a stored value that was not shown equal to the formula where `facts` hold."""
    with suppress(Exception):  # whatever goes wrong here, the verdict stands
        return _Parting(goal, store, stored, facts).explained(ops)
    return None


class _Parting:
    def __init__(self, goal: Goal, store: Access, stored: Term, facts: Term) -> None:
        workspace = Workspace(goal, queries=_MOST_QUERIES)  # the proof's own may have spent its budgets
        self._normal, self._solver, self._store = workspace.normal, workspace.solver, store
        self._names = goal.candidate.outputs[store.tensor].index
        self._budget = Budget(_MOST_COMPARISONS, "comparisons")
        results = goal.element(store.tensor, store.index), workspace.extended.of(stored, Scope(facts)).value
        self._results = [Part(self._live(result, facts), facts) for result in results]
        self._steps, self._values = (parts(self._solver, result.value, facts) for result in self._results)
        self._equal = cache(self._compared)

    def _live(self, term: Term, facts: Term) -> Term:
        """Without the arms that the facts rule out."""

        def taken(choice: Term) -> Term:
            if choice.sort is not Sort.REAL or not choice.is_masked or not choice.condition.free <= term.free:
                return choice
            return t.ite(self._solver.decide(facts, choice.condition), *choice.arms)

        return rewrite(term, TermOp.ITE, taken)

    def explained(self, ops: Sequence[Step]) -> Explanation | None:
        step, value = next(self._partings(), self._results)
        sides = next((pair for pair in self._wordings(step, value) if pair[0] != pair[1]), None)
        if sides is None:
            return None
        return Explanation(sides[0], sides[1], _position(value, [(op.position, op.term) for op in ops]))

    def _partings(self) -> Iterator[tuple[Part, Part]]:
        """A step is no parting if the kernel has nothing like it, or reaches a later one by another way."""
        for step in self._steps:
            alike = _nearest(step, [value for value in self._values if _stands_for(value, step)])
            if step.user and step.is_whole and alike and not any(map(self._is_computed, (step, *step.users()))):
                yield from ((step, value) for value in alike if not self._is_wanted(value))

    def _is_computed(self, step: Part) -> bool:
        return any(self._equal(step, value) for value in _comparable(step, self._values))

    def _is_wanted(self, value: Part) -> bool:
        return any(self._equal(step, value) for step in _comparable(value, self._steps))

    def _compared(self, step: Part, value: Part) -> bool:
        """Whether they are shown equal, up to a constant. Inside a sum some lanes are padding, so one case will do."""
        in_enough = any if step.variables else all
        with suppress(Stopped):
            for wanted in _instances(step, value):
                cases = by_cases(self._solver, Scope(value.facts), partial(self._is_multiple, value.value, wanted))
                if in_enough(is_multiple for _, is_multiple in cases):
                    return True
        return False

    def _is_multiple(self, value: Term, wanted: Term, case: Scope) -> bool:
        self._budget.spend()
        self._normal.of(wanted, case)  # first, so that its spellings become the canonical ones
        if TermOp.MAXOF in value.ops and TermOp.MAXOF not in wanted.ops:
            value = to_term(_unshifted(self._normal.of(value, case)))
        return scale_between(self._normal, value, wanted, case) is not None

    def _wordings(self, step: Part, value: Part) -> Iterator[Sequence[str]]:
        """Of both sides, the plainest first."""
        sides = next(_instances(step, value), step.value), value.value
        if kind(step.value) is kind(value.value) is TermOp.SUM:
            with suppress(Stopped):
                yield from self._with_ranges(sides, value.facts)
        yield [outline(side, _ROOM) for side in sides]
        yield [outline(self._renamed(side, value.facts), _ROOM, indexed=True) for side in sides]

    def _with_ranges(self, sums: Sequence[Term], facts: Term) -> Iterator[Sequence[str]]:
        """The normal form knows which elements a sum takes, however its loops and tiles divide them."""

        def normalised(case: Scope) -> list[Polynomial]:
            self._budget.spend()
            return [_unshifted(self._normal.of(total, case)) for total in sums]

        for case, forms in by_cases(self._solver, Scope(facts), normalised):
            terms = [to_term(p) for p in forms]
            if all(len(p) <= _MOST_MONOMIALS for p in forms) and not any(TermOp.MAXOF in x.ops for x in terms):
                named = (self._renamed(self._lettered(x, case.facts), case.facts) for x in terms)
                yield [outline(x, 2 * _ROOM, indexed=True) for x in named]

    def _lettered(self, term: Term, facts: Term) -> Term:
        """With short names for the variables of its sums, and without the limits that go without saying."""

        def lettered(total: Term) -> Term:
            variable, count, body = total.args
            if body.is_masked:
                limits = list(conjuncts(body.condition))
                for limit in conjuncts(body.condition):
                    if self._solver.holds(t.and_(facts, *[other for other in limits if other is not limit]), limit):
                        limits.remove(limit)
                body = t.ite(t.and_(*limits), *body.arms)
            taken = {node.name for node in subterms(total) if node.op is TermOp.VAR}
            fresh = t.var(next(letter for letter in "kjicuvw" if letter not in taken), lo=0)
            return t.binder(TermOp.SUM, fresh, count, substitute(body, {variable: fresh}))

        return rewrite(term, TermOp.SUM, lettered)

    def _renamed(self, term: Term, facts: Term) -> Term:
        """With the formula's names for the stored element, in place of lanes and program ids."""

        def pruned(read: Term) -> Term:
            return t.rebuild(read, [prune(self._solver, facts, i) for i in read.indices])

        with suppress(Stopped):
            term = rewrite(term, TermOp.READ, pruned)
            for name, index in zip(self._names, self._store.index, strict=True):
                equation = t.eq(prune(self._solver, facts, index), name)
                for variable in sorted(index.free, key=lambda v: (v not in self._store.lanes, v.name)):
                    if solution := solved_for(variable, equation):
                        term = substitute(term, {variable: solution})
                        break
        return term


def _position(value: Part, results: Sequence[tuple[int, Term]]) -> int | None:
    """No op gives a loop's closed form, so the one most like it stands in. Nor does any give the products in a dot."""
    for term in (part.value for part in (value, *value.users()) if tensors(part.value)):
        while term.op is TermOp.ROUND:
            term = term.operand
        alike = [(at, other) for at, other in results if (kind(other), tensors(other)) == (kind(term), tensors(term))]
        if alike:
            nearest, _ = min(alike, key=lambda result: len(traits(result[1]) ^ traits(term)))
            return nearest if (exact := position_of(term, alike)) is None else exact
    return None


def _instances(step: Part, value: Part) -> Iterator[Term]:
    variables = tuple(variable for variable in step.variables if variable in step.value.free)
    return (instance.value for instance in instances([formula.Step(step.value, variables)], value.value))


def _stands_for(value: Part, step: Part) -> bool:
    """Whether it is the same kind of operation on the same tensors. A sum or a function may have lost or gained one."""
    a, b = value.value, step.value
    if not value.is_whole or kind(a) is not kind(b):
        return False
    if kind(a) in CHAINED:
        return tensors(a) == tensors(b) and functions(a) == functions(b)
    return not tensors(a).isdisjoint(tensors(b))


def _comparable(part: Part, others: Sequence[Part]) -> list[Part]:
    return _nearest(part, [other for other in others if tensors(other.value) == tensors(part.value)])


def _nearest(part: Part, others: Sequence[Part]) -> list[Part]:
    def distance(other: Part) -> tuple[int, bool, bool]:
        unshared = traits(other.value) ^ traits(part.value)
        return len(unshared), not other.is_whole, bool(other.variables) != bool(part.variables)

    return sorted(others, key=distance)[:_MOST_CANDIDATES]


def _unshifted(p: Polynomial) -> Polynomial:
    """Without a maximum that is added to it, or whose exponential scales all of it. A later step may cancel those."""

    def shift(monomial: Monomial) -> Monomial:
        return frozenset((base, e) for base, e in monomial if TermOp.MAXOF in base.ops and not tensors(base))

    def is_added(monomial: Monomial) -> bool:
        return [base.op for base, _ in monomial if not is_constant(base)] in ([TermOp.MAX], [TermOp.MAXOF])

    p = {monomial: c for monomial, c in p.items() if not (shift(monomial) and is_added(monomial))}
    return {monomial - shift(monomial): c for monomial, c in p.items()} if len(set(map(shift, p))) == 1 else p
