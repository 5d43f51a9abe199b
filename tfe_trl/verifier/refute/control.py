"""Blocks, branches and loops: the order in which a program's ops run, and how long they may take."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfe_trl.spec.limits import MAX_WORK_FACTOR
from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.opcodes import ACCESSES, CONTROL, PARTIAL, Opcode
from tfe_trl.triton_ir.program import Block, Op, Value
from tfe_trl.verifier.refute import lane_moves
from tfe_trl.verifier.refute.counters import forecast
from tfe_trl.verifier.refute.faults import Breach, Fault, Undecided
from tfe_trl.verifier.refute.formats import STORED
from tfe_trl.verifier.refute.instance import Instance
from tfe_trl.verifier.refute.lane_moves import Tile
from tfe_trl.verifier.refute.lanewise import signed
from tfe_trl.verifier.refute.memory import Memory
from tfe_trl.verifier.refute.slicing import Dependencies, Slice

_LEAST_WORK = 1 << 17  # what the spec counts for at tiny shapes, where one padded tile dwarfs it
_LANES_PER_STEP = 4096  # a step is one op on a small tile
UNDEFINED = "an undefined value (a masked load without `other`, or an output that it has not written)"


@dataclass(frozen=True)
class _Plan:
    actions: list[tuple[Op, Callable[[], None]]]
    steps: int
    work: int  # lanes computed, leaving out nested blocks


class Machine(ABC):
    _instance: Instance
    _memory: Memory
    _step_limit: int

    def __init__(self, dependencies: Dependencies, part: Slice) -> None:
        self.dependencies, self.part = dependencies, part
        self._charged = part  # the ops that count as steps
        self.steps = 0  # of the last run
        self._values: dict[Value, Any] = {}
        self._trips: dict[Op, int] = {}  # of each for loop, when it was last entered
        self._plans: dict[Block, _Plan] = {}

    @abstractmethod
    def _compile(self, op: Op) -> Callable[[], None]:
        """A closure that runs `op` on the current values."""

    def _block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        """Values outside the slice are None."""
        plan = self._plan(block)
        self.steps += plan.steps
        if self.steps > self._step_limit:
            raise Undecided("the run is too long")
        self._values.update(zip(block.arguments, arguments, strict=True))
        for op, action in plan.actions:
            try:
                action()
            except Fault as fault:
                fault.position = op.position if fault.position is None else fault.position
                raise
        return [self._values.get(value) for value in block.yields]

    def _plan(self, block: Block) -> _Plan:
        if block not in self._plans:
            ops = [op for op in block.ops if op in self.part.ops]
            work = sum(_lanes(op) for op in block.ops if op in self.dependencies.whole.ops)
            steps = 1 + sum(_steps(op) for op in block.ops if op in self._charged.ops)
            self._plans[block] = _Plan([(op, self._compile(op)) for op in ops], steps, max(work, 1))
        return self._plans[block]

    def _op_if(self, op: Op, condition: Tile) -> list[Any]:
        require_defined(condition, "branches on")
        if condition[0].ndim == 0:
            return self._block(op.regions[0 if condition[0] else 1], ())
        # Within a combiner, which runs on many lanes at once.
        if any(inner.name in PARTIAL | ACCESSES for region in op.regions for inner in region.walk()):
            raise Undecided("a combiner guards an op that can fault")
        sides = zip(*(self._block(region, ()) for region in op.regions), strict=True)
        return [a and b and lane_moves.select(condition, a, b) for a, b in sides]

    def _op_for(self, op: Op, *operands: Any) -> list[Any]:
        (body,), carried = op.regions, list(operands[3:])
        lower, upper, step = (_scalar(bound, "takes a loop's bounds from") for bound in operands[:3])
        counter_type = STORED[body.arguments[0].type.element]
        if step <= 0:
            breach = Breach.ENDLESS if lower < upper else Breach.ARITHMETIC
            raise Fault(breach, f"runs a loop from {lower} to {upper} with step {step}, which must be positive")
        trips = max(0, -((lower - upper) // step))
        if trips and lower + trips * step > np.iinfo(counter_type).max:
            raise Fault(Breach.ENDLESS, f"runs a loop whose counter overflows as it steps past {upper}")
        self._trips[op] = trips
        for trip in range(trips):
            before = self.steps
            carried = self._block(body, [(counter_type(lower + trip * step), None), *carried])
            if trip != 1:  # the first two have the chance to show a plainer fault
                continue
            self._check_work(op, trips)
            if self._cannot_finish(trips - 2, self.steps - before):
                if all(value is None for value in carried) and not self._memory.writes:
                    # No trip depends on another, so the last, where most bounds break, can still be tried.
                    self._block(body, [(counter_type(lower + (trips - 1) * step), None), *carried])
                raise Undecided("the run is too long")
        return carried

    def _cannot_finish(self, trips: int, steps_each: int) -> bool:
        return trips * steps_each > 2 * (self._step_limit - self.steps)

    def _check_work(self, loop: Op, trips: int, diverges: bool = False) -> None:
        """Only work that is sure to be done counts."""
        outer_loops, in_every_program = self.dependencies.repeats(loop)
        work = trips * self._plan(loop.regions[-1]).work * math.prod(self._trips[outer] for outer in outer_loops)
        work *= self._instance.program_count if in_every_program else 1
        if work > MAX_WORK_FACTOR * _LEAST_WORK and work > MAX_WORK_FACTOR * self._instance.due_work:
            if diverges:
                raise Fault(Breach.ENDLESS, "runs a while loop whose counter moves away from its bound")
            action = (
                f"runs a loop of {trips} trips, which takes the kernel past {MAX_WORK_FACTOR} times the spec's work"
            )
            raise Fault(Breach.TOO_MUCH_WORK, action)

    def _op_while(self, op: Op, *operands: Any) -> list[Any]:
        (test, body), carried = op.regions, list(operands)
        relevant = self.dependencies.behind(test.yields[:1])
        deciding = [place for place, argument in enumerate(test.arguments) if argument in relevant]
        earlier, trip = None, 0
        while True:
            condition, *passed = self._block(test, carried)
            if not _scalar(condition, "decides whether a loop goes on from"):
                return passed
            # Brent's cycle detection, on the values that the condition depends on.
            state = [None if part is None else (part.shape, part.tobytes()) for at in deciding for part in carried[at]]
            if state == earlier and not self._memory.reads:
                raise Fault(Breach.ENDLESS, "never leaves a while loop, because what its condition depends on repeats")
            trip += 1
            earlier = state if trip & (trip - 1) == 0 else earlier
            before, carried = self.steps, self._block(body, passed)
            if trip == 2 and (ahead := forecast(self.dependencies, op, lambda value: int(self._values[value][0]))):
                self._check_work(op, ahead.trips, ahead.diverges)
                if self._cannot_finish(ahead.trips, self.steps - before):
                    raise Undecided("the run is too long")


def any_defined(lanes: Array, undefined: Array) -> bool:
    return bool((lanes if undefined is None else lanes & ~undefined).any())


def require_defined(tile: Tile, use: str) -> None:
    if tile[1] is not None and tile[1].any():
        raise Fault(Breach.UNDEFINED, f"{use} {UNDEFINED}")


def _scalar(tile: Tile, use: str) -> int:
    require_defined(tile, use)
    if tile[0].ndim:
        raise Undecided("a combiner has a loop")
    return int(signed(tile[0]))


def _lanes(op: Op) -> int:
    if op.name in CONTROL or op.name in (Opcode.CONSTANT, Opcode.SPLAT, Opcode.BROADCAST, Opcode.EXPAND_DIMS):
        return 0
    return max((math.prod(value.type.shape) for value in op.operands + op.results), default=1)


def _steps(op: Op) -> int:
    """Roughly in proportion to the time that the op takes."""
    lanes = _lanes(op)
    if op.name is Opcode.DOT:
        return 10 + lanes * op.operands[0].type.shape[-1] // (16 * _LANES_PER_STEP)
    if op.name in ACCESSES:
        return 10 + 10 * lanes // _LANES_PER_STEP
    return 1 + lanes // _LANES_PER_STEP
