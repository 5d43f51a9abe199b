"""Runs one program of a kernel's grid on NumPy tiles, and stops at the first breach of a safety obligation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfe_trl.kernel.program import FLOAT_BITS, Block, Op, Program, Value
from tfe_trl.terms.evaluate import Array
from tfe_trl.verify.concrete import tiles
from tfe_trl.verify.concrete.counters import forecast
from tfe_trl.verify.concrete.faults import Breach, Fault, Undecided
from tfe_trl.verify.concrete.formats import to_tf32
from tfe_trl.verify.concrete.hints import check_hint
from tfe_trl.verify.concrete.memory import Accesses, Memory
from tfe_trl.verify.concrete.operations import (
    BITWISE,
    UNROUNDED,
    Arithmetic,
    Function,
    lanewise,
    precondition,
    signed,
)
from tfe_trl.verify.concrete.problem import Inputs, ProgramId
from tfe_trl.verify.concrete.slicing import Dependencies, Slice
from tfe_trl.verify.concrete.tiles import Tile, either, full, moved

WORK_LIMIT = 1000  # times the spec's
_LEAST_WORK = 1 << 17  # what the spec counts for at tiny shapes, where one padded tile dwarfs it
_LANES_PER_STEP = 4096  # a step is one op on a small tile
_ABSORBING = {"andi": 0, "muli": 0, "ori": -1}
_PLAIN_COMBINERS: dict[str, Any] = {
    "addf": np.add, "addi": np.add, "maxsi": np.maximum, "minsi": np.minimum, **BITWISE,
    **{name: UNROUNDED[name] for name in ("maxnumf", "minnumf", "maximumf", "minimumf")},
}  # fmt: skip


@dataclass(frozen=True)
class Trace:
    """What a program did to the outputs."""

    written: dict[str, Accesses]
    read: dict[str, Accesses]


@dataclass(frozen=True)
class _Plan:
    actions: list[tuple[Op, Callable[[], None]]]
    steps: int
    work: int  # lanes computed, leaving out nested blocks


class Interpreter:
    """One slice of a kernel in one arithmetic. Each op becomes a closure when it is first reached."""

    def __init__(self, program: Program, dependencies: Dependencies, part: Slice, arithmetic: Arithmetic) -> None:
        self.program, self.dependencies, self.part, self.arithmetic = program, dependencies, part, arithmetic
        self.arms: set[tuple[int, bool]] = set()  # the sides of conditions, selects and ifs that any run has taken
        self.steps = 0  # of the last run
        self._values: dict[Value, Any] = {}
        self._trips: dict[Op, int] = {}  # of each for loop, when it was last entered
        self._plans: dict[Block, _Plan] = {}
        self._casts_pointers = any(op.name == "bitcast" and op.results[0].type.pointer for op in part.ops)

    def run(self, inputs: Inputs, program_id: ProgramId, step_limit: int) -> Trace:
        """Raises `Fault` or `Undecided`."""
        self._problem, self._program_id = inputs.problem, program_id
        self._memory = memory = Memory(inputs, self._casts_pointers)
        self.steps, self._step_limit = 0, step_limit
        with np.errstate(all="ignore"):
            arguments = map(self._argument, self.program.parameters, self.program.body.arguments)
            try:
                self._block(self.program.body, [(argument, None) for argument in arguments])
            finally:
                self._values.clear()
            memory.barrier()
        return Trace(memory.summary(memory.writes), memory.summary(memory.reads))

    def _argument(self, name: str, value: Value) -> Array:
        problem = self._problem
        if name in problem.tensors:
            return np.int64(problem.tensors[name].base)
        number = problem.sizes[name] if name in problem.sizes else float(problem.spec.scalars[name])
        return self.arithmetic.dtype(value.type.element)(number)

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
            steps = 1 + sum(_steps(op) for op in ops)
            self._plans[block] = _Plan([(op, self._compile(op)) for op in ops], steps, max(work, 1))
        return self._plans[block]

    def _compile(self, op: Op) -> Callable[[], None]:
        values, operands, results = self._values, op.operands, op.results
        if op.name in ("constant", "poison", "arange"):
            return partial(values.__setitem__, results[0], self._constant(op))
        if move := tiles.rearrangement(op):
            return lambda: values.__setitem__(results[0], moved(values[operands[0]], move))
        if function := lanewise(op, self.arithmetic):
            return self._compile_lanewise(op, function)
        handler = getattr(self, f"_op_{op.name}", None)
        if handler is None:
            raise Undecided(f"{op.name} is not modelled")
        return lambda: values.update(zip(results, handler(op, *map(values.get, operands)) or (), strict=False))

    def _constant(self, op: Op) -> Tile:
        kind = op.results[0].type
        if op.name == "arange":
            return np.arange(op.attrs["start"], op.attrs["start"] + kind.shape[0], dtype=np.int32), None
        if op.name == "poison":
            return self.arithmetic.number(0, "i64" if kind.pointer else kind.element), np.True_
        return self.arithmetic.number(op.attrs["value"], kind.element), None

    def _compile_lanewise(self, op: Op, function: Function) -> Callable[[], None]:
        values, operands, (result,) = self._values, op.operands, op.results
        rule, absorbing = precondition(op), _ABSORBING.get(op.name)

        def general() -> None:
            lanes, flags = zip(*[values[operand] for operand in operands], strict=True)
            undefined = either(*flags)
            if rule is not None and _any_defined(rule[0](*lanes), undefined):
                raise Fault(Breach.ARITHMETIC, rule[1])
            if undefined is not None and absorbing is not None:
                undefined = tiles.undefined_unless_absorbed(values[operands[0]], values[operands[1]], absorbing)
            values[result] = function(*lanes), undefined

        def unary() -> None:
            lanes, undefined = values[operands[0]]
            values[result] = function(lanes), undefined

        def binary() -> None:
            a, b = values[operands[0]], values[operands[1]]
            if a[1] is None and b[1] is None:
                values[result] = function(a[0], b[0]), None
            else:
                general()

        def condition() -> None:
            general()
            self._note_arms(op, values[result])

        if result.type.element == "i1" and not result.type.pointer:
            return condition
        return general if rule is not None or len(operands) > 2 else unary if len(operands) == 1 else binary

    def _op_program_id(self, op: Op) -> list[Tile]:
        return [(np.int32(self._program_id[op.attrs["axis"]]), None)]

    def _op_num_programs(self, op: Op) -> list[Tile]:
        return [(np.int32(self._problem.grid[op.attrs["axis"]]), None)]

    def _op_join(self, op: Op, a: Tile, b: Tile) -> list[Tile]:
        return [tiles.joined(a, b, op.operands[0].type.shape)]

    def _op_split(self, op: Op, a: Tile) -> list[Tile]:
        shape = op.operands[0].type.shape
        return [moved(a, lambda lanes: full(lanes, shape)[..., 0]), moved(a, lambda lanes: full(lanes, shape)[..., 1])]

    def _op_select(self, op: Op, condition: Tile, a: Tile, b: Tile) -> list[Tile]:
        self._note_arms(op, condition)
        return [tiles.select(condition, a, b)]

    def _note_arms(self, op: Op, condition: Tile) -> None:
        for side in (True, False):
            if (op.position, side) not in self.arms and _any_defined(condition[0] == side, condition[1]):
                self.arms.add((op.position, side))

    def _op_dot(self, op: Op, *operands: Tile) -> list[Tile]:
        shapes = [operand.type.shape for operand in op.operands]
        a, b = (
            np.ascontiguousarray(x) if 0 in x.strides else x
            for x in map(full, (operands[0][0], operands[1][0]), shapes)
        )
        c = operands[2][0]
        if op.operands[0].type.element == "f32" and op.attrs["precision"] == "tf32" and not self.arithmetic.exact:
            a, b = to_tf32(a), to_tf32(b)
        product = self.arithmetic.rounded(lambda: a.astype(c.dtype, copy=False) @ b.astype(c.dtype, copy=False) + c, op)
        rows, columns = (
            None if tile[1] is None else full(tile[1], shape).any(axis=axis, keepdims=True)
            for tile, shape, axis in zip(operands, shapes, (-1, -2), strict=False)
        )
        return [(product(), either(rows, columns, operands[2][1]))]

    def _op_reduce(self, op: Op, *operands: Tile) -> list[Tile]:
        shape, axis = op.operands[0].type.shape, op.attrs["axis"]
        plain = self._plain_combiner(op)
        if plain is None:
            return tiles.reduced(operands, shape, axis, lambda left, right: self._block(op.regions[0], left + right))
        lanes, undefined = operands[0]
        result = plain.reduce(full(lanes, shape), axis=axis, dtype=lanes.dtype)
        return [(result, None if undefined is None else full(undefined, shape).any(axis=axis))]

    def _plain_combiner(self, op: Op) -> Any:
        """The ufunc that does the whole reduction, if there is one."""
        (region,), element = op.regions, op.results[0].type.element
        only = self.dependencies.definition.get(region.yields[0])
        if len(op.operands) > 1 or only is None or set(only.operands) != set(region.arguments):
            return None
        if only.name == "addf" and (self.arithmetic.jitter or (FLOAT_BITS[element] < 32 and not self.arithmetic.exact)):
            return None
        return None if element == "i1" and only.name not in BITWISE else _PLAIN_COMBINERS.get(only.name)

    def _op_scan(self, op: Op, *operands: Tile) -> list[Tile]:
        shape, axis, reverse = op.operands[0].type.shape, op.attrs["axis"], op.attrs["reverse"]
        return tiles.scanned(
            operands, shape, axis, reverse, lambda left, right: self._block(op.regions[0], left + right)
        )

    def _active(self, op: Op, pointer: Tile, mask: Tile | None) -> tuple[Array, Array]:
        """The active lanes (None for all) and their addresses."""
        shape, active = op.operands[0].type.shape, None
        if mask is not None:
            _require_defined(mask, f"masks a {op.name} with")
            active = None if mask[0].all() else full(mask[0], shape)
        if pointer[1] is not None and _pick(pointer[1], shape, active).any():
            raise Fault(Breach.UNDEFINED, f"computes the address of a {op.name} from {_UNDEFINED}")
        return active, _pick(pointer[0], shape, active)

    def _op_load(self, op: Op, pointer: Tile, mask: Tile | None = None, other: Tile | None = None) -> list[Tile]:
        kind, wanted = op.results[0].type, op.results[0] in self.part.values
        active, addresses = self._active(op, pointer, mask)
        found, missing = (
            self._memory.load(addresses, kind.element, op.position, wanted) if addresses.size else (np.int8(0), None)
        )
        if not wanted:
            return []
        dtype = self.arithmetic.dtype(kind.element)
        if active is None:
            return [moved((found.astype(dtype, copy=False), missing), lambda lanes: lanes.reshape(kind.shape))]
        padding, undefined = other or (0, np.True_)
        lanes = np.full(kind.shape, padding, dtype)
        lanes[active] = found
        if undefined is not None or missing is not None:
            undefined = np.full(kind.shape, False if undefined is None else undefined)
            undefined[active] = False if missing is None else missing
        return [(lanes, undefined)]

    def _op_store(self, op: Op, pointer: Tile, value: Tile, mask: Tile | None = None) -> None:
        kind, known = op.operands[0].type, self.part is self.dependencies.whole
        active, addresses = self._active(op, pointer, mask)
        if not addresses.size:
            return
        self._memory.store(addresses, kind.element, op.position, _pick(value[0], kind.shape, active) if known else None)
        if known and value[1] is not None:
            for address in addresses[_pick(value[1], kind.shape, active)][:1].tolist():
                tensor = self._memory.owner(address)
                flat = (address - tensor.base) // tensor.width
                action = f"stores to {tensor.label(flat)} a result that depends on {_UNDEFINED}"
                raise Fault(Breach.UNDEFINED, action, (tensor.name, flat))

    def _op_barrier(self, op: Op) -> None:
        self._memory.barrier()

    def _op_assume(self, op: Op, condition: Tile) -> None:
        if _any_defined(~condition[0], condition[1]):
            raise Fault(Breach.FALSE_HINT, "reaches a tl.assume whose condition is false")

    def _op_hint(self, op: Op, value: Tile) -> list[Tile]:
        check_hint(op, value)
        return [value]

    def _op_if(self, op: Op, condition: Tile) -> list[Any]:
        _require_defined(condition, "branches on")
        self._note_arms(op, condition)
        if condition[0].ndim == 0:
            return self._block(op.regions[0 if condition[0] else 1], ())
        # Within a combiner, which runs on many lanes at once.
        if any(precondition(inner) or inner.name == "load" for region in op.regions for inner in region.walk()):
            raise Undecided("a combiner guards an op that can fault")
        sides = zip(*(self._block(region, ()) for region in op.regions), strict=True)
        return [a and b and tiles.select(condition, a, b) for a, b in sides]

    def _op_for(self, op: Op, *operands: Any) -> list[Any]:
        (body,), carried = op.regions, list(operands[3:])
        lower, upper, step = (_scalar(bound, "takes a loop's bounds from") for bound in operands[:3])
        counter_type = self.arithmetic.dtype(body.arguments[0].type.element)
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
        work *= self._problem.program_count if in_every_program else 1
        if work > WORK_LIMIT * _LEAST_WORK and work > WORK_LIMIT * self._problem.work:
            if diverges:
                raise Fault(Breach.ENDLESS, "runs a while loop whose counter moves away from its bound")
            action = f"runs a loop of {trips} trips, which takes the kernel past {WORK_LIMIT} times the spec's work"
            raise Fault(Breach.TOO_MUCH_WORK, action)

    def _op_while(self, op: Op, *operands: Any) -> list[Any]:
        (test, body), carried = op.regions, list(operands)
        relevant = self.dependencies.behind(test.yields[:1])
        deciding = [place for place, argument in enumerate(test.arguments) if argument in relevant]
        earlier, trip = None, 0
        while True:
            condition, *passed = self._block(test, carried)
            self._note_arms(op, condition)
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


_UNDEFINED = "an undefined value (a masked load without `other`, or an output that it has not written)"


def _pick(lanes: Array, shape: tuple[int, ...], active: Array) -> Array:
    return full(lanes, shape).ravel() if active is None else full(lanes, shape)[active]


def _any_defined(lanes: Array, undefined: Array) -> bool:
    return bool((lanes if undefined is None else lanes & ~undefined).any())


def _require_defined(tile: Tile, use: str) -> None:
    if tile[1] is not None and tile[1].any():
        raise Fault(Breach.UNDEFINED, f"{use} {_UNDEFINED}")


def _scalar(tile: Tile, use: str) -> int:
    _require_defined(tile, use)
    if tile[0].ndim:
        raise Undecided("a combiner has a loop")
    return int(signed(tile[0]))


def _lanes(op: Op) -> int:
    if op.name in ("constant", "splat", "broadcast", "expand_dims", "for", "while", "if"):
        return 0
    return max((math.prod(value.type.shape) for value in op.operands + op.results), default=1)


def _steps(op: Op) -> int:
    """Roughly in proportion to the time that the op takes."""
    lanes = _lanes(op)
    if op.name == "dot":
        return 10 + lanes * op.operands[0].type.shape[-1] // (16 * _LANES_PER_STEP)
    if op.name in ("load", "store"):
        return 10 + 10 * lanes // _LANES_PER_STEP
    return 1 + lanes // _LANES_PER_STEP
