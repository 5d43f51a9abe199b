"""Races, reads of unwritten outputs, and coverage."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, subterms
from tfe_trl.verify.leads import Obligation
from tfe_trl.verify.prove.scope import conjuncts
from tfe_trl.verify.prove.task import Task, counter, for_some, same, twins, within
from tfe_trl.verify.prove.trace import Access, Barrier, Hazard, Trace


def races(trace: Trace, task: Task) -> Iterator[Hazard]:
    accesses = [access for access in trace.accesses if access.tensor in task.spec.outputs]
    for first, second in itertools.combinations_with_replacement(accesses, 2):
        if first.tensor != second.tensor or (first.stored is None and second.stored is None):
            continue
        own, programs = twins((*second.counters, *second.lanes)), twins(task.program_variables)
        apart = t.not_(same(list(programs), list(programs.values())))
        message = f"two programs may touch the same element of {first.tensor}, and one of them writes it"
        yield Hazard(Obligation.RACE, message, second.position, t.and_(_meet(first, second, own | programs), apart))
        ordered = _fenced(first, second, own, trace.barriers)
        if first is second:
            ordered = same(list(own), list(own.values()))
        message = f"a program may touch an element of {first.tensor} twice, once to write it, with no barrier between"
        yield Hazard(Obligation.RACE, message, second.position, t.and_(_meet(first, second, own), t.not_(ordered)))


def _meet(first: Access, second: Access, rename: dict[Term, Term]) -> Term:
    index = [substitute(i, rename) for i in second.index]
    return t.and_(first.guard, substitute(second.guard, rename), same(first.index, index))


def _fenced(first: Access, second: Access, rename: dict[Term, Term], barriers: Sequence[Barrier]) -> Term:
    """A barrier runs between the two, on the same trip of any loop that holds both."""
    shared = [c for c in first.counters if c in second.counters]
    between = [b for b in barriers if first.time < b.time < second.time and set(b.place.counters) <= set(shared)]
    return t.and_(same(shared, [rename[c] for c in shared]), t.or_(*[barrier.place.facts for barrier in between]))


def unwritten_reads(trace: Trace, task: Task) -> Iterator[Hazard]:
    for load in trace.accesses:
        if load.stored is None and load.tensor in task.spec.outputs:
            written = []
            for store in _stores(trace, load.tensor):
                if store.time < load.time:
                    own = twins([*(c for c in store.counters if c not in load.counters), *store.lanes])
                    index = [substitute(i, own) for i in store.index]
                    hit = t.and_(substitute(store.guard, own), same(index, load.index))
                    written.append(for_some(list(own.values()), hit))
            message = f"an element of {load.tensor} may be read before this program has written it"
            yield Hazard(Obligation.DEFINED, message, load.position, t.and_(load.guard, t.not_(t.or_(*written))))


def gap(trace: Trace, task: Task, tensor: str) -> tuple[Term, tuple[Term, ...]]:
    """The condition under which an element is never written, and that element."""
    shape = task.shapes[tensor]
    element = tuple(counter(f"element{axis}", extent) for axis, extent in enumerate(shape))
    written, strided = [], []
    for store in _stores(trace, tensor):
        hit = t.and_(store.guard, same(store.index, element))
        if tile := _tile_number(store, task):
            strided.append(_by_tile_number(hit, tile, store, task))
        else:
            written.append(for_some((*store.counters, *store.lanes), hit))
    covered = t.or_(for_some(task.program_variables, t.or_(*written)), *strided)
    return t.and_(within(element, shape), t.not_(covered)), element


def _tile_number(store: Access, task: Task) -> Term | None:
    """The mix of program and trip that a persistent kernel divides up into tile coordinates."""
    dividends = [node.args[0] for i in store.index for node in subterms(i) if node.op in ("floordiv", "mod")]
    for dividend in reversed(dividends):
        mixes = dividend.free.intersection(store.counters) and dividend.free.intersection(task.program_variables)
        if mixes and dividend.free.isdisjoint(store.lanes) and dividend.lo >= 0 and math.isfinite(dividend.hi):
            return dividend
    return None


def _by_tile_number(hit: Term, tile: Term, store: Access, task: Task) -> Term:
    """Asks which tiles are visited apart from which elements a tile holds. Asked together, they stall the solver."""
    number, runners = t.var("tile number", lo=0, hi=tile.hi), (*task.program_variables, *store.counters)
    for op in ("floordiv", "mod"):
        hit = rewrite(hit, op, lambda node: t.rebuild(node, (number, node.args[1])) if node.args[0] is tile else node)
    visits = [fact for fact in conjuncts(hit) if not fact.free.isdisjoint(runners)]
    holds = [fact for fact in conjuncts(hit) if fact.free.isdisjoint(runners)]
    return for_some((number, *store.lanes), t.and_(*holds, for_some(runners, t.and_(t.eq(number, tile), *visits))))


def _stores(trace: Trace, tensor: str) -> list[Access]:
    return [access for access in trace.accesses if access.tensor == tensor and access.stored is not None]
