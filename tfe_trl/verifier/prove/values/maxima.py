"""Maxima and minima of a tensor's own elements. They round nothing, so two over the same elements are one float."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, subterms, unbound_subterms
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.goal import counter, same, within
from tfe_trl.verifier.prove.proof_state import ProofState
from tfe_trl.verifier.prove.scope import Scope

_OF_AN_EXTREMUM = frozenset({TermOp.MAX, TermOp.MIN, TermOp.MAXOF})


class _Range(NamedTuple):
    """The greatest of `sign` times the elements of `tensor` at which `holds`."""

    tensor: str
    sign: int
    holds: Term


def with_the_formulas_maxima(state: ProofState, value: Term, formula: Term, scope: Scope) -> Term:
    """`value`, with each extremum that one of the formula's equals written as that one, however it was tiled."""
    bound = {node.variable for node in subterms(value) if node.op in BINDERS}
    peaks = [node for node in unbound_subterms(formula) if node.op is TermOp.MAXOF and node.free.isdisjoint(bound)]
    wanted = {peak: found for peak in peaks if (found := _range_of(state, peak, scope))}
    equal: dict[Term, Term] = {}
    inside: set[Term] = set()  # a part of an extremum that has been matched
    for node in unbound_subterms(value) if wanted else ():
        if node.sort is Sort.REAL and node.op in _OF_AN_EXTREMUM and node not in inside:
            is_least = node.op is TermOp.MIN
            own = _range_of(state, t.neg(node) if is_least else node, scope)
            for peak, theirs in wanted.items() if own else ():
                if own and own[:2] == theirs[:2] and _is_one_set(state, scope, own, theirs):
                    equal[node] = t.neg(peak) if is_least else peak
                    inside.update(subterms(node))
                    break
    if equal:
        state.used("maximum_reindex")
    return replace(value, equal)


def _is_one_set(state: ProofState, scope: Scope, a: _Range, b: _Range) -> bool:
    facts = t.and_(scope.facts, within(_element(state, a.tensor), state.goal.shapes[a.tensor]))
    return not any(state.solver.possible(t.and_(facts, x.holds), t.not_(y.holds)) for x, y in ((a, b), (b, a)))


def _element(state: ProofState, tensor: str) -> list[Term]:
    return [counter(f"member{axis}", extent) for axis, extent in enumerate(state.goal.shapes[tensor])]


def _range_of(state: ProofState, peak: Term, scope: Scope) -> _Range | None:
    with suppress(Unsupported):
        leaves = list(_leaves(state, peak, 1, scope))
        reads = [leaf for leaf in leaves if leaf[2].op is TermOp.READ]
        if len(kinds := {(read.name, sign) for _, sign, read in reads}) != 1:
            return None
        ((tensor, sign),) = kinds
        given = state.goal.candidate.inputs[tensor]
        least = given.lo if sign > 0 else -given.hi
        # A start or a padding that no element lies below is harmless, so long as there is an element.
        if any(leaf.op is TermOp.REAL and own * leaf.data > least for _, own, leaf in leaves):
            return None
        element, parts = _element(state, tensor), []
        for inner, _, read in reads:
            variables, domain = inner.beyond(scope)
            if not state.solver.holds(inner.facts, within(read.indices, state.goal.shapes[tensor])):
                return None
            parts.append(state.solver.eliminate(scope.facts, variables, t.and_(domain, same(read.indices, element))))
        axes = [variable for variable in element if variable.op is TermOp.VAR]
        if state.solver.holds(scope.facts, state.solver.eliminate(scope.facts, axes, t.or_(*parts))):
            return _Range(tensor, sign, t.or_(*parts))
    return None


def _leaves(state: ProofState, term: Term, sign: int, scope: Scope) -> Iterator[tuple[Scope, int, Term]]:
    """The reads and numbers of which `sign * term` is the greatest, each with its own sign and where it is one."""
    state.solver.charge()
    if term.op is TermOp.NEG:
        yield from _leaves(state, term.operand, -sign, scope)
    elif term.op is (TermOp.MAX if sign > 0 else TermOp.MIN):
        for arg in term.args:
            yield from _leaves(state, arg, sign, scope)
    elif term.op is TermOp.MAXOF and sign > 0 and not term.count.uses(TermOp.UNDEFINED):
        inner, body = scope.open(term)
        yield from _leaves(state, body, sign, inner)
    elif term.is_masked:
        for taken, arm in zip((term.condition, t.not_(term.condition)), term.arms, strict=True):
            if state.solver.possible(scope.facts, taken):
                yield from _leaves(state, arm, sign, scope.enter((), taken))
    elif term.op in (TermOp.READ, TermOp.REAL):
        yield scope, sign, term
    elif term.op is not TermOp.INF or term.data == sign:
        raise Unsupported("an extremum of other values than a tensor's elements")
