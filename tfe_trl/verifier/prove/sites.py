"""From a formula to points at which to run the kernel, and to the shapes at which it holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.leads import Site
from tfe_trl.verifier.prove.goal import twins
from tfe_trl.verifier.prove.workspace import Workspace

Element = tuple[str, Sequence[Term]]


class Sites:
    def __init__(self, workspace: Workspace) -> None:
        self._solver, self._goal = workspace.solver, workspace.goal
        self._dimensions = list(self._goal.dimensions.values())

    def where(self, formula: Term, element: Element | None = None, suspects: Sequence[Term] = ()) -> tuple[Site, ...]:
        """The smallest shape, and an ordinary one, since the smallest may be too small for a fault to show."""
        ordinary = t.and_(*[t.le(_ordinary(d, d in self._goal.symbolic_strides), d) for d in self._dimensions])
        points = [self._solver.point(f, self._dimensions) for f in (formula, t.and_(formula, ordinary))]
        sites = [self._site(point, formula, element, suspects) for point in points if point is not None]
        return tuple(sites[:1] if len(sites) == 2 and sites[0].shape == sites[1].shape else sites)

    def _site(self, point: Mapping[Term, int], fact: Term, element: Element | None, suspects: Sequence[Term]) -> Site:
        """With the programs that `fact` speaks of."""

        def number(term: Term) -> int | None:
            term = _at(term, {v: int(max(v.lo, 0)) for v in term.free} | dict(point))
            return int(term.data) if term.op is TermOp.INT else None

        def flat(read: Term) -> int | None:
            offset = t.integer(0)
            for index, extent in zip(read.indices, self._goal.shapes[read.name], strict=True):
                offset = t.add(t.mul(offset, extent), index)
            offset_value, size = number(offset), number(self._goal.size(read.name))
            return offset_value if offset_value is not None and 0 <= offset_value < (size or 0) else None

        def program(rename: Mapping[Term, Term]) -> tuple[int, int, int]:
            x, y, z = (number(substitute(p, rename)) or 0 for p in self._goal.program_ids)
            return x, y, z

        other = twins(self._goal.program_variables)
        programs = [program({})] if not fact.free.isdisjoint(other) else []
        programs += [program(other)] if not fact.free.isdisjoint(other.values()) else []
        loaded = [(read, flat(read)) for read in point if read.op is TermOp.READ]
        index = [] if element is None else [n for i in element[1] if (n := number(i)) is not None]
        return Site(
            shape={name: point[dimension] for name, dimension in self._goal.dimensions.items()},
            programs=tuple(programs),
            element=(element[0], tuple(index)) if element and len(index) == len(element[1]) else None,
            pokes=tuple((read.name, at, point[read]) for read, at in loaded if at is not None),
            suspects=tuple((read.name, at) for read in suspects if (at := flat(read)) is not None),
        )


def _at(term: Term, point: Mapping[Term, int]) -> Term:
    term = rewrite(term, TermOp.READ, lambda read: t.integer(point[read]) if read in point else read)
    return substitute(term, {v: t.integer(point[v]) for v in term.free if v in point})


def _ordinary(dimension: Term, is_row_length: bool) -> int:
    return int(min(dimension.hi, 1500 if is_row_length else 70))
