"""Parts that a step of a program leaves in a tensor, where each element is one float for all the later steps.

The library is trusted to compute one as the model does. A kernel's is held against the rounding bound.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfe_trl.spec.solution import Call, Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, TermOp, subterms
from tfe_trl.verifier.intervals import Interval
from tfe_trl.verifier.prove.budgets import Stopped, Unsupported
from tfe_trl.verifier.prove.execution.contents import Contents, element_of
from tfe_trl.verifier.prove.goal import Goal, within
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.parts import uses
from tfe_trl.verifier.prove.parts.computed import ByParts
from tfe_trl.verifier.prove.parts.instances import Part, outermost, unused_name
from tfe_trl.verifier.prove.parts.members import meeting, solution
from tfe_trl.verifier.prove.parts.operands import has_one_dot
from tfe_trl.verifier.prove.rounding.error import Carried, CheckedPart, NoBound
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace

_MOST_GUESSES = 3
_NEGLIGIBLE_UNDERFLOW = 2.0**-90


class Rest(NamedTuple):
    """What is left to prove, once a part is an input."""

    task: Candidate
    contents: Contents
    allowed: Sequence[str] = ()  # by the rounding bound, in the part


def after_call(call: Call, task: Candidate, before: Contents, after: Contents) -> Rest | None:
    """None if its result is no part of the formula."""
    workspace = Workspace(goal := Goal(task))
    operands = [before.at(goal, name, element_of(goal, name)) for name in tensors(call.value)]
    if not _is_in_fp32(task, call.tensor) or not operands or not all(x.reads_a_real for x in operands):
        return None
    sources = (task.inputs[x.name] for x in operands)
    if any(isinstance(x, CheckedPart) and x.error.underflow > _NEGLIGIBLE_UNDERFLOW for x in sources):
        return None  # the result would forget it
    value = rewrite(call.value, TermOp.READ, lambda read: before.at(goal, read.name, read.indices))
    part = Part(workspace, unused_name(call.tensor, task), call.index, value, task.tensors[call.tensor].shape)
    with suppress(Stopped):
        interval = workspace.ranges.anywhere(after.values[call.tensor])
        rest = _rest(_reading(part, task), after, call.tensor, part, interval, Carried())
        element = dict(zip(call.index, element_of(goal, call.tensor), strict=True))
        _refuse_dots_that_are_left(rest.task, call.tensor, substitute(goal.bind(value), element))
        return rest
    return None


def after_launch(task: Candidate, before: Contents, after: Contents, flushes: bool) -> Rest | None:
    """Likewise, for a dot or a convolution and what has been made of each of its results."""
    for tensor, value in after.values.items():
        if value is before.values.get(tensor) or not _is_in_fp32(task, tensor) or len(tensors(value)) < 2:
            continue
        workspace = Workspace(goal := Goal(task), flushes)
        element, shape = element_of(goal, tensor), goal.shapes[tensor]
        with suppress(Stopped, NoBound):
            for guess in itertools.islice(_guesses(workspace, value, within(element, shape)), _MOST_GUESSES):
                part = Part(workspace, unused_name(tensor, task), element, guess, shape)
                with suppress(Unsupported):
                    reading = _reading(part, task)
                    bound = ByParts(workspace).bound_of_part(value, guess, within(element, shape))
                    rest = _rest(reading, after, tensor, part, bound.interval, bound.error)
                    _refuse_dots_that_are_left(rest.task, tensor, guess)
                    if not uses.errs_as_the_model(value, guess):
                        _refuse_sensitive_uses(rest.task, part.name)
                    return rest._replace(allowed=bound.allowed)
    return None


def _is_in_fp32(task: Candidate, tensor: str) -> bool:
    return task.problem.module is not None and task.problem.dtype == task.tensors[tensor].dtype == "f32"


def _guesses(workspace: Workspace, value: Term, facts: Term) -> Iterator[Term]:
    """Steps of the formula that read what `value` does, at the same elements, from the outermost to its dot."""
    goal = workspace.goal

    def is_like(step: Term) -> bool:
        return tensors(step) == tensors(value) and has_one_dot(step)

    for output in goal.candidate.outputs:
        element = element_of(goal, output)
        index = [t.var(f"own {x.name}", lo=x.lo, hi=x.hi) if x.op is TermOp.VAR else x for x in element]
        found = outermost(goal.element(output, index), Scope(t.TRUE), is_like)
        for step, _ in sorted(found, key=lambda each: len(each[1].bound))[:1]:
            unknowns = sorted(step.free.difference(goal.dimensions.values()), key=by_rank)
            places = solution(workspace.solver, facts, unknowns, meeting(value, step))
            if workspace.solver.holds(facts, within(places, [t.integer(int(x.hi) + 1) for x in unknowns])):
                steps = subterms(substitute(step, dict(zip(unknowns, places, strict=True))))
                alike = (x for x in steps if x.free <= value.free | facts.free and is_like(x))
                yield from sorted(alike, key=partial(_distance, value))


def _distance(value: Term, step: Term) -> int:
    """A guess at how unlike they are."""
    kinds = (TermOp.EXP, TermOp.SIGMOID, TermOp.TANH, TermOp.ERF), (TermOp.MAX, TermOp.MIN, TermOp.MAXOF)
    return sum(value.uses(*kind) != step.uses(*kind) for kind in kinds)


def _reading(part: Part, task: Candidate) -> Candidate:
    """With formulas that read the part. Raises `Unsupported` if none has it."""
    outputs = {
        name: replace(y, value=part.read_in(y.value, Scope(within(y.index, y.shape))))
        for name, y in task.outputs.items()
    }
    if not any(part.name in tensors(y.value) for y in outputs.values()):
        raise Unsupported("no part of the formula")
    return replace(task, problem=replace(task.problem, outputs=outputs))


def _formulas(goal: Goal) -> Iterator[tuple[Term, Scope]]:
    for output in goal.candidate.outputs:
        element = element_of(goal, output)
        yield goal.element(output, element), Scope(within(element, goal.shapes[output]))


def _refuse_dots_that_are_left(rest: Candidate, tensor: str, value: Term) -> None:
    """`value` is the part at each element. Another step would compute such a dot again, with other errors."""
    solver = Workspace(goal := Goal(rest)).solver
    element = element_of(goal, tensor)
    scope = Scope(within(element, goal.shapes[tensor]), tuple(x for x in element if x.op is TermOp.VAR))
    for formula, dot in itertools.product(_formulas(goal), uses.dots_in(value, scope)):
        if uses.is_left_in(solver, *formula, *dot):
            raise Unsupported("a part whose dot the formula has elsewhere too")


def _refuse_sensitive_uses(rest: Candidate, name: str) -> None:
    workspace = Workspace(goal := Goal(rest))
    for formula, _ in _formulas(goal):
        uses.refuse_sensitive_uses(workspace, formula, name)


def _rest(task: Candidate, contents: Contents, tensor: str, part: Part, interval: Interval, error: Carried) -> Rest:
    if not interval.fits("f32"):
        raise Unsupported("a part whose range is not known")
    task = part.given_in(task, interval, error)
    values = {**contents.values, tensor: t.read(part.name, element_of(Goal(task), tensor))}
    return Rest(task, replace(contents, values=values))
