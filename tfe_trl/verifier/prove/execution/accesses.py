"""Loads and stores: their obligations, their record in the trace, and the value that a load gives."""

from __future__ import annotations

from collections.abc import Iterator

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import FLOAT_BITS, INTEGER_BITS, byte_width
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution import words
from tfe_trl.verifier.prove.execution.addresses import split_offset
from tfe_trl.verifier.prove.execution.executor import Executor
from tfe_trl.verifier.prove.execution.tiles import Tile, lane_variables, targets
from tfe_trl.verifier.prove.execution.trace import Access, Control, Place
from tfe_trl.verifier.prove.execution.writers import writer_of
from tfe_trl.verifier.prove.goal import within
from tfe_trl.verifier.prove.rounding.error import NARROW_ACCUMULATOR


def load(executor: Executor, op: Op, operands: list[Tile], place: Place) -> Term:
    mask = operands[1].term if operands[1:] else t.TRUE
    cases = [
        (where, _loaded(executor, op, tensor, operands[0].term, t.and_(mask, where), place))
        for tensor, where in _targets(executor, op, operands[0], mask, place)
    ]
    value = cases.pop()[1]
    for where, case in reversed(cases):
        value = t.ite(where, case, value)
    other = operands[2].term if operands[2:] else executor.undefined(op, "a masked lane loaded without `other`", place)
    return t.ite(mask, value, other)


def _loaded(executor: Executor, op: Op, tensor: str, address: Term, mask: Term, place: Place) -> Term:
    goal, offsets = executor.goal, _elements(executor, op, tensor, address, mask, place)
    accesses = [_record(executor, op, tensor, offset, mask, place, None) for offset in offsets]
    values = [
        goal.element(tensor, a.index) if tensor in goal.candidate.inputs else _last_stored(executor, a)
        for a in accesses
    ]
    dtype = goal.candidate.tensors[tensor].dtype
    is_packed = op.results[0].type.element != _in_memory(dtype)
    return words.packed(values, dtype, executor.identity(op, place)) if is_packed else values[0]


def store(executor: Executor, op: Op, operands: list[Tile], place: Place) -> None:
    mask = operands[2].term if operands[2:] else t.TRUE
    for tensor, where in _targets(executor, op, operands[0], mask, place):
        _store(executor, op, tensor, operands[0].term, operands[1].term, t.and_(mask, where), place)


def _store(executor: Executor, op: Op, tensor: str, address: Term, value: Term, mask: Term, place: Place) -> None:
    candidate, offsets = executor.goal.candidate, _elements(executor, op, tensor, address, mask, place)
    if tensor in candidate.inputs:
        executor.require(Obligation.BOUNDS, op, t.and_(place.facts, mask), t.FALSE, f"the input {tensor} is written")
    dtype = candidate.tensors[tensor].dtype
    for i, offset in enumerate(offsets):
        is_packed = op.operands[0].type.element != _in_memory(dtype)
        stored = words.unpacked(value, i, len(offsets), dtype) if is_packed else value
        if dtype == "i1" and not 0 <= stored.lo <= stored.hi <= 1:
            raise Unsupported(f"a store to {tensor} of a byte that may be neither 0 nor 1")
        access = _record(executor, op, tensor, offset, mask, place, stored)
        if access.combines:
            _check_atomic(executor, op, access, stored)


def _check_atomic(executor: Executor, op: Op, atomic: Access, value: Term) -> None:
    if FLOAT_BITS[op.operands[0].type.element] < 32:
        executor.require(Obligation.NUMERICS, op, atomic.guard, t.FALSE, NARROW_ACCUMULATOR)
    old = executor.contents.at(executor.goal, atomic.tensor, atomic.index, atomic.time)
    executor.steer("the total of an atomic", op, atomic.guard, old)
    if atomic.combines != "fadd":  # it compares bits, by which a NaN wins or loses as its sign happens to be
        executor.trace.infinity_tests += [Control("an atomic", op.position, atomic.guard, x) for x in (value, old)]


def _in_memory(dtype: str) -> str:
    """Triton loads and stores a bool as a byte."""
    return "i8" if dtype == "i1" else dtype


def _targets(executor: Executor, op: Op, pointer: Tile, mask: Term, place: Place) -> Iterator[tuple[str, Term]]:
    executor.steer("a mask", op, place.facts, mask)
    for tensor, where in targets(pointer.tensor):
        if tensor is None:
            raise Unsupported("an access through a pointer that was never set")
        executor.steer("an address", op, t.and_(place.facts, mask), where)
        yield tensor, where


def _elements(executor: Executor, op: Op, tensor: str, address: Term, mask: Term, place: Place) -> list[Term]:
    """The offsets of the elements that one lane touches: several, through a wider integer."""
    element = op.operands[0].type.element
    guard, dtype = t.and_(place.facts, mask), executor.goal.candidate.tensors[tensor].dtype
    executor.steer("an address", op, guard, address)
    count = byte_width(element) // byte_width(dtype)
    if element != _in_memory(dtype) and not (count and element in INTEGER_BITS and dtype not in INTEGER_BITS):
        raise Unsupported(f"{tensor} is accessed as {element}, which is not its dtype")
    aligned = t.eq(t.mod(address, byte_width(element)), 0)
    executor.require(Obligation.BOUNDS, op, guard, aligned, f"the {op.name} of {tensor} may be misaligned")
    return [t.add(t.floordiv(address, byte_width(dtype)), i) for i in range(count)]


def _record(
    executor: Executor, op: Op, tensor: str, offset: Term, mask: Term, place: Place, stored: Term | None
) -> Access:
    guard, shape = t.and_(place.facts, mask), executor.goal.shapes[tensor]
    index = split_offset(executor.workspace.solver, guard, offset, shape)
    message = f"the {op.name} of {tensor} may be out of bounds"
    executor.require(Obligation.BOUNDS, op, guard, within(index, shape), message)
    lanes = lane_variables(op.operands[0].type.shape)
    combines = op.attrs.get("combines")
    access = Access(op.position, next(executor.clock), tensor, guard, place.counters, lanes, index, stored, combines)
    executor.trace.accesses.append(access)
    return access


def _last_stored(executor: Executor, load: Access) -> Term:
    """What this program last put there, or else an earlier step.

    A store by another program, or on another trip, is a race and found as one.
    """
    solver = executor.workspace.solver
    value = executor.contents.at(executor.goal, load.tensor, load.index, load.time)
    for earlier in executor.trace.stores_to(load.tensor):
        own, meets = load.hit_by(earlier)
        if earlier.stored is None or not solver.possible(load.guard, meets):
            continue
        if (traced := writer_of(solver, load.guard, list(own.values()), meets)) is None:
            raise Unsupported(f"a load of {load.tensor} whose element the prover cannot trace to one store")
        writer, found = traced
        stored = substitute(earlier.stored, {v: writer[twin] for v, twin in own.items()})
        value = t.ite(solver.decide(load.guard, found), stored, value)
        executor.workspace.used("load_after_store")
    return value
