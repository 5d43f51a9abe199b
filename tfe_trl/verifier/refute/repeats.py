"""Running one program on many inputs. Most of a run goes on addresses, and most addresses are the same each time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfe_trl.terms.evaluate import Array
from tfe_trl.triton_ir.program import Op, Program
from tfe_trl.verifier.refute.faults import Fault
from tfe_trl.verifier.refute.instance import Inputs, Instance, ProgramId
from tfe_trl.verifier.refute.lane_moves import Tile
from tfe_trl.verifier.refute.lanewise import FAITHFUL, Arithmetic
from tfe_trl.verifier.refute.slicing import Dependencies
from tfe_trl.verifier.refute.tile_interpreter import NOTHING, Interpreter, Trace

_MOST_BYTES = 48 << 20
_BYTES_PER_READ = 400  # of Python's own


class _Read(NamedTuple):
    active: Array
    tensor: str | None  # None if no lane is active
    flat: Array


class Repeater(Interpreter):
    """The whole kernel in faithful arithmetic. It notes where a program's fixed loads read, for the next time.

    A repeat gives the same trace and count of steps as a whole run. What it skips, the first run has checked.
    """

    def __init__(self, program: Program, dependencies: Dependencies, arithmetic: Arithmetic = FAITHFUL) -> None:
        super().__init__(program, dependencies, dependencies.whole, arithmetic)
        self._fixed = dependencies.fixed_loads()
        self._repeat = _Repeat(self, self._fixed)
        self._noted: dict[tuple[Instance, ProgramId], tuple[list[_Read], int]] = {}  # with their bytes; oldest first
        self._reads: list[_Read] | None = None  # None once this run is not worth noting
        self._bytes = 0

    def run(self, inputs: Inputs, program_id: ProgramId, step_limit: int) -> Trace:
        key = inputs.instance, program_id
        if key in self._noted:
            self._repeat.reads = iter(self._noted[key][0])
            try:
                return self._repeat.run(inputs, program_id, step_limit)
            except Fault:
                pass  # only a whole run is held against a kernel
            finally:
                self.steps = self._repeat.steps
        self._reads, self._bytes = [], 0
        trace = super().run(inputs, program_id, step_limit)
        if self._reads:
            self._noted[key] = self._reads, self._bytes
            while sum(size for _, size in self._noted.values()) > _MOST_BYTES:
                del self._noted[next(iter(self._noted))]
        return trace

    def _fetch(self, op: Op, pointer: Tile, mask: Tile | None) -> tuple[Array, Tile]:
        if self._reads is None or op not in self._fixed:
            return super()._fetch(op, pointer, mask)
        active, addresses = self._active(op, pointer, mask)
        place = self._memory.in_one_input(addresses, op.results[0].type.element) if addresses.size else (None, None)
        self._bytes += _BYTES_PER_READ + 4 * addresses.size + (0 if active is None else active.size)
        if place is None or self._bytes > _MOST_BYTES:
            self._reads = None
            return active, self._found(op, addresses)
        self._reads.append(_Read(active, *place))
        return _fetched(self._reads[-1], self._memory.inputs)


class _Repeat(Interpreter):
    reads: Iterator[_Read]

    def __init__(self, first: Interpreter, fixed: frozenset[Op]) -> None:
        dependencies = first.dependencies
        super().__init__(first.program, dependencies, dependencies.whole_but_addresses_of(fixed), first.arithmetic)
        self._fixed, self._charged = fixed, first.part

    def _fetch(self, op: Op, pointer: Tile, mask: Tile | None) -> tuple[Array, Tile]:
        if op in self._fixed:
            return _fetched(next(self.reads), self._memory.inputs)
        return super()._fetch(op, pointer, mask)


def _fetched(read: _Read, inputs: Inputs) -> tuple[Array, Tile]:
    return read.active, NOTHING if read.tensor is None else (inputs.take(read.tensor, read.flat), None)
