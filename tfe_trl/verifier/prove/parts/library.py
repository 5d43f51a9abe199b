"""A library call that is a part of the formula gives that part as the model has it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tfe_trl.spec.solution import Call, Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import TermOp
from tfe_trl.verifier.prove.budgets import Stopped
from tfe_trl.verifier.prove.execution.contents import Contents, element_of
from tfe_trl.verifier.prove.goal import Goal, within
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.parts.instances import Part, posed, unused_name
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace


def as_an_input(call: Call, task: Candidate, before: Contents, after: Contents) -> tuple[Candidate, Contents] | None:
    """The task that is left once its result is an input, and the contents in its terms. None if it is no part."""
    problem, tensor, workspace = task.problem, task.tensors[call.tensor], Workspace(goal := Goal(task))
    operands = [before.at(goal, name, element_of(goal, name)) for name in tensors(call.value)]
    if {problem.dtype, tensor.dtype} != {"f32"} or not operands or not all(x.reads_a_real for x in operands):
        return None
    name = unused_name(call.tensor, task)
    value = rewrite(call.value, TermOp.READ, lambda read: before.at(goal, read.name, read.indices))
    part = Part(workspace, name, call.index, value, tensor.shape)
    with suppress(Stopped):
        outputs = {
            output: replace(y, value=part.read_in(y.value, Scope(within(y.index, y.shape))))
            for output, y in problem.outputs.items()
        }
        interval = workspace.ranges.anywhere(after.values[call.tensor])
        if any(name in tensors(y.value) for y in outputs.values()) and interval.fits("f32"):
            values = {**after.values, call.tensor: t.read(name, element_of(goal, call.tensor))}
            left = part.given_in(replace(problem, outputs=outputs), interval)
            return posed(task, left), replace(after, values=values)
    return None
