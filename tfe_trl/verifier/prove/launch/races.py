"""Accesses that meet: races, and stores that a later one replaces."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.execution.addresses import without_choices
from tfe_trl.verifier.prove.execution.trace import Access, Barrier, Hazard, Trace
from tfe_trl.verifier.prove.goal import Goal, same, twins
from tfe_trl.verifier.prove.solver import Solver


def races(trace: Trace, goal: Goal, solver: Solver) -> Iterator[Hazard]:
    writable = [access for access in trace.accesses if access.tensor not in goal.candidate.inputs]
    accesses = [case for access in writable for case in without_choices(solver, access)]
    for first, second in itertools.combinations_with_replacement(accesses, 2):
        if first.tensor != second.tensor or (first.stored is None and second.stored is None):
            continue
        own, programs = twins((*second.counters, *second.lanes)), twins(goal.program_variables)
        if first is not second and not solver.possible(first.meets(second, own | programs)):
            continue  # one question without alternatives settles both of those below
        apart = t.not_(same(list(programs), list(programs.values())))
        message = f"two programs may touch the same element of {first.tensor}, and one of them writes it"
        yield Hazard(Obligation.RACE, message, second.position, t.and_(first.meets(second, own | programs), apart))
        ordered = _fenced(first, second, own, trace.barriers)
        if first.time == second.time:
            ordered = same(list(own), list(own.values()))
        message = f"a program may touch an element of {first.tensor} twice, once to write it, with no barrier between"
        yield Hazard(Obligation.RACE, message, second.position, t.and_(first.meets(second, own), t.not_(ordered)))


def _fenced(first: Access, second: Access, rename: dict[Term, Term], barriers: Sequence[Barrier]) -> Term:
    """A barrier runs between the two, on the same trip of any loop that holds both."""
    shared = [c for c in first.counters if c in second.counters]
    between = [b for b in barriers if first.time < b.time < second.time and set(b.place.counters) <= set(shared)]
    return t.and_(same(shared, [rename[c] for c in shared]), t.or_(*[barrier.place.facts for barrier in between]))


def overwritten(store: Access, trace: Trace, solver: Solver) -> Term:
    """Where the program later stores to the same element. Without a barrier that is a race instead."""
    later = [store.hit_by(s) for s in trace.stores_to(store.tensor) if s.time > store.time and trace.barriers]
    hits = [(list(own.values()), meets) for own, meets in later if solver.possible(meets)]
    return t.or_(*[solver.somewhere(store.guard, variables, meets) for variables, meets in hits])
