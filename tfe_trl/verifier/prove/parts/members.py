"""Pairs the members of a kernel's maximum with those of the formula's, however it is tiled or unrolled.

The pairing is guessed from what the members read. It stands only if it takes in each of the formula's members and no
other, and the caller must still prove that the two sides of each pair are equal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import BINDERS, Term, TermOp, subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.constants import is_plain_constant
from tfe_trl.verifier.prove.goal import same, within
from tfe_trl.verifier.prove.numerics.extended import Number
from tfe_trl.verifier.prove.scope import Scope, conjuncts
from tfe_trl.verifier.prove.solver import Solver
from tfe_trl.verifier.prove.workspace import Workspace

_FEW_MEMBERS, _MOST_EDGES = 8, 6
_MOST_MEMBERS = 128  # as they are written, each of which may stand for many lanes and trips


class Members(NamedTuple):
    """`value`, for each setting of the variables that `scope` adds."""

    value: Term
    scope: Scope


class Maximum(NamedTuple):
    members: list[Members]
    numbers: list[Members]  # such as a start, a padding or a ReLU's 0


class Pair(NamedTuple):
    own: Term
    theirs: Term
    scope: Scope


def maximum_of(workspace: Workspace, term: Term, scope: Scope) -> Maximum:
    """All that it is the greatest of, but for −∞. Raises `Unsupported`."""
    found, solver = Maximum([], []), workspace.solver

    def visit(step: Term, sign: int, scope: Scope) -> None:
        solver.charge()
        if step.op is TermOp.NEG:
            visit(step.operand, -sign, scope)
        elif step.op is (TermOp.MAX if sign > 0 else TermOp.MIN):
            for arg in step.args:
                visit(arg, sign, scope)
        elif step.op is TermOp.MAXOF and sign > 0 and _is_plain(step.count):
            inner, body = scope.open(step)
            visit(body, sign, inner)
        elif step.is_masked and _is_plain(step.condition):
            for taken, arm in zip((step.condition, t.not_(step.condition)), step.arms, strict=True):
                if solver.possible(scope.facts, taken):
                    visit(arm, sign, scope.enter((), taken))
        else:
            value = step if sign > 0 else t.neg(step)
            present = _unless_minus_infinity(workspace.extended.of(value, scope))
            if not _is_plain(present) or len(found.members) > _MOST_MEMBERS:
                raise Unsupported("a maximum whose members are too many, or chosen by floats")
            if solver.possible(scope.facts, present):
                kind = found.numbers if is_plain_constant(value) else found.members
                kind.append(Members(value, scope.enter((), present)))

    visit(term, 1, scope)
    return found


def _unless_minus_infinity(number: Number) -> Term:
    return t.or_(t.not_(number.minus), number.plus, number.nan, number.undefined)


def _is_plain(integer: Term) -> bool:
    return not integer.has_reals and not integer.uses(TermOp.UNDEFINED, TermOp.HOLE)


def is_everywhere(workspace: Workspace, members: Sequence[Members], scope: Scope) -> bool:
    """Whether one of them is always there."""
    solver = workspace.solver
    return solver.holds(scope.facts, t.or_(*[solver.somewhere(scope.facts, *x.scope.beyond(scope)) for x in members]))


def element_for(workspace: Workspace, own: Members, theirs: Members, axes: Sequence[Term], scope: Scope) -> list[Term]:
    """A guess at which of the formula's maxima a kernel's is, from what their first members read."""
    first = dict.fromkeys(own.scope.beyond(scope)[0], t.integer(0))
    their_first = {variable: t.integer(0) for variable in theirs.scope.bound if variable not in axes}
    meet = meeting(substitute(own.value, first), substitute(theirs.value, their_first))
    return solution(workspace.solver, scope.facts, axes, meet)


def paired(workspace: Workspace, own: Sequence[Members], theirs: Members, scope: Scope) -> list[Pair] | None:
    """Both have scopes that are made from `scope`."""
    solver, (variables, domain) = workspace.solver, theirs.scope.beyond(scope)
    places = [t.var(f"place {n} of a member", lo=x.lo, hi=x.hi) for n, x in enumerate(variables)]
    wanted, domain = (substitute(x, dict(zip(variables, places, strict=True))) for x in (theirs.value, domain))
    extents = [t.integer(int(place.hi) + 1) for place in places]
    pairs, reached = [], []
    for value, inner in own:
        meet = t.and_(domain, meeting(value, wanted))
        place = solution(solver, inner.facts, places, meet)
        at = dict(zip(places, place, strict=True))
        if not solver.holds(inner.facts, t.and_(within(place, extents), substitute(meet, at))):
            return None
        lanes, present = inner.beyond(scope)
        reached.append((lanes, t.and_(present, same(places, place))))
        pairs.append(Pair(value, substitute(wanted, at), inner))
    return pairs if _covers(solver, scope.facts, reached, places, domain) else None


def _covers(
    solver: Solver, facts: Term, reached: Sequence[tuple[Sequence[Term], Term]], places: Sequence[Term], domain: Term
) -> bool:
    """Whether some lanes reach each place. For an unrolled window, many small questions beat one large one."""
    ranges = [range(int(place.hi) + 1) for place in places]
    is_unrolled = len(reached) > _FEW_MEMBERS and math.prod(map(len, ranges)) <= _MOST_MEMBERS
    edges = [t.le(*x.args) for x in subterms(domain) if is_unrolled and x.op in EXTREMA and x.free.isdisjoint(places)]
    each = itertools.product(*ranges) if is_unrolled else [()]
    settings = [dict(zip(places, map(t.integer, place), strict=False)) for place in each]
    for sides in itertools.product(*((edge, t.not_(edge)) for edge in edges[:_MOST_EDGES])):
        if not solver.possible(case := t.and_(facts, *sides)):
            continue
        claim = t.or_(t.not_(domain), *[solver.eliminate(case, *each) for each in reached])
        if not all(solver.holds(case, substitute(claim, setting)) for setting in settings):
            return False
    return True


def solution(solver: Solver, facts: Term, unknowns: Sequence[Term], formula: Term) -> list[Term]:
    """A guess. Where each unknown has an equation of its own, it has none of the cases that the solver's would."""
    found = {}
    for gap in (t.sub(*fact.args) for fact in conjuncts(formula) if fact.op is TermOp.EQ):
        for unknown in unknowns:
            stride = linear_parts(gap)[1].get(unknown, 0)
            if stride and (rest := t.sub(gap, t.mul(stride, unknown))).free.isdisjoint(unknowns):
                found[unknown] = t.floordiv(rest if stride < 0 else t.neg(rest), abs(stride))
    return [found[x] for x in unknowns] if len(found) == len(unknowns) else solver.witness(facts, unknowns, formula)


def meeting(own: Term, theirs: Term) -> Term:
    """That they begin to read each tensor at the same element."""
    mine = dict(_first_reads(own))
    return t.and_(*[same(mine[name], index) for name, index in _first_reads(theirs) if name in mine])


def _first_reads(term: Term) -> Iterator[tuple[str, list[Term]]]:
    """For each tensor, the least element that is read outside every sum, or else in the first term of one."""
    start = {node.variable: t.integer(0) for node in subterms(term) if node.op in BINDERS}
    reads = [node for node in subterms(term) if node.reads_a_real]

    def order(read: Term) -> tuple[float, ...]:
        offsets = (linear_parts(substitute(index, start))[0] for index in read.indices)
        return math.inf if read.free & start.keys() else 0, *offsets

    for name in sorted({read.name for read in reads}):
        first = min((read for read in reads if read.name == name), key=order)
        yield name, [substitute(index, start) for index in first.indices]
