"""What the steps of a program so far have left in each tensor, as a term over the task's inputs.

A launch that is safe has a summary. Since it has no race, one program, trip and lane at most make each of its stores
hit an element, and the summary is that store's value there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce

from tfe_trl.spec.solution import Call, Copy, Fill, TorchStep
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES, INTEGER_BITS
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution import floats, totals
from tfe_trl.verifier.prove.execution.addresses import split_offset
from tfe_trl.verifier.prove.execution.literals import Readings, literal
from tfe_trl.verifier.prove.execution.machine import undefined_integer
from tfe_trl.verifier.prove.execution.trace import Access, Identity, Trace
from tfe_trl.verifier.prove.execution.writers import writer_of
from tfe_trl.verifier.prove.goal import Goal, counter, same, within
from tfe_trl.verifier.prove.made import Made
from tfe_trl.verifier.prove.solver import Solver

TICKS_OF_A_STEP = 10**9  # each launch has times of its own, since equal terms are taken for equal floats


def element_of(goal: Goal, tensor: str) -> tuple[Term, ...]:
    return tuple(counter(f"element{axis}", extent) for axis, extent in enumerate(goal.shapes[tensor]))


def at_each_element(store: Access, goal: Goal, solver: Solver) -> tuple[Term, Term]:
    """Where a store that has no race hits `element_of` its tensor, and what it leaves there."""
    element = element_of(goal, store.tensor)
    inside, meets = within(element, goal.shapes[store.tensor]), t.and_(store.guard, same(store.index, element))
    traced = writer_of(solver, inside, [*goal.program_variables, *store.counters, *store.lanes], meets)
    if traced is None or store.stored is None:
        raise Unsupported(f"an element of {store.tensor} that the prover cannot trace to the program that stores it")
    return solver.decide(inside, traced[1]), substitute(store.stored, traced[0])


@dataclass(frozen=True)
class Contents:
    values: Mapping[str, Term] = field(default_factory=dict)  # at `element_of` each tensor that a step has written
    computed: frozenset[str] = frozenset()  # those that a kernel's store has reached
    step: int = 0

    def at(self, goal: Goal, tensor: str, index: Sequence[Term], time: int = -1) -> Term:
        """`index` must lie in the tensor wherever the result is used."""
        if tensor in goal.candidate.inputs:
            return goal.element(tensor, index)
        if tensor in self.values:
            pairs = zip(element_of(goal, tensor), index, strict=True)
            return substitute(self.values[tensor], {name: i for name, i in pairs if name.op is TermOp.VAR})
        why, identity = f"an element of {tensor} that is not written yet", Identity(time, tuple(index))
        bits = INTEGER_BITS.get(goal.candidate.tensors[tensor].dtype)
        return undefined_integer(why, max(bits, 8), identity) if bits else floats.undefined_float(why, identity)

    def after_launch(self, trace: Trace, goal: Goal, solver: Solver) -> Contents:
        values, stores = dict(self.values), [each for each in trace.accesses if each.stored is not None]
        stores = [store for store in stores if solver.possible(store.guard)]
        for store in sorted((each for each in stores if each.replaces), key=lambda store: store.time):
            old = values.get(store.tensor) or self.at(goal, store.tensor, element_of(goal, store.tensor))
            values[store.tensor] = t.ite(*at_each_element(store, goal, solver), old)
        for tensor, combines in sorted({(each.tensor, each.combines) for each in stores if each.combines}):
            atomics = [each for each in stores if (each.tensor, each.combines) == (tensor, combines)]
            old = values.get(tensor) or self.at(goal, tensor, element_of(goal, tensor))
            combined = totals.total if combines == "fadd" else totals.extremum
            values[tensor] = combined(old, atomics, element_of(goal, tensor), goal, solver)
        return Contents(values, self.computed | {store.tensor for store in stores}, self.step + 1)

    def after(self, step: TorchStep, goal: Goal, solver: Solver) -> Contents:
        element, dtype = element_of(goal, step.tensor), goal.candidate.tensors[step.tensor].dtype
        sources: set[str] = set()
        inside, window, own = within(element, goal.shapes[step.tensor]), t.TRUE, element
        if not isinstance(step, Call) and step.window:
            starts, extents = (list(map(goal.bind, side)) for side in zip(*step.window, strict=True))
            own = tuple(map(t.sub, element, starts))
            window = within(own, extents)

        def read(tensor: str, index: Sequence[Term]) -> Term:
            sources.add(tensor)
            return self.at(goal, tensor, index)

        match step:
            case Fill(_, number):
                value = floats.constant(number, Readings(goal)) if DTYPES[dtype].is_float else t.integer(int(number))
            case Copy(_, source, offset, strides):
                flat = reduce(t.add, map(t.mul, map(goal.bind, strides), own), goal.bind(offset))
                inside, shape = t.and_(inside, window), goal.shapes[source]
                if not solver.holds(inside, within(index := split_offset(solver, inside, flat, shape), shape)):
                    raise Unsupported(f"a copy of {source} that the prover cannot show to stay in bounds")
                value = _cast(read(source, index), goal.candidate.tensors[source].dtype, dtype)
            case Call(_, index, formula):
                value = substitute(_with_floats(goal.bind(formula)), dict(zip(index, element, strict=True)))
                value = _cast(_reading(value, read, Made("the library", site=str(self.step))), "f32", dtype)
        if window is not t.TRUE:
            value = t.ite(window, value, read(step.tensor, element))
        computed = self.computed | {step.tensor} if sources & self.computed else self.computed - {step.tensor}
        return replace(self, values={**self.values, step.tensor: value}, computed=computed, step=self.step + 1)


def _with_floats(formula: Term) -> Term:
    """The library has each constant only to fp32."""
    formula = rewrite(formula, TermOp.REAL, lambda number: literal(floats.single(number.data), number))
    return rewrite(formula, TermOp.PI, lambda pi: literal(floats.single(Fraction(math.pi)), pi))


def _reading(term: Term, read: Callable[[str, Sequence[Term]], Term], made: Made) -> Term:
    """With what each tensor holds. A sum's variable gets its bounds, and a name that nothing inside it has."""
    if term.op is TermOp.READ:
        return read(term.name, term.indices)
    if term.op in BINDERS:
        variable = counter(f"of a call {term.height}", term.count)
        body = _reading(substitute(term.body, {term.variable: variable}), read, made)
        return t.binder(term.op, variable, term.count, body, made) if variable.op is TermOp.VAR else body
    return t.rebuild(term, [_reading(arg, read, made) for arg in term.args]) if TermOp.READ in term.ops else term


def _cast(value: Term, source: str, target: str) -> Term:
    old, new = DTYPES[source], DTYPES[target]
    if source == target or (old.is_float == new.is_float and old.bits < new.bits):
        return value
    if (
        value.sort is Sort.INT
        and not new.is_float
        and -new.largest * (target != "i1") <= value.lo <= value.hi <= new.largest
    ):
        return value
    if not new.is_float:
        raise Unsupported(f"a cast from {source} to {target} that may not keep the value")
    return floats.rounded(t.to_real(value), target)
