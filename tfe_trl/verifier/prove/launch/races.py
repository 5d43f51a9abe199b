"""Accesses that meet: races, and stores that a later one replaces."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.opcodes import CASTS, COMPARISONS, EXACT, INTEGER, ROUNDED, Opcode
from tfe_trl.terms.term import Term
from tfe_trl.triton_ir.program import Op, Program, Value
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.execution.addresses import without_choices
from tfe_trl.verifier.prove.execution.trace import Access, Barrier, Hazard, Trace
from tfe_trl.verifier.prove.goal import Goal, same, twins
from tfe_trl.verifier.prove.solver import Solver

_LANEWISE = CASTS | COMPARISONS | EXACT | INTEGER | ROUNDED | {Opcode.SELECT}


def races(trace: Trace, goal: Goal, solver: Solver, updates: Collection[tuple[int, int]] = ()) -> Iterator[Hazard]:
    """`updates` are those of `in_place_updates`."""
    writable = [access for access in trace.accesses if access.tensor not in goal.candidate.inputs]
    accesses = [case for access in writable for case in without_choices(solver, access)]
    for first, second in itertools.combinations_with_replacement(accesses, 2):
        if first.tensor != second.tensor or (first.stored is None and second.stored is None):
            continue
        own, programs = twins((*second.counters, *second.lanes)), twins(goal.program_variables)
        if first.combines != second.combines:  # even past a barrier, since a summary has no order between the two
            message = f"an element of {first.tensor} may get both an atomic and another kind of access in one launch"
            yield Hazard(Obligation.RACE, message, second.position, first.meets(second, own | programs))
        if first.combines or second.combines:
            continue
        if first is not second and not solver.possible(first.meets(second, own | programs)):
            continue  # one question without alternatives settles both of those below
        apart = t.not_(same(list(programs), list(programs.values())))
        message = f"two programs may touch the same element of {first.tensor}, and one of them writes it"
        yield Hazard(Obligation.RACE, message, second.position, t.and_(first.meets(second, own | programs), apart))
        ordered = _fenced(first, second, own, trace.barriers)
        if first.time == second.time:
            ordered = same(list(own), list(own.values()))
        elif (first.position, second.position) in updates and _is_next(first, second, accesses):
            ordered = t.or_(ordered, same(list(own), list(own.values())))
        message = f"a program may touch an element of {first.tensor} twice, once to write it, with no barrier between"
        yield Hazard(Obligation.RACE, message, second.position, t.and_(first.meets(second, own), t.not_(ordered)))


def _is_next(load: Access, store: Access, accesses: Sequence[Access]) -> bool:
    """On the same trip, if their loop is unrolled."""
    between = (each for each in accesses if load.time < each.time < store.time)
    return load.time < store.time and not any(each.position in (load.position, store.position) for each in between)


def in_place_updates(program: Program) -> set[tuple[int, int]]:
    """The positions of each load whose lanes go, each on its own, into the value of one store and nowhere else.

    Whichever thread stores a lane has first been given what was loaded there, so the two need no barrier.
    """
    found = set()
    for block in (program.body, *(region for op in program.walk() for region in op.regions)):
        for at, load in enumerate(block.ops):
            if load.name is Opcode.LOAD and (store := _sole_use(load, block.ops[at + 1 :], block.yields)):
                found.add((load.position, store.position))
    return found


def _sole_use(load: Op, later: Sequence[Op], yields: Sequence[Value]) -> Op | None:
    derived, uses = set(load.results), []
    for op in later:
        inner = [each for region in op.regions for each in region.walk()]
        regions = [region for each in (op, *inner) for region in each.regions]
        read = {*op.operands, *(v for each in inner for v in each.operands), *(v for r in regions for v in r.yields)}
        if op.name in _LANEWISE and not derived.isdisjoint(read):
            derived.update(op.results)
        elif not derived.isdisjoint(read):
            uses.append(op)
    is_stored = len(uses) == 1 and uses[0].name is Opcode.STORE and derived.isdisjoint(uses[0].operands[::2])
    return uses[0] if is_stored and derived.isdisjoint(yields) else None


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
