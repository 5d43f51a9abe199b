"""Runs one program of a kernel's grid on NumPy tiles, and stops at the first breach of a safety obligation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tfe_trl.terms.dtypes import FLOAT_BITS
from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.opcodes import BITWISE, EXTREMA, Opcode
from tfe_trl.triton_ir.program import Op, Program, Value
from tfe_trl.verifier.refute import lane_moves
from tfe_trl.verifier.refute.control import UNDEFINED, Machine, any_defined, require_defined
from tfe_trl.verifier.refute.faults import Breach, Fault, Undecided
from tfe_trl.verifier.refute.formats import to_tf32
from tfe_trl.verifier.refute.fusion import fused, sum_by_threads
from tfe_trl.verifier.refute.hint_checks import check_hint
from tfe_trl.verifier.refute.instance import Inputs, ProgramId
from tfe_trl.verifier.refute.lane_moves import Tile, either, full, moved
from tfe_trl.verifier.refute.lanewise import FUNCTIONS, Arithmetic, Function, lanewise, precondition
from tfe_trl.verifier.refute.memory import Accesses, Memory
from tfe_trl.verifier.refute.slicing import Dependencies, Slice

NOTHING: Tile = np.int8(0), None  # what a load with no active lane finds
_ABSORBING = {Opcode.ANDI: 0, Opcode.MULI: 0, Opcode.ORI: -1}
_UFUNCS = BITWISE | (EXTREMA - {Opcode.MINUI, Opcode.MAXUI}) | {Opcode.ADDF, Opcode.ADDI}


@dataclass(frozen=True)
class Trace:
    """What a program did to the outputs."""

    written: dict[str, Accesses]
    read: dict[str, Accesses]
    added: dict[str, Accesses] = field(default_factory=dict)  # by atomics, with repeats

    def wrote(self, name: str, flat: int) -> bool:
        return name in self.written and bool(self.written[name].find(flat)[1])


class Interpreter(Machine):
    """One slice of a kernel in one arithmetic. Each op becomes a closure when it is first reached.

    An op that is not a constant, a rearrangement or lanewise goes to the method `_op_<its name>`, here or in `Machine`.
    """

    lacks: frozenset[Opcode] = frozenset()

    def __init__(self, program: Program, dependencies: Dependencies, part: Slice, arithmetic: Arithmetic) -> None:
        super().__init__(dependencies, part)
        self.program, self.arithmetic = program, arithmetic
        self._casts_pointers = any(op.name is Opcode.BITCAST and op.results[0].type.pointer for op in part.ops)

    def run(self, inputs: Inputs, program_id: ProgramId, step_limit: int) -> Trace:
        """Raises `Fault` or `Undecided`."""
        self._instance, self._program_id = inputs.instance, program_id
        self._memory = memory = Memory(inputs, self._casts_pointers, self.arithmetic)
        self.steps, self._step_limit = 0, step_limit
        with np.errstate(all="ignore"):
            arguments = map(self._argument, self.program.parameters, self.program.body.arguments)
            try:
                self._block(self.program.body, [(argument, None) for argument in arguments])
            finally:
                self._values.clear()
            memory.barrier()
        return Trace(memory.summary(memory.writes), memory.summary(memory.reads), memory.added())

    def _argument(self, name: str, value: Value) -> Array:
        instance = self._instance
        if name in instance.tensors:
            return np.int64(instance.tensors[name].base)
        number = instance.sizes[name] if name in instance.sizes else float(instance.candidate.scalars[name])
        return self.arithmetic.dtype(value.type.element)(number)

    def _compile(self, op: Op) -> Callable[[], None]:
        values, operands, results = self._values, op.operands, op.results
        if op.name in (Opcode.CONSTANT, Opcode.POISON, Opcode.ARANGE):
            return partial(values.__setitem__, results[0], self._constant(op))
        if move := lane_moves.rearrangement(op):
            return lambda: values.__setitem__(results[0], moved(values[operands[0]], move))
        if self.arithmetic.fuses and (fma := fused(op, self.dependencies)):
            return self._compile_lanewise(op, self.arithmetic.rounded(fma[0], op), fma[1])
        if function := lanewise(op, self.arithmetic):
            return self._compile_lanewise(op, function, operands)
        handler = getattr(self, f"_op_{op.name}", None)
        if handler is None:
            raise Undecided(f"the refuter has no rule for `{op.name}`")
        return lambda: values.update(zip(results, handler(op, *map(values.get, operands)) or (), strict=False))

    def _constant(self, op: Op) -> Tile:
        kind = op.results[0].type
        if op.name is Opcode.ARANGE:
            return np.arange(op.attrs["start"], op.attrs["start"] + kind.shape[0], dtype=np.int32), None
        if op.name is Opcode.POISON:
            return self.arithmetic.number(0, "i64" if kind.pointer else kind.element), np.True_
        return self.arithmetic.number(op.attrs["value"], kind.element), None

    def _compile_lanewise(self, op: Op, function: Function, operands: tuple[Value, ...]) -> Callable[[], None]:
        values, (result,) = self._values, op.results
        rule, absorbing = precondition(op), _ABSORBING.get(op.name)

        def general() -> None:
            lanes, flags = zip(*[values[operand] for operand in operands], strict=True)
            undefined = either(*flags)
            if rule is not None and any_defined(rule[0](*lanes), undefined):
                raise Fault(Breach.ARITHMETIC, rule[1])
            if undefined is not None and absorbing is not None:
                undefined = lane_moves.undefined_unless_absorbed(values[operands[0]], values[operands[1]], absorbing)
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

        return general if rule is not None or len(operands) > 2 else unary if len(operands) == 1 else binary

    def _op_program_id(self, op: Op) -> list[Tile]:
        return [(np.int32(self._program_id[op.attrs["axis"]]), None)]

    def _op_num_programs(self, op: Op) -> list[Tile]:
        return [(np.int32(self._instance.grid[op.attrs["axis"]]), None)]

    def _op_join(self, op: Op, a: Tile, b: Tile) -> list[Tile]:
        return [lane_moves.joined(a, b, op.operands[0].type.shape)]

    def _op_gather(self, op: Op, a: Tile, indices: Tile) -> list[Tile]:
        shape, axis, picked = op.operands[0].type.shape, op.attrs["axis"], full(indices[0], op.results[0].type.shape)
        require_defined(indices, "gathers at")
        if ((picked < 0) | (picked >= shape[axis])).any():
            raise Fault(Breach.ARITHMETIC, f"gathers from a tile at an index outside 0..{shape[axis] - 1}")
        return [moved(a, lambda lanes: np.take_along_axis(full(lanes, shape), picked, axis))]

    def _op_split(self, op: Op, a: Tile) -> list[Tile]:
        shape = op.operands[0].type.shape
        return [moved(a, lambda lanes: full(lanes, shape)[..., 0]), moved(a, lambda lanes: full(lanes, shape)[..., 1])]

    def _op_select(self, op: Op, condition: Tile, a: Tile, b: Tile) -> list[Tile]:
        return [lane_moves.select(condition, a, b)]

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
            return lane_moves.reduced(operands, shape, axis, partial(self._block, op.regions[0]))
        lanes, undefined = operands[0]
        if self.arithmetic.fuses and plain is np.add and op.results[0].type.is_float:
            result = sum_by_threads(full(lanes, shape), axis)
        else:
            result = plain.reduce(full(lanes, shape), axis=axis, dtype=lanes.dtype)
        return [(result, None if undefined is None else full(undefined, shape).any(axis=axis))]

    def _plain_combiner(self, op: Op) -> Any:
        """The ufunc that does the whole reduction, if there is one."""
        (region,), element = op.regions, op.results[0].type.element
        only = self.dependencies.definition.get(region.yields[0])
        if len(op.operands) > 1 or only is None or set(only.operands) != set(region.arguments):
            return None
        rounds_each_step = self.arithmetic.jitter or (FLOAT_BITS.get(element, 32) < 32 and not self.arithmetic.exact)
        if only.name is Opcode.ADDF and rounds_each_step:
            return None
        return FUNCTIONS[only.name] if only.name in (BITWISE if element == "i1" else _UFUNCS) else None

    def _op_scan(self, op: Op, *operands: Tile) -> list[Tile]:
        shape, axis, reverse = op.operands[0].type.shape, op.attrs["axis"], op.attrs["reverse"]
        return lane_moves.scanned(operands, shape, axis, reverse, partial(self._block, op.regions[0]))

    def _active(self, op: Op, pointer: Tile, mask: Tile | None) -> tuple[Array, Array]:
        """The active lanes (None for all) and their addresses."""
        shape, active = op.operands[0].type.shape, None
        if mask is not None:
            require_defined(mask, f"masks its {op.name} with")
            active = None if mask[0].all() else full(mask[0], shape)
        if pointer[1] is not None and _pick(pointer[1], shape, active).any():
            raise Fault(Breach.UNDEFINED, f"computes the address of its {op.name} from {UNDEFINED}")
        return active, _pick(pointer[0], shape, active)

    def _fetch(self, op: Op, pointer: Tile, mask: Tile | None) -> tuple[Array, Tile]:
        """The active lanes of a load, and what they find."""
        active, addresses = self._active(op, pointer, mask)
        return active, self._found(op, addresses)

    def _found(self, op: Op, addresses: Array) -> Tile:
        (result,) = op.results
        if not addresses.size:
            return NOTHING
        return self._memory.load(addresses, result.type.element, op.position, wanted=result in self.part.values)

    def _op_load(self, op: Op, pointer: Tile, mask: Tile | None = None, other: Tile | None = None) -> list[Tile]:
        kind = op.results[0].type
        active, (found, missing) = self._fetch(op, pointer, mask)
        if op.results[0] not in self.part.values:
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
        kind, known = op.operands[0].type, self.part.has_stored_values
        active, addresses = self._active(op, pointer, mask)
        if not addresses.size:
            return
        stored = _pick(value[0], kind.shape, active) if known else None
        self._memory.store(addresses, kind.element, op.position, stored, adds=op.name is Opcode.ATOMIC)
        if known and value[1] is not None:
            for address in addresses[_pick(value[1], kind.shape, active)][:1].tolist():
                tensor = self._memory.owner(address)
                flat = (address - tensor.base) // tensor.width
                action = f"stores to {tensor.label(flat)} a result that depends on {UNDEFINED}"
                raise Fault(Breach.UNDEFINED, action, (tensor.name, flat))

    _op_atomic = _op_store

    def _op_barrier(self, op: Op) -> None:
        self._memory.barrier()

    def _op_assume(self, op: Op, condition: Tile) -> None:
        if any_defined(~condition[0], condition[1]):
            if "rule" in op.attrs:
                raise Fault(Breach.FALSE_HINT, f"breaks a rule of the hardware: {op.attrs['rule']}")
            raise Fault(Breach.FALSE_HINT, "reaches a tl.assume whose condition is false")

    def _op_hint(self, op: Op, value: Tile) -> list[Tile]:
        check_hint(op, value)
        return [value]


def _pick(lanes: Array, shape: tuple[int, ...], active: Array) -> Array:
    return full(lanes, shape).ravel() if active is None else full(lanes, shape)[active]
