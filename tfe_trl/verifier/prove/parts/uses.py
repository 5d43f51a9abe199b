"""What the rest of a formula may do with a part. It takes the part for an input, and so forgets how that erred.

The model computes each step once, so its errors cancel where a step meets itself, as in a softmax. And where it is more
accurate than the rounding bound asks, a jump or a small divisor would bring out the difference.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import FUNCTIONS
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.goal import twins
from tfe_trl.verifier.prove.numerics.forms import form_of, tensors
from tfe_trl.verifier.prove.parts.instances import outermost
from tfe_trl.verifier.prove.parts.members import meeting
from tfe_trl.verifier.prove.parts.operands import has_one_dot
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.solver import Solver
from tfe_trl.verifier.prove.values.equality import Equality
from tfe_trl.verifier.prove.values.knees import knee_of
from tfe_trl.verifier.prove.workspace import Workspace

_LEAST_DIVISOR = 2.0**-10  # below a norm's with an epsilon of 1e-6


def dots_in(step: Term, scope: Scope) -> list[tuple[Term, Scope]]:
    return outermost(step, scope, lambda x: x.op is TermOp.SUM and has_one_dot(x))


def is_left_in(solver: Solver, formula: Term, top: Scope, step: Term, scope: Scope) -> bool:
    """Whether it may still have that step of a part, for some setting of the variables of `scope`."""
    if not tensors(step) <= tensors(formula):
        return False
    step = step.operand if step.op is TermOp.NEG else step  # as in a minimum
    step, facts = (substitute(x, twins(scope.bound)) for x in (step, scope.facts))
    alike = outermost(formula, top, lambda x: (x.op, x.height, tensors(x)) == (step.op, step.height, tensors(step)))
    return any(solver.possible(t.and_(facts, inner.facts), meeting(step, other)) for other, inner in alike)


def is_computed_alike(value: Term, members: Sequence[Term]) -> bool:
    """Whether it brings their tensors together only by the steps that they have."""
    forms, names = set(map(form_of, members)), tensors(members[0])

    @cache
    def others(step: Term) -> frozenset[str]:
        if names.isdisjoint(tensors(step)) or (step.sort is Sort.REAL and form_of(step) in forms):
            return frozenset()
        return tensors(step) if step.reads_a_real else frozenset().union(*map(others, step.args))

    return not names <= others(value)


def errs_as_the_model(own: Term, theirs: Term) -> bool:
    """It only adds and multiplies, with no number that the formula lacks. So it is exact where the model must be."""
    divisors = (step.right for step in subterms(own) if step.op is TermOp.DIV)
    has_functions = own.uses(*FUNCTIONS - {TermOp.NEG, TermOp.ABS}) or not all(map(is_constant, divisors))
    return not has_functions and _numbers(own) <= _numbers(theirs) | {0, 1}


def _numbers(term: Term) -> set[object]:
    return {abs(step.data) for step in subterms(term) if step.op is TermOp.REAL}


def refuse_sensitive_uses(workspace: Workspace, formula: Term, name: str) -> None:
    """Of a part that is among the workspace's inputs. Raises `Unsupported`."""

    def compares(step: Term) -> bool:
        return step.compares_reals and name in tensors(step)

    @cache
    def is_moved(step: Term) -> bool:
        """By the part's absolute error, which an exponential would make a relative one."""
        if step.reads_a_real or step.op in (TermOp.EXP, TermOp.SIGMOID):
            return step.reads_a_real and step.name == name
        return any(map(is_moved, step.real_args))

    tests = [step for step in subterms(formula) if any(map(compares, step.args))]
    if compares(formula) or not all(map(partial(_is_continuous, workspace), tests)):
        raise Unsupported("a part that the formula compares, and then jumps")
    operands = (step.args[-1] for step in subterms(formula) if step.op in (TermOp.DIV, TermOp.LOG))
    if any(is_moved(x) and workspace.ranges.anywhere(x).least_magnitude < _LEAST_DIVISOR for x in operands):
        raise Unsupported("a part in a divisor or a logarithm's operand that may be near 0")


def _is_continuous(workspace: Workspace, choice: Term) -> bool:
    """Whether its arms meet at its threshold, as an ELU's do."""
    if choice.op is not TermOp.ITE or choice.sort is not Sort.REAL or not choice.condition.compares_reals:
        return False
    subject, threshold = sorted(choice.condition.args, key=is_constant)
    then, otherwise = (replace(arm, {subject: threshold}) for arm in choice.arms)
    return bool(knee_of(choice)) or not any(Equality(workspace.normal, then, otherwise).differences(Scope(t.TRUE)))
