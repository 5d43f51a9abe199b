"""Loops, run once for a symbolic iteration.

What an integer or pointer gains on each trip is guessed from a first pass and then checked by induction. Floats, and
the integers that they choose, are carried as holes, which `accumulators` fills. A loop that has no such summary is
unrolled if it is short.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import INTEGER_BITS
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make, subterms
from tfe_trl.terms.term_ops import COMPARISONS
from tfe_trl.triton_ir.flattening import MOST_INNER_TRIPS
from tfe_trl.triton_ir.program import Block, Op, Value
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution.accumulators import Accumulators
from tfe_trl.verifier.prove.execution.executor import Executor
from tfe_trl.verifier.prove.execution.machine import fits
from tfe_trl.verifier.prove.execution.tiles import Tile, choose, lane_variables
from tfe_trl.verifier.prove.execution.trace import Place, Trace
from tfe_trl.verifier.prove.rounding.error import NARROW_ACCUMULATOR

_UNEVEN_GAIN = "a loop carries an integer that does not change by the same amount on every trip"


class Loop(ABC):
    """`self.carried` and `self.body.yields` line up; subclasses say how a trip starts and how many there are."""

    carried: tuple[Value, ...]
    body: Block

    def __init__(self, executor: Executor, op: Op, initial: list[Tile], place: Place) -> None:
        self.executor, self.op, self.initial, self.place = executor, op, initial, place
        self.solver = executor.workspace.solver

    @abstractmethod
    def trips(self) -> Term: ...

    @abstractmethod
    def body_arguments(self, trip: Term, state: list[Tile], place: Place) -> list[Tile]: ...

    def results(self, state: list[Tile]) -> list[Tile]:
        return state

    def run(self) -> list[Tile]:
        trips = self.trips()
        most = self.solver.highest(self.place.facts, trips)
        if most <= 1:
            return self.results(self._unrolled(trips, int(max(most, 0))))
        outer = self.executor.trace
        try:
            state = self._summarised(trips, most, outer)
        except Unsupported:
            if most > budgets.UNROLLED_TRIPS:
                raise
            self.executor.trace = outer
            state = self._unrolled(trips, int(most))
        finally:
            self.executor.trace = outer
        return self.results(state)

    def _unrolled(self, trips: Term, most: int) -> list[Tile]:
        self.executor.workspace.used("loop_unroll")
        states, reached = [self.initial], []
        for trip in map(t.integer, range(most)):
            reached.append(self.solver.decide(self.place.facts, t.lt(trip, trips)))
            inside = Place(t.and_(self.place.facts, reached[-1]), self.place.counters)
            states.append(self.executor.run_block(self.body, self.body_arguments(trip, states[-1], inside), inside))
        state = states.pop()
        while states:
            condition = reached.pop()
            state = [choose(condition, later, now) for later, now in zip(state, states.pop(), strict=True)]
        return state

    def _summarised(self, trips: Term, most: float, outer: Trace) -> list[Tile]:
        if math.isinf(most):
            raise Unsupported("a loop whose trip count has no bound")
        executor = self.executor
        trip = t.var(f"trip{next(executor.clock)}", lo=0, hi=int(most) - 1)
        inside = Place(t.and_(self.place.facts, t.lt(trip, trips)), (*self.place.counters, trip))
        gains = self.guessed_gains
        floats = Accumulators(executor.workspace, inside.counters)

        def after(count: Term, slot: int, facts: Term) -> Tile:
            start = self.initial[slot]
            return Tile(t.add(start.term, executor.nonlinear(facts).product(count, gains[slot])), start.tensor)

        state = list(self.initial)  # a slot that the body never reads may hold anything
        for slot, value in enumerate(self.carried):
            if slot in gains:
                state[slot] = after(trip, slot, inside.facts)
            elif value.type.is_float or self.is_read(slot):
                state[slot] = Tile(floats.carry(slot, lane_variables(value.type.shape), state[slot].term))
        executor.trace = Trace(outer=outer)
        stepped = self._run_body(self.body_arguments(trip, state, inside), inside, floats)
        for slot in gains:
            expected = after(t.add(trip, 1), slot, inside.facts)
            as_guessed = t.eq(stepped[slot].term, expected.term)
            if stepped[slot].tensor != expected.tensor or not self.solver.holds(inside.facts, as_guessed):
                raise Unsupported(_UNEVEN_GAIN)
        if floats.solve({slot: stepped[slot].term for slot in floats.slots}):
            executor.require(Obligation.NUMERICS, self.op, inside.facts, t.FALSE, NARROW_ACCUMULATOR)

        def final(slot: int) -> Tile:
            if slot in gains:
                return after(trips, slot, self.place.facts)
            if slot in floats.slots:
                return Tile(floats.after(slot, trips))
            last = stepped[slot].rewritten(lambda term: substitute(floats.fill(term), {trip: t.sub(trips, 1)}))
            return choose(self.solver.decide(self.place.facts, t.lt(0, trips)), last, self.initial[slot])

        results = [final(slot) for slot in range(len(state))]
        body, executor.trace = executor.trace, outer
        for term, refusal in body.agreed:
            executor.require_agreed(floats.fill(term), refusal)
        outer.absorb(body, floats.fill)
        executor.workspace.used("loop_induction")
        return results

    def _run_body(self, arguments: list[Tile], inside: Place, floats: Accumulators) -> list[Tile]:
        values = self.executor.values
        self.executor.enter_block(self.body, arguments, inside)
        for op in self.body.ops:
            self.executor.run_op(op, inside)
            for slot in floats.slots:
                if (value := self.body.yields[slot]) in op.results:
                    values[value] = Tile(floats.name(slot, values[value].term))
        return [values[value] for value in self.body.yields]

    @cached_property
    def guessed_gains(self) -> dict[int, Term]:
        """For each integer or pointer that the loop reads, what one trip adds to it, unless floats choose it."""
        slots = [slot for slot, value in enumerate(self.carried) if not value.type.is_float and self.is_read(slot)]
        if not slots:
            return {}
        state = self.unknown_state()
        stepped = self.draft_step(state, [self.body.yields[slot] for slot in slots])
        gains = {}
        for slot, tile in zip(slots, stepped, strict=True):
            if tile.term.sort is Sort.INT and not self.mentions_state(gain := t.sub(tile.term, state[slot].term)):
                gains[slot] = gain
            elif tile.term.sort is not Sort.INT or self.carried[slot].type.pointer or not tile.term.has_reals:
                raise Unsupported(_UNEVEN_GAIN)
        return gains

    def is_read(self, slot: int) -> bool:
        return _reads(self.body, self.carried[slot])

    def unknown_state(self) -> list[Tile]:
        def unknown(slot: int, value: Value) -> Tile:
            start = self.initial[slot]
            sort = Sort.REAL if value.type.is_float else Sort.INT
            hole = make(TermOp.HOLE, sort, lane_variables(value.type.shape), (self.op.position, slot))
            return Tile(t.lt(hole, 0) if start.term.sort is Sort.BOOL else hole, start.tensor)

        return [unknown(slot, value) for slot, value in enumerate(self.carried)]

    def mentions_state(self, term: Term) -> bool:
        return any(node.op is TermOp.HOLE and node.data[0] == self.op.position for node in subterms(term))

    @abstractmethod
    def draft_step(self, state: list[Tile], wanted: Sequence[Value]) -> list[Tile]: ...

    def draft(self, block: Block, arguments: list[Tile], wanted: Sequence[Value]) -> list[Tile]:
        """Run just the ops that `wanted` needs, checking nothing and recording nothing."""
        needed, ops = set(wanted), []
        for op in reversed(block.ops):
            if not needed.isdisjoint(op.results):
                ops.append(op)
                inner = [o for region in op.regions for o in region.walk()]
                needed.update(v for o in (op, *inner) for v in (*o.operands, *[y for r in o.regions for y in r.yields]))
        executor, needed_part = self.executor, Block(block.arguments, tuple(reversed(ops)), tuple(wanted))
        saved = executor.trace, executor.trusting
        executor.trace, executor.trusting = Trace(), True
        try:
            return executor.run_block(needed_part, arguments, self.place)
        finally:
            executor.trace, executor.trusting = saved

    def steps_to_cover(self, distance: Term, step: Term) -> Term:
        """max(0, ⌈distance / step⌉), for a positive step."""
        ahead = self.solver.decide(self.place.facts, t.lt(0, distance))
        nonlinear = self.executor.nonlinear(t.and_(self.place.facts, ahead))
        return t.ite(ahead, nonlinear.quotient(t.sub(t.add(distance, step), 1), step), 0)

    def demand(self, obligation: Obligation, facts: Term, claim: Term, message: str) -> None:
        """For what the rest of the execution relies on."""
        if not self.executor.trusting and not self.solver.holds(facts, claim):
            self.executor.require(obligation, self.op, facts, claim, message)
            raise Unsupported(message)


class For(Loop):
    def __init__(self, executor: Executor, op: Op, operands: list[Tile], place: Place) -> None:
        super().__init__(executor, op, operands[3:], place)
        self.lower, self.upper, self.step = (tile.term for tile in operands[:3])
        self.body = op.regions[0]
        self.carried = self.body.arguments[1:]

    def trips(self) -> Term:
        facts, bits = self.place.facts, INTEGER_BITS[self.op.operands[0].type.element]
        for bound in (self.lower, self.upper, self.step):
            self.executor.steer("a loop bound", self.op, facts, bound)
        self.demand(Obligation.ARITHMETIC, facts, t.lt(0, self.step), "a loop's step may not be positive")
        ends = fits(t.sub(t.add(self.upper, self.step), 1), bits)
        self.demand(Obligation.WORK, facts, ends, "a loop's counter may overflow before it reaches the bound")
        if not self.executor.trusting:
            self._refuse_false_schedules(facts, bits)
        return self.steps_to_cover(t.sub(self.upper, self.lower), self.step)

    def _refuse_false_schedules(self, facts: Term, bits: int) -> None:
        """Triton unrolls and pipelines a loop with arithmetic of its own on the bounds, which it does not check."""
        if self.op.attrs.get("flatten"):
            distance, most = t.sub(self.upper, self.lower), t.mul(2 ** (bits - 2) // MOST_INNER_TRIPS, self.step)
            is_short = t.and_(t.le(t.neg(most), distance), t.le(distance, most))
            if not self.solver.holds(facts, t.and_(is_short, fits(distance, bits - 1), fits(self.lower, bits - 1))):
                raise Unsupported("a loop whose counter may overflow when Triton flattens it")
        has_dot = any(op.name is Opcode.DOT for op in self.body.walk())
        stages = self.op.attrs.get("stages", self.executor.goal.candidate.launch.num_stages if has_dot else 1)
        unroll = max(1, self.op.attrs.get("unroll", 1))
        reach = t.mul(unroll * max(1, stages), self.step)
        if reach is self.step:
            return
        rounded_up = t.sub(t.add(self.upper, self.step), t.add(self.lower, 1))
        computed = (reach, rounded_up, t.add(self.lower, reach), t.sub(self.upper, reach))
        if not self.solver.holds(facts, t.and_(*[fits(term, bits) for term in computed])):
            raise Unsupported("a loop whose counter may overflow when Triton unrolls or pipelines it")
        if unroll > 1 and not self.solver.holds(facts, t.or_(t.eq(self.step, 1), t.le(0, rounded_up))):
            raise Unsupported("an unrolled loop that may start past its end, where Triton would run it all the same")

    def body_arguments(self, trip: Term, state: list[Tile], place: Place) -> list[Tile]:
        return [Tile(t.add(self.lower, self.executor.nonlinear(place.facts).product(trip, self.step))), *state]

    def draft_step(self, state: list[Tile], wanted: Sequence[Value]) -> list[Tile]:
        return self.draft(self.body, [Tile(make(TermOp.HOLE, Sort.INT, data=(self.op.position, -1))), *state], wanted)


class While(Loop):
    """The trip count is a guess too: the condition is checked to hold on every trip, and to fail after the last."""

    def __init__(self, executor: Executor, op: Op, operands: list[Tile], place: Place) -> None:
        super().__init__(executor, op, operands, place)
        self.test, self.body = op.regions
        self.carried = self.test.arguments

    def trips(self) -> Term:
        gains, state = self.guessed_gains, self.unknown_state()
        condition = self.draft(self.test, state, self.test.yields[:1])[0].term

        def after(count: int, term: Term) -> Term:
            values = {state[s].term: t.add(self.initial[s].term, t.mul(count, gain)) for s, gain in gains.items()}
            return rewrite(term, TermOp.HOLE, lambda hole: values.get(hole, hole))

        counts = []
        for slack in _slacks(condition):
            first, second = after(0, slack), after(1, slack)
            if not self.mentions_state(first) and self.solver.holds(self.place.facts, t.lt(second, first)):
                counts.append(self.steps_to_cover(first, t.sub(first, second)))
        if not counts:
            self.executor.require(Obligation.WORK, self.op, self.place.facts, t.FALSE, "a `while` loop may not end")
            raise Unsupported("a `while` loop whose condition is not a counter nearing a bound")
        return reduce(t.minimum, counts)

    def is_read(self, slot: int) -> bool:
        value, passed = self.carried[slot], self.test.yields[1:]
        test = Block((), self.test.ops, self.test.yields[:1])
        names = [inside for outside, inside in zip(passed, self.body.arguments, strict=True) if outside is value]
        return _reads(test, value) or any(_reads(self.body, name) for name in names)

    def results(self, state: list[Tile]) -> list[Tile]:
        return self._tested(state, self.place, False)

    def body_arguments(self, trip: Term, state: list[Tile], place: Place) -> list[Tile]:
        return self._tested(state, place, True)

    def _tested(self, state: list[Tile], place: Place, expected: bool) -> list[Tile]:
        condition, *passed = self.executor.run_block(self.test, state, place)
        self.executor.steer("a loop's condition", self.op, place.facts, condition.term)
        claim = condition.term if expected else t.not_(condition.term)
        self.demand(Obligation.WORK, place.facts, claim, "the trip count of a `while` loop could not be established")
        return passed

    def draft_step(self, state: list[Tile], wanted: Sequence[Value]) -> list[Tile]:
        return self.draft(self.body, self.draft(self.test, state, self.test.yields[1:]), wanted)


def _reads(block: Block, value: Value) -> bool:
    return value in block.yields or any(
        value in op.operands or any(_reads(region, value) for region in op.regions) for op in block.ops
    )


def _slacks(condition: Term) -> list[Term]:
    """Integers that are positive while the condition holds."""
    if condition.op is TermOp.AND:
        return [slack for part in condition.args for slack in _slacks(part)]
    negated = condition.op is TermOp.NOT
    comparison = condition.operand if negated else condition
    if comparison.op not in COMPARISONS or comparison.compares_reals:
        return []
    a, b = comparison.args
    if comparison.op is TermOp.EQ:
        return [t.sub(a, b), t.sub(b, a)] if negated else []
    return [t.add(t.sub(a, b) if negated else t.sub(b, a), int((comparison.op is TermOp.LE) != negated))]
