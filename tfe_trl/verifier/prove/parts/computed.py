"""Parts that a kernel computes: the formula's maxima, and the dots that it goes on from.

A maximum moves no further than its members do. So if each is the formula's, within the rounding bound, the maximum is
the formula's as it may be computed, and what follows is held against the rest of the formula with that very float.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from typing import NamedTuple

from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import UNIT
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import replace, rewrite, substitute
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, subterms, unbound_subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.intervals import Interval, hull, is_a_dot, is_exact, unmasked
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Budget, Unsupported
from tfe_trl.verifier.prove.execution.literals import literal
from tfe_trl.verifier.prove.fusion import fusable, has_one_use
from tfe_trl.verifier.prove.goal import Goal, within
from tfe_trl.verifier.prove.made import roundings_in_a_total
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.parts.copies import Copy, is_one_float
from tfe_trl.verifier.prove.parts.instances import FROM_A_PART, Part, outermost, unused_name, with_operands
from tfe_trl.verifier.prove.parts.members import Members, Pair, element_for, is_everywhere, maximum_of, paired
from tfe_trl.verifier.prove.rounding.approximations import compared
from tfe_trl.verifier.prove.rounding.bound import Bound, bound_of
from tfe_trl.verifier.prove.rounding.error import Carried, NoBound
from tfe_trl.verifier.prove.rounding.factors import is_a_linear_sum
from tfe_trl.verifier.prove.rounding.formula import MOST_WITHOUT_A_SUM
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.solver import renew_operations
from tfe_trl.verifier.prove.workspace import Workspace

_MOST_STEPS = 2 * MOST_WITHOUT_A_SUM  # what an exponent may have, and a function of it
_ONE_UNLESS_FUSED = literal(1 + UNIT, t.ONE)  # a use may leave out the last rounding of a product


class _Claim(NamedTuple):
    """That `value` is `formula`, within the rounding bound, wherever the `facts` hold."""

    value: Term
    formula: Term
    facts: Term
    task: Candidate


class _Found(NamedTuple):
    value: Term  # the kernel's, which reads the part
    formula: Term  # likewise
    part: Part
    copies: list[Copy]
    others: Interval | None = None  # of its elements that the kernel may not compute


class ByParts:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._budget = workspace, Budget(budgets.PARTS, "parts")
        self._allowed: list[str] = []

    def allowances(self, value: Term, formula: Term, facts: Term) -> list[str]:
        """Raises `Stopped` if it is not shown to be the formula, or `NoBound`."""
        task = self._workspace.goal.candidate
        if task.problem.dtype != "f32" or facts.has_reals or TermOp.LEAST in value.ops:
            raise Unsupported("parts of this task")
        if TermOp.MAXOF not in formula.ops and not _dots(value, formula):
            raise Unsupported("a formula that has no part to go on from")
        try:
            self._by_parts(_Claim(value, formula, facts, task))
        finally:
            renew_operations()  # for the proof of the whole, which may yet succeed
        self._workspace.used(FROM_A_PART)
        return self._allowed

    def bound_of_part(self, value: Term, part: Term, facts: Term) -> Bound:
        """Likewise, for one that the formula goes on from."""
        try:
            bound = self._as_a_part(_Claim(value, part, facts, self._workspace.goal.candidate))
        finally:
            renew_operations()
        return bound._replace(allowed=self._allowed)

    def _as_a_part(self, claim: _Claim) -> Bound:
        if (bound := self._proved(claim)).error.steps > _MOST_STEPS:
            raise NoBound(claim.value, "{} is rounded too often")
        return bound

    def _workspace_for(self, claim: _Claim) -> Workspace:
        """Its own, since ranges hold only if the rounding bound has checked what they presumed."""
        self._budget.spend()
        workspace = Workspace(Goal(claim.task, self._workspace.goal.numbering), self._workspace.flushes)
        workspace.rules = self._workspace.rules
        return workspace

    def _proved(self, claim: _Claim) -> Bound:
        if TermOp.MAXOF in claim.formula.ops:
            return self._by_parts(claim)
        try:
            return self._whole(claim)
        except NoBound:
            if not _dots(claim.value, claim.formula):
                raise
            return self._by_parts(claim)

    def _whole(self, claim: _Claim) -> Bound:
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

    def _by_parts(self, claim: _Claim) -> Bound:
        kind, find = ("maximum", _maximum) if TermOp.MAXOF in claim.formula.ops else ("dot", _dot)
        name = unused_name(kind, claim.task)
        value, formula, part, copies, others = find(self._workspace_for(claim), claim, name)
        pairs = [pair for copy in copies for pair in copy.pairs]
        bounds = [self._as_a_part(_of_a_pair(claim, pair, name)) for pair in pairs]
        if not (interval := hull(filter(None, (others, *(bound.interval for bound in bounds))))).fits("f32"):
            raise Unsupported("a part whose range is not known")
        if not all(is_exact(pair.own) for pair in pairs):
            if not is_one_float(copies, claim.task.inputs) and not has_one_use(
                value, lambda step: step.reads_a_real and step.name == name
            ):
                raise NoBound(pairs[0].own, "{} may be another float in each of its uses")
            if any(fusable(pair.own) for pair in pairs):
                value = _with_reads(value, name, lambda read: t.mul(read, _ONE_UNLESS_FUSED))
            formula = _with_reads(formula, name, lambda read: t.mul(read, t.ONE))  # which is no input's exact value
        error = Carried(*map(max, zip(*(bound.error for bound in bounds), strict=True)))
        return self._proved(_Claim(value, formula, claim.facts, part.given_in(claim.task, interval, error)))


def _with_reads(term: Term, name: str, change: Callable[[Term], Term]) -> Term:
    return rewrite(term, TermOp.READ, lambda read: change(read) if read.name == name else read)


def _of_a_pair(claim: _Claim, pair: Pair, name: str) -> _Claim:
    """With names for its lanes that no scope will use again."""
    lanes = {x: t.var(f"{x.name} of {name} {claim.facts.rank}", lo=x.lo, hi=x.hi) for x in pair.scope.bound}
    value, formula, facts = (substitute(x, lanes) for x in (pair.own, pair.theirs, pair.scope.facts))
    return claim._replace(value=value, formula=formula, facts=facts)


def _maximum(workspace: Workspace, claim: _Claim, name: str) -> _Found:
    top, solver = Scope(claim.facts), workspace.solver
    peak, around = max(
        outermost(claim.formula, top, lambda step: step.op is TermOp.MAXOF), key=lambda found: len(found[1].bound)
    )
    bound = [x for x in around.bound if x in peak.free]
    axes = [t.var(f"axis{n} of {name}", lo=0, hi=x.hi) for n, x in enumerate(bound)]
    peak, shape = substitute(peak, dict(zip(bound, axes, strict=True))), [t.integer(int(x.hi) + 1) for x in axes]
    members, numbers = maximum_of(workspace, peak, top)
    if len(members) != 1 or any(x.scope.facts is not members[0].scope.facts for x in numbers):
        raise Unsupported("a maximum of the formula that has members of several kinds")
    copies: list[Copy] = []

    def read_for(step: Term, scope: Scope) -> Term | None:
        own = maximum_of(workspace, step, scope)
        if not own.members or any(tensors(x.value) != tensors(peak) for x in own.members):
            return None
        index = element_for(workspace, own.members[0], members[0], axes, scope)
        if not solver.holds(scope.facts, within(index, shape)) or not is_everywhere(workspace, own.members, scope):
            return None
        theirs = maximum_of(workspace, substitute(peak, dict(zip(axes, index, strict=True))), scope).members
        if len(theirs) != 1 or (pairs := paired(workspace, own.members, theirs[0], scope)) is None:
            return None
        copies.append(Copy(pairs, scope))
        return reduce(t.maximum, _numbers_of(workspace, own.numbers, scope), t.read(name, index))

    @cache
    def visit(step: Term, scope: Scope) -> Term:
        if not step.uses(TermOp.MAXOF, *EXTREMA) or not tensors(peak) <= tensors(step):
            return step
        if step.sort is Sort.REAL and step.op in (TermOp.MAXOF, *EXTREMA):
            is_least = step.op is TermOp.MIN
            if read := read_for(t.neg(step) if is_least else step, scope):
                return t.neg(read) if is_least else read
        return with_operands(step, scope, lambda operand, inner: visit(operand, inner.about(operand)))

    value, part = visit(claim.value, top), Part(workspace, name, axes, peak, shape)
    formula = part.read_in(claim.formula, top)
    if not copies or name not in tensors(formula):
        raise Unsupported("a maximum that the kernel is not shown to take")
    formula = _with_reads(formula, name, lambda read: reduce(t.maximum, [x.value for x in numbers], read))
    is_all_computed = not axes and any(copy.scope == top for copy in copies)
    return _Found(
        value, formula, part, copies, None if is_all_computed else workspace.ranges.anywhere(members[0].value)
    )


def _numbers_of(workspace: Workspace, numbers: Sequence[Members], scope: Scope) -> Iterator[Term]:
    """Each where it is a member."""
    for number in sorted({x.value for x in numbers}, key=by_rank):
        places = [x for x in numbers if x.value is number]
        where = t.or_(*[workspace.solver.somewhere(scope.facts, *x.scope.beyond(scope)) for x in places])
        yield t.ite(workspace.solver.decide(scope.facts, where), number, t.MINUS_INFINITY)


def has_one_dot(step: Term) -> bool:
    """Of a formula: or one convolution, whose results no other reduction joins."""
    reductions = [node for node in subterms(step) if node.op in BINDERS]
    is_one = 0 < len(reductions) == step.height and all(x.op is TermOp.SUM for x in reductions)
    return is_one and all(is_a_dot(x) or unmasked(x.body).op is TermOp.SUM for x in reductions)


def _dots(value: Term, formula: Term) -> tuple[Term, Term] | None:
    """A kernel's whole dot, with its bias, and the formula's, if that goes on from it."""

    @cache
    def linear_sums(step: Term) -> frozenset[Term]:
        if is_a_linear_sum(step):
            return frozenset([step])
        return frozenset().union(*map(linear_sums, step.args if TermOp.SUM in step.ops else ()))

    def wholes(term: Term) -> list[Term]:
        # What a running total takes in is no float of its own.
        joined = {arg for step in subterms(term) if roundings_in_a_total(step) for arg in step.args}
        return sorted(linear_sums(term).intersection(unbound_subterms(term)) - joined - {term}, key=by_rank)

    for own in wholes(value):
        theirs = [step for step in wholes(formula) if tensors(step) == tensors(own) and has_one_dot(step)]
        if len(theirs) == 1:
            return own, theirs[0]
    return None


def _dot(workspace: Workspace, claim: _Claim, name: str) -> _Found:
    if (found := _dots(claim.value, claim.formula)) is None:
        raise Unsupported("a formula that has no part to go on from")
    (own, theirs), read, top = found, t.read(name, []), Scope(claim.facts)
    value, formula = replace(claim.value, {own: read}), replace(claim.formula, {theirs: read})
    return _Found(value, formula, Part(workspace, name, [], theirs, []), [Copy([Pair(own, theirs, top)], top)])
