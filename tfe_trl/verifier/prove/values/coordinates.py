"""The tensor coordinates through which a term depends on some variables."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.term import BINDERS, Term, TermOp
from tfe_trl.verifier.prove.solver import Solver


class Coordinate(NamedTuple):
    tensor: str  # the first tensor and axis that it indexes
    axis: int
    spellings: list[Term]  # equal wherever the facts hold


def indices(term: Term, through_data: bool = False) -> list[tuple[str, int, Term]]:
    """(tensor, axis, index) for each index of a float read that no binder inside `term` moves.

    `through_data`, an index that is loaded gives way to those of its own read.
    """
    seen: set[tuple[Term, frozenset[Term]]] = set()

    def visit(node: Term, bound: frozenset[Term]) -> Iterator[tuple[str, int, Term]]:
        if TermOp.READ not in node.ops or (node, bound) in seen:
            return
        seen.add((node, bound))
        if node.reads_a_real or (through_data and node.op is TermOp.READ):
            for axis, i in enumerate(node.indices):
                if through_data and TermOp.READ in i.ops:
                    yield from visit(i, bound)
                elif i.free.isdisjoint(bound):
                    yield node.name, axis, i
        else:
            for arg in node.args:
                yield from visit(arg, bound | {node.variable} if node.op in BINDERS else bound)

    return sorted(set(visit(term, frozenset())), key=lambda found: (*found[:2], found[2].rank))


def coordinates(
    solver: Solver, facts: Term, term: Term, variables: Collection[Term], through_data: bool = False
) -> list[Coordinate]:
    found: list[Coordinate] = []
    for tensor, axis, index in indices(term, through_data):
        if not index.free.isdisjoint(variables):
            equal = next((c for c in found if solver.holds(facts, t.eq(c.spellings[0], index))), None)
            if equal is None:
                found.append(Coordinate(tensor, axis, [index]))
            else:
                equal.spellings.append(index)
    return found


def with_coordinates(term: Term, places: Sequence[Coordinate], values: Sequence[Term]) -> Term:
    """`term` reading at `values` instead. A binder that shares a variable with them is left as it is."""
    replacements = {s: value for place, value in zip(places, values, strict=True) for s in place.spellings}
    involved = frozenset().union(*(side.free for pair in replacements.items() for side in pair))
    done: dict[Term, Term] = {}

    def visit(node: Term) -> Term:
        if TermOp.READ not in node.ops or (node.op in BINDERS and node.variable in involved):
            return node
        if node not in done:
            own = replacements if node.op is TermOp.READ else {}
            done[node] = t.rebuild(node, [own.get(arg) or visit(arg) for arg in node.args])
        return done[node]

    return visit(term)
