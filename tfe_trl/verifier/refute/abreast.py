"""Several programs of a grid in one run, as one program whose every value has a new first axis.

A small program costs what it takes to start its ops, so hundreds cost little more than one.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfe_trl.terms.opcodes import CLAIMS, CONTROL, Opcode
from tfe_trl.triton_ir.program import Block, Op, Program, Value
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Inputs, ProgramId
from tfe_trl.verifier.refute.lane_moves import Tile
from tfe_trl.verifier.refute.lanewise import Arithmetic
from tfe_trl.verifier.refute.slicing import Dependencies
from tfe_trl.verifier.refute.tile_interpreter import Interpreter, Trace


class Abreast(Interpreter):
    """Raises `Undecided` if the programs part ways. A `Fault` may be one of the whole and of no program."""

    def __init__(self, program: Program, count: int, arithmetic: Arithmetic) -> None:
        widened = replace(program, body=_Widening(count).block(program.body))
        dependencies = Dependencies(widened)
        super().__init__(widened, dependencies, dependencies.whole, arithmetic)

    def run_all(self, inputs: Inputs, programs: Sequence[ProgramId], step_limit: int) -> Trace:
        self._ids = np.array(programs, np.int32).T
        return self.run(inputs, programs[0], step_limit)

    def _op_program_id(self, op: Op) -> list[Tile]:
        return [(self._ids[op.attrs["axis"]], None)]

    def _op_if(self, op: Op, condition: Tile) -> list[Any]:
        return super()._op_if(op, _shared(condition))

    def _op_for(self, op: Op, *operands: Any) -> list[Any]:
        return super()._op_for(op, *map(_shared, operands[:3]), *operands[3:])

    def _check_work(self, loop: Op, trips: int, diverges: bool = False) -> None:
        pass  # it would count every lane for every program


def _shared(tile: Tile) -> Tile:
    lanes = np.ravel(tile[0])
    if (lanes != lanes[0]).any():
        raise Undecided("programs part ways")
    return lanes[0], tile[1]


class _Widening:
    """A value that all the programs share is still held only once, since lanes need only broadcast."""

    def __init__(self, count: int) -> None:
        self._count, self._numbers = count, itertools.count(-1, -1)
        self._widened: dict[Value, Value] = {}

    def block(self, block: Block) -> Block:
        arguments = self._all(block.arguments)
        ops = tuple(new for op in block.ops if op.name not in CLAIMS for new in self._op(op))
        return Block(arguments, ops, self._all(block.yields))

    def _all(self, values: Sequence[Value]) -> tuple[Value, ...]:
        for value in values:
            if value not in self._widened:
                self._widened[value] = self._shaped(value, (self._count, *value.type.shape))
        return tuple(self._widened[value] for value in values)

    def _shaped(self, like: Value, shape: tuple[int, ...]) -> Value:
        return Value(next(self._numbers), replace(like.type, shape=shape))

    def _op(self, op: Op) -> list[Op]:
        new = replace(op, operands=self._all(op.operands), results=self._all(op.results))
        if op.name is Opcode.WHILE or (op.name not in CONTROL and not all(map(_stands_alone, op.regions))):
            raise Undecided("a program cannot be run beside others")
        if op.name in CONTROL:
            return [replace(new, regions=tuple(map(self.block, op.regions)))]
        if op.name is Opcode.ARANGE:
            return [op, replace(new, name=Opcode.EXPAND_DIMS, operands=op.results, attrs={"axis": 0})]
        if op.name is Opcode.TRANS:
            return [replace(new, attrs={"order": (0, *(axis + 1 for axis in op.attrs["order"]))})]
        if op.name in (Opcode.SPLAT, Opcode.SELECT) and not op.operands[0].type.shape:
            scalar, *others = new.operands
            upright = self._shaped(scalar, (self._count, *[1] * len(op.results[0].type.shape)))
            reshape = Op(Opcode.RESHAPE, (scalar,), (upright,), position=op.position)
            return [reshape, replace(new, operands=(upright, *others))]
        if "axis" in op.attrs and op.operands:
            return [replace(new, attrs={**op.attrs, "axis": op.attrs["axis"] + 1})]
        return [new]


def _stands_alone(combiner: Block) -> bool:
    """Whether it uses nothing from outside and does not branch, so that it can stay as it is."""
    own = {*combiner.arguments, *(value for op in combiner.ops for value in op.results)}
    used = [*combiner.yields, *(value for op in combiner.ops for value in op.operands)]
    return own.issuperset(used) and not any(op.regions or op.name is Opcode.PROGRAM_ID for op in combiner.ops)
