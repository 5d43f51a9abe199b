"""Parts that a kernel computes on its way to one store.

If a part is the formula's within the rounding bound, it is that step as the formula lets it be computed. What follows
is then held against the rest of the formula with that very float.
"""

from __future__ import annotations

from functools import partial

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import UNIT
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.intervals import hull, is_exact
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Budget, Unsupported
from tfe_trl.verifier.prove.execution.literals import literal
from tfe_trl.verifier.prove.fusion import has_one_use
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.parts import uses
from tfe_trl.verifier.prove.parts.claims import Claim, with_reads
from tfe_trl.verifier.prove.parts.copies import is_one_float, may_end_unrounded
from tfe_trl.verifier.prove.parts.instances import FROM_A_PART, unused_name
from tfe_trl.verifier.prove.parts.maxima import find_maximum
from tfe_trl.verifier.prove.parts.members import Pair
from tfe_trl.verifier.prove.parts.operands import find_operand, operands
from tfe_trl.verifier.prove.rounding.approximations import compared
from tfe_trl.verifier.prove.rounding.bound import Bound, bound_of
from tfe_trl.verifier.prove.rounding.error import Carried, NoBound
from tfe_trl.verifier.prove.rounding.formula import MOST_WITHOUT_A_SUM
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.solver import renew_operations
from tfe_trl.verifier.prove.workspace import Workspace

_MOST_STEPS = 2 * MOST_WITHOUT_A_SUM  # what an exponent may have, and a function of it
_ONE_UNLESS_FUSED = literal(1 + UNIT, t.ONE)  # a use may leave out the last rounding of a product


class ByParts:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._budget = workspace, Budget(budgets.PARTS, "parts")
        self._allowed: list[str] = []

    def allowances(self, value: Term, formula: Term, facts: Term) -> list[str]:
        """Raises `Stopped` if it is not shown to be the formula, or `NoBound`."""
        task = self._workspace.goal.candidate
        if task.problem.dtype != "f32" or facts.has_reals or TermOp.LEAST in value.ops:
            raise Unsupported("parts of this task")
        if TermOp.MAXOF not in formula.ops and not operands(value, formula):
            raise Unsupported("a formula that has no part to go on from")
        try:
            self._by_parts(Claim(value, formula, facts, task))
        finally:
            renew_operations()  # for the proof of the whole, which may yet succeed
        self._workspace.used(FROM_A_PART)
        return self._allowed

    def bound_of_part(self, value: Term, part: Term, facts: Term) -> Bound:
        """Likewise, for one that the formula goes on from."""
        try:
            bound = self._as_a_part(Claim(value, part, facts, self._workspace.goal.candidate))
        finally:
            renew_operations()
        return bound._replace(allowed=self._allowed)

    def _as_a_part(self, claim: Claim) -> Bound:
        if (bound := self._proved(claim)).error.steps > _MOST_STEPS:
            raise NoBound(claim.value, "{} is rounded too often")
        return bound

    def _workspace_for(self, claim: Claim) -> Workspace:
        """Its own, since ranges hold only if the rounding bound has checked what they presumed."""
        self._budget.spend()
        workspace = Workspace(Goal(claim.task, self._workspace.goal.numbering), self._workspace.flushes)
        workspace.rules = self._workspace.rules
        return workspace

    def _proved(self, claim: Claim) -> Bound:
        if TermOp.MAXOF in claim.formula.ops:
            return self._by_parts(claim)
        try:
            return self._whole(claim)
        except (NoBound, Unsupported):
            if not operands(claim.value, claim.formula):
                raise
            return self._by_parts(claim)

    def _whole(self, claim: Claim) -> Bound:
        workspace, scope = self._workspace_for(claim), Scope(claim.facts)
        workspace.goal.expect_sums_of(claim.value, claim.formula)
        workspace.ranges.sharpener.learn_from(claim.formula)
        number = workspace.extended.of(claim.value, scope)
        if workspace.solver.possible(scope.facts, t.not_(number.finite)):
            raise Unsupported("a part that may be infinite, NaN or undefined")
        value, differences = compared(workspace.ranges, number.value, claim.formula, scope)
        if differences:
            raise Unsupported("a part that is not shown to be the formula's")
        bound = bound_of(workspace, value, claim.formula, scope, "f32")
        self._allowed += bound.allowed
        return bound

    def _by_parts(self, claim: Claim) -> Bound:
        kind, find = ("maximum", find_maximum) if TermOp.MAXOF in claim.formula.ops else ("operand", find_operand)
        name = unused_name(kind, claim.task)
        value, formula, part, copies, others = find(workspace := self._workspace_for(claim), claim, name)
        pairs = [pair for copy in copies for pair in copy.pairs]
        bounds = [self._as_a_part(_of_a_pair(claim, pair, name)) for pair in pairs]
        if not (interval := hull(filter(None, (others, *(bound.interval for bound in bounds))))).fits("f32"):
            raise Unsupported("a part whose range is not known")
        error = Carried(*map(max, zip(*(bound.error for bound in bounds), strict=True)))
        rest = Claim(value, formula, claim.facts, part.given_in(claim.task, interval, error))
        if not all(is_exact(pair.own) for pair in pairs):
            is_agreed = is_one_float(copies, claim.task.inputs)
            self._check_uses(rest, name, pairs, is_agreed)
            if not is_agreed and not has_one_use(value, lambda step: step.reads_a_real and step.name == name):
                raise NoBound(pairs[0].own, "{} may be another float in each of its uses")
            if any(may_end_unrounded(workspace.solver, pair) for pair in pairs):
                value = with_reads(value, name, lambda read: t.mul(read, _ONE_UNLESS_FUSED))
            value = rewrite(value, TermOp.GUESS, partial(_settled, name))
            formula = with_reads(formula, name, lambda read: t.mul(read, t.ONE))  # which is no input's exact value
        return self._proved(rest._replace(value=value, formula=formula))

    def _check_uses(self, rest: Claim, name: str, pairs: list[Pair], is_agreed: bool) -> None:
        workspace = Workspace(Goal(rest.task, self._workspace.goal.numbering))
        steps = (step for _, theirs, scope in pairs for step in uses.dots_in(theirs, scope) or [(theirs, scope)])
        is_left = any(uses.is_left_in(workspace.solver, rest.formula, Scope(rest.facts), *step) for step in steps)
        if is_left and not (is_agreed and uses.is_computed_alike(rest.value, [pair.own for pair in pairs])):
            raise NoBound(pairs[0].own, "{} is also computed in another way, whose errors would not cancel")
        if not all(uses.errs_as_the_model(pair.own, pair.theirs) for pair in pairs):
            uses.refuse_sensitive_uses(workspace, rest.formula, name)


def _settled(name: str, guess: Term) -> Term:
    """A comparison of the part's own float is exact, since nothing is fused into one."""
    test = rewrite(guess.operand, TermOp.MUL, lambda step: step.left if step.right is _ONE_UNLESS_FUSED else step)
    return test if name in tensors(test) and all(map(is_exact, test.args)) else guess


def _of_a_pair(claim: Claim, pair: Pair, name: str) -> Claim:
    """With names for its lanes that no scope will use again."""
    lanes = {x: t.var(f"{x.name} of {name} {claim.facts.rank}", lo=x.lo, hi=x.hi) for x in pair.scope.bound}
    value, formula, facts = (substitute(x, lanes) for x in (pair.own, pair.theirs, pair.scope.facts))
    return claim._replace(value=value, formula=formula, facts=facts)
