"""Finds the formula's outermost maximum in a kernel's value. It moves no further than its members do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.goal import within
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.parts.claims import Claim, Found, with_reads
from tfe_trl.verifier.prove.parts.copies import Copy
from tfe_trl.verifier.prove.parts.instances import Part, outermost, with_operands
from tfe_trl.verifier.prove.parts.members import Members, element_for, is_everywhere, maximum_of, paired
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace


def find_maximum(workspace: Workspace, claim: Claim, name: str) -> Found:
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
    formula = with_reads(formula, name, lambda read: reduce(t.maximum, [x.value for x in numbers], read))
    is_all_computed = not axes and any(copy.scope == top for copy in copies)
    return Found(value, formula, part, copies, None if is_all_computed else workspace.ranges.anywhere(members[0].value))


def _numbers_of(workspace: Workspace, numbers: Sequence[Members], scope: Scope) -> Iterator[Term]:
    """Each where it is a member."""
    for number in sorted({x.value for x in numbers}, key=by_rank):
        places = [x for x in numbers if x.value is number]
        where = t.or_(*[workspace.solver.somewhere(scope.facts, *x.scope.beyond(scope)) for x in places])
        yield t.ite(workspace.solver.decide(scope.facts, where), number, t.MINUS_INFINITY)
