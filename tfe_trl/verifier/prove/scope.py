"""What is known at a point inside a term, and proof by cases."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.terms.term_ops import EXTREMA, INTEGER_DIVISIONS, POLYNOMIALS
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.solver import Solver

Result = TypeVar("Result")
_CLAMPS = EXTREMA | INTEGER_DIVISIONS


class Scope(NamedTuple):
    """One frame for each enclosing reduction. `facts` includes those of the outer frames."""

    facts: Term
    variables: tuple[Term, ...] = ()
    outer: Scope | None = None

    @property
    def depth(self) -> int:
        return 0 if self.outer is None else self.outer.depth + 1

    @property
    def bound(self) -> tuple[Term, ...]:
        """The variables of every frame."""
        return self.variables if self.outer is None else self.outer.bound + self.variables

    def enter(self, variables: tuple[Term, ...], within: Term) -> Scope:
        return Scope(t.and_(self.facts, within), variables, self)

    def open(self, binder: Term) -> tuple[Scope, Term]:
        """The scope inside a binder, and its body over a variable that this scope does not use."""
        variable, count, body = binder.args
        fresh = t.var(f"k{self.depth}", lo=0, hi=max(0, min(variable.hi, count.hi - 1)))
        return self.enter((fresh,), t.below(fresh, count)), substitute(body, {variable: fresh})

    def owns(self, term: Term) -> bool:
        return self.outer is None or not term.free.isdisjoint(self.variables)

    def about(self, term: Term) -> Scope:
        """Without the inner frames that `term` does not use, so that it is treated alike wherever it occurs."""
        scope = self
        while scope.outer is not None and term.free.isdisjoint(scope.variables):
            scope = scope.outer
        return scope

    def assume(self, fact: Term) -> Scope:
        facts = t.and_(self.facts, fact)
        if self.outer is None or self.owns(fact):
            return Scope(facts, self.variables, self.outer)
        return Scope(facts, self.variables, self.outer.assume(fact))

    def without_floats(self) -> Scope:
        facts = t.and_(*[fact for fact in conjuncts(self.facts) if not fact.has_reals])
        return Scope(facts, self.variables, self.outer and self.outer.without_floats())

    def beyond(self, outer: Scope) -> tuple[tuple[Term, ...], Term]:
        """The variables and the facts that this scope adds to one it was made from."""
        known = set(conjuncts(outer.facts))
        return self.bound[len(outer.bound) :], t.and_(*[fact for fact in conjuncts(self.facts) if fact not in known])


def conjuncts(formula: Term) -> tuple[Term, ...]:
    return formula.args if formula.op is TermOp.AND else (formula,)


class Undecided(Exception):
    """The answer depends on a condition that the scope does not settle."""

    def __init__(self, condition: Term) -> None:
        self.condition = condition


def truth(solver: Solver, scope: Scope, condition: Term) -> bool:
    decided = solver.decide(scope.facts, condition)
    if decided.op is not TermOp.BOOL:
        raise Undecided(condition)
    return bool(decided.data)


def by_cases(
    solver: Solver, scope: Scope, work: Callable[[Scope], Result], *, own_only: bool = False
) -> Iterator[tuple[Scope, Result]]:
    """Run `work` on parts of `scope` that cover it without overlap, splitting whenever it is undecided.

    With `own_only`, a condition that does not involve the innermost frame is left for the caller to split on,
    unless it is about the launch and came up in just a part of the frame.
    """
    pending = [scope]
    while pending:
        case = pending.pop()
        if not solver.possible(case.facts):
            continue
        try:
            result = work(case)
        except Undecided as undecided:
            condition = undecided.condition
            if own_only and case.owns(condition) and condition.has_reals:
                raise Unsupported("a reduction whose terms are chosen by comparing floats") from None
            about_the_launch = not condition.has_reals and condition.free.isdisjoint(case.bound)
            if own_only and not case.owns(condition) and (case is scope or not about_the_launch):
                raise
            solver.charge()
            pending += [case.assume(t.not_(condition)), case.assume(condition)]
        else:
            yield case, result


def prune(solver: Solver, facts: Term, term: Term) -> Term:
    """An integer term without the clamps and choices that `facts` settle."""
    if not term.uses(TermOp.ITE, *_CLAMPS):
        return term
    solver.charge()
    if term.op is TermOp.ITE:
        condition = solver.decide(facts, term.condition)
        taken = term.then if condition.data else term.otherwise
        return prune(solver, facts, taken) if condition.op is TermOp.BOOL else term
    if term.op not in _CLAMPS and term.op not in POLYNOMIALS:
        return term
    args = [prune(solver, facts, arg) for arg in term.args]
    if term.op in EXTREMA:
        for a, b in (args, args[::-1]):
            if solver.holds(facts, t.le(a, b)):
                return a if term.op is TermOp.MIN else b
    if term.op in (TermOp.MOD, TermOp.FLOORDIV) and solver.holds(facts, t.below(*args)):
        return args[0] if term.op is TermOp.MOD else t.integer(0)
    return t.rebuild(term, args)
