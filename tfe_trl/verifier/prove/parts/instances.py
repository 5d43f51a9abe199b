"""Finds the elements of a part in a formula, which has the same steps for each, and reads them from a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import substitute, unused
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, memoised, subterms
from tfe_trl.verifier.intervals import Interval
from tfe_trl.verifier.prove.goal import within
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.proof_state import ProofState
from tfe_trl.verifier.prove.rounding.error import Carried, CheckedPart, times
from tfe_trl.verifier.prove.scope import Scope

FROM_A_PART = "from_a_part"  # the rule's name
_COMMUTATIVE = (TermOp.ADD, TermOp.MUL, TermOp.MAX, TermOp.MIN)
_MOST_SCALE = 16  # between a part and a sum's term, so that it underflows no sooner to speak of
_MOST_GUESSES = 64
_Pair = tuple[Term, Term, Term]  # of integers or conditions: the call's, the formula's, and what is known there


def posed(candidate: Candidate, problem: Problem) -> Candidate:
    """For a problem that has more inputs."""
    names = (*candidate.launch.parameters, *problem.inputs)
    launch = replace(candidate.launch, parameters=tuple(dict.fromkeys(names)))
    return Candidate(problem, replace(candidate.solution, launch=launch))


def unused_name(name: str, candidate: Candidate) -> str:
    return next(primed for n in itertools.count(1) if (primed := name + "'" * n) not in candidate.tensors)


def with_operands(step: Term, scope: Scope, change: Callable[[Term, Scope], Term]) -> Term:
    """With each changed under what is known where it is used."""
    if step.op in BINDERS:
        inner, body = scope.open(step)
        if (changed := change(body, inner)) is body:
            return step
        variable = unused(step.variable, changed.free - {*inner.variables})
        return t.rebuild(step, [variable, step.count, substitute(changed, {inner.variables[0]: variable})])
    if step.is_masked:
        sides = (scope.assume(side) for side in (step.condition, t.not_(step.condition)))
        return t.ite(step.condition, *map(change, step.arms, sides))
    return t.rebuild(step, [change(arg, scope) for arg in step.args])


def outermost(formula: Term, scope: Scope, is_wanted: Callable[[Term], bool]) -> list[tuple[Term, Scope]]:
    """Such steps, each with what is known there."""
    found = []

    @cache
    def visit(step: Term, scope: Scope) -> Term:
        if step.sort is Sort.REAL and is_wanted(step):
            found.append((step, scope))
        elif step.has_reals and step.height:
            with_operands(step, scope, visit)
        return step

    visit(formula, scope)
    return found


class Part:
    """A tensor whose element at `index` is `value`."""

    def __init__(self, state: ProofState, name: str, index: Sequence[Term], value: Term, shape: Sequence[Term]) -> None:
        self._solver, self._goal, self.name, self._shape = state.solver, state.goal, name, tuple(shape)
        self._axes = [t.var(f"axis{axis} of a part", lo=x.lo, hi=x.hi) for axis, x in enumerate(index)]
        self._value = substitute(value, dict(zip(index, self._axes, strict=True)))

    def given_in(self, task: Candidate, interval: Interval, error: Carried) -> Candidate:
        inputs = {**task.inputs, self.name: CheckedPart(self._shape, "f32", interval.lo, interval.hi, error=error)}
        return posed(task, replace(task.problem, inputs=inputs))

    def read_in(self, formula: Term, scope: Scope) -> Term:
        """With a read in place of each element of the part."""

        @cache
        def visit(step: Term, scope: Scope, is_summed: bool = False) -> Term:
            if not tensors(self._value) <= tensors(step):
                return step
            if (index := self._index_of(self._value, step, scope)) is not None:
                return t.read(self.name, index)
            if is_summed and step.sort is Sort.REAL:  # a formula has its constant factors outside its sums
                (own, scale), (theirs, their_scale) = _without_scale(self._value), _without_scale(step)
                is_near = 0 < abs(scale) <= _MOST_SCALE * abs(their_scale) <= _MOST_SCALE**2 * abs(scale)
                if is_near and (index := self._index_of(own, theirs, scope)) is not None:
                    return t.mul(t.read(self.name, index), their_scale / scale)
            return with_operands(step, scope, partial(visit, is_summed=step.op is TermOp.SUM))

        return visit(formula, scope)

    def _index_of(self, value: Term, step: Term, scope: Scope) -> list[Term] | None:
        pairs: dict[_Pair, None] = {}
        if not _align(value, step, scope, pairs):
            return None
        found: dict[Term, Term] = {}
        for axis, extent in zip(self._axes, self._shape, strict=True):
            own = [pair for pair in pairs if pair[0].free.intersection(self._axes) == {axis}]
            guesses = dict.fromkeys(x for pair in pairs for x in _guesses(axis, *pair[:2]) if x.free <= step.free)
            is_idle = extent is t.integer(1) or axis not in self._value.free
            tried = [t.integer(0)] if is_idle else itertools.islice(guesses, _MOST_GUESSES)
            if (place := next((x for x in tried if self._agree(own, {axis: x})), None)) is None:
                return None
            found[axis] = place
        index = list(found.values())
        return (
            index if self._agree(list(pairs), found) and self._holds(scope.facts, within(index, self._shape)) else None
        )

    def _agree(self, pairs: Sequence[_Pair], index: dict[Term, Term]) -> bool:
        def equal(a: Term, b: Term) -> Term:
            return t.TRUE if a is b else t.eq(a, b) if a.sort is Sort.INT else t.ite(a, b, t.not_(b))

        return all(self._holds(facts, equal(substitute(own, index), theirs)) for own, theirs, facts in pairs)

    def _holds(self, facts: Term, claim: Term) -> bool:
        return claim is t.TRUE or self._solver.holds(self._goal.bind(facts), self._goal.bind(claim))


@memoised
def _without_scale(step: Term) -> tuple[Term, Fraction]:
    """The product of its other factors, and that of its numbers."""
    if step.op is TermOp.REAL:
        return t.ONE, step.data
    if step.op is TermOp.DIV and step.right.op is TermOp.REAL and step.right.data:
        rest, scale = _without_scale(step.left)
        return rest, scale / step.right.data
    if step.op is TermOp.SUM:
        rest, scale = _without_scale(step.body)
        return t.rebuild(step, [step.variable, step.count, rest]), scale
    if step.op is not TermOp.MUL:
        return step, Fraction(1)
    (a, scale), (b, other) = map(_without_scale, step.args)
    return times(a, b), scale * other


def _align(own: Term, theirs: Term, scope: Scope, pairs: dict[_Pair, None]) -> bool:
    """Whether they are the same steps, given that each of the `pairs` that this adds is equal."""

    @cache
    def align(a: Term, b: Term, scope: Scope) -> bool:
        if a.sort is not b.sort:
            return False
        if a.sort is not Sort.REAL and not (a.has_reals or b.has_reals):
            pairs[a, b, scope.facts] = None
            return True
        (a, scale), (b, their_scale) = _without_scale(a), _without_scale(b)
        if (
            scale != their_scale
            or a.op is not b.op
            or a.data != b.data
            or len(a.args) != len(b.args)
            or tensors(a) != tensors(b)
        ):
            return False
        if a.op in BINDERS:
            inner, body = scope.open(b)
            mine = substitute(a.body, {a.variable: inner.variables[0]})
            return align(a.count, b.count, scope) and align(mine, body, inner)
        is_swapped = a.op in _COMMUTATIVE and _outline(a.left) != _outline(b.left)
        return all(align(x, y, scope) for x, y in zip(a.args, b.args[:: -1 if is_swapped else 1], strict=True))

    return align(own, theirs, scope)


def _outline(step: Term) -> tuple[object, ...]:
    return step.op, step.height, tensors(step)


def _guesses(axis: Term, own: Term, theirs: Term) -> Iterator[Term]:
    """Values of `axis` at which an integer in `own` is one in `theirs`."""
    for a in (a for a in subterms(own) if a.sort is Sort.INT):
        if (stride := linear_parts(a)[1].get(axis)) and axis not in (rest := t.sub(a, t.mul(stride, axis))).free:
            for b in (b for b in subterms(theirs) if b.sort is Sort.INT):
                yield t.floordiv(t.sub(b, rest) if stride > 0 else t.sub(rest, b), abs(stride))
