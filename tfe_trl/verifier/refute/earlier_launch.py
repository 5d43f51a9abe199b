"""The programs of one earlier launch that have been run on one set of inputs, and what they have left."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tfe_trl.terms.evaluate import Array
from tfe_trl.triton_ir.program import Program
from tfe_trl.verifier.refute.abreast import Abreast
from tfe_trl.verifier.refute.faults import Fault, Undecided
from tfe_trl.verifier.refute.instance import Inputs, ProgramId
from tfe_trl.verifier.refute.lanewise import Arithmetic
from tfe_trl.verifier.refute.slicing import Dependencies
from tfe_trl.verifier.refute.tile_interpreter import Interpreter, Trace
from tfe_trl.verifier.refute.totals import stretches
from tfe_trl.verifier.refute.writers import possible_writers

_STEPS_TO_START = 60
_RUN_STEPS = 1 << 19
_MOST_LANES = 1 << 15  # of a tile, over all the programs of a run
_FEWEST_ABREAST = 4


class Replayed:
    """Its methods raise `Undecided`."""

    def __init__(
        self,
        program: Program,
        dependencies: Dependencies,
        inputs: Inputs,
        arithmetic: Arithmetic,
        spend: Callable[[int], None],
    ) -> None:
        self.written: dict[str, dict[int, Array]] = {}
        self.added: dict[tuple[str, int], list[float]] = {}  # to each element, by atomics
        self._program, self._stores, self._spend = program, dependencies.stores, spend
        self._inputs, self._instance = inputs, inputs.instance
        self._interpreter = Interpreter(program, dependencies, dependencies.whole, arithmetic)
        self._abreast: dict[int, Abreast] = {}
        tiles = (math.prod(value.type.shape) for value in dependencies.whole.values)
        self._most_abreast = _MOST_LANES // max(tiles, default=1)
        self._done: set[ProgramId] = set()
        self._settled: set[tuple[str, int]] = set()  # the elements to which no other program adds

    def run_a_writer_of_each(self, name: str, wanted: Sequence[int]) -> None:
        """A search is dear, so guess first: that the next programs go on, or that a stretch starts as far on again."""
        known = self.written.setdefault(name, {})
        last: int | None = None  # the number of the program that ran last
        starts: list[int] = []  # of those from which the guesses have gone on
        stride, luck, went_on = 1, 0, False
        for element in wanted:
            if element not in known and last is not None:
                last = self._run_after(last, stride, luck)
                luck, went_on = (luck + 1, True) if element in known else (max(0, luck - 2), went_on)
            if (
                element not in known
                and len(starts) > 2
                and (jump := starts[-1] - starts[-2]) == starts[-2] - starts[-3]
            ):
                last = self._run_after(starts[-1], jump, 0)
                if element in known:
                    starts.append(last)
                    stride, went_on = stride if went_on else jump, False
            while element not in known and (program := self._next_writer(name, element, element)):
                self._run(program)
                starts.append(last := self._instance.number(program))
                stride, went_on = 1, False
            if element not in known:
                last = None
                if self._next_writer(name, element, wanted[-1]) is None:
                    break

    def run_all_writers(self, name: str, wanted: Sequence[int]) -> None:
        for first, last in stretches([place for place in wanted if (name, place) not in self._settled]):
            for program in possible_writers(
                self._program, self._stores, self._instance, (name, first), self._spend, last
            ):
                if program not in self._done:
                    self._run(program)
            self._settled.update((name, place) for place in range(first, last + 1))

    def _next_writer(self, name: str, first: int, last: int) -> ProgramId | None:
        writers = possible_writers(self._program, self._stores, self._instance, (name, first), self._spend, last)
        return next((program for program in writers if program not in self._done), None)

    def _run_after(self, last: int, stride: int, luck: int) -> int:
        """The more guesses were right, the more are run. Gives the number of the last program that has now run."""
        most = max(1, min(1 << luck // 2, self._most_abreast))
        numbers = [last + stride * (1 + at) for at in range(most)]
        numbers = [number for number in numbers if 0 <= number < self._instance.program_count]
        fresh = {number: new for number in numbers if (new := self._instance.program(number)) not in self._done}
        count = 1 << len(fresh).bit_length() >> 1
        if count >= _FEWEST_ABREAST and self._run_abreast(list(fresh.values())[:count]):
            return list(fresh)[count - 1]
        for number, program in fresh.items():
            self._run(program)
            return number
        return last

    def _run_abreast(self, programs: Sequence[ProgramId]) -> bool:
        try:
            if len(programs) not in self._abreast:
                self._spend(8 * len(self._interpreter.part.ops))
                self._abreast[len(programs)] = Abreast(self._program, len(programs), self._interpreter.arithmetic)
            interpreter = self._abreast[len(programs)]
            trace = interpreter.run_all(self._inputs, programs, _RUN_STEPS)
        except (Fault, Undecided):
            self._most_abreast = 1
            return False
        self._keep(programs, trace, interpreter.steps)
        return True

    def _run(self, program: ProgramId) -> None:
        try:
            trace = self._interpreter.run(self._inputs, program, _RUN_STEPS)
        except Fault:  # it is found when that launch has its own turn
            raise Undecided("an earlier launch faults") from None
        self._keep([program], trace, self._interpreter.steps)

    def _keep(self, programs: Sequence[ProgramId], trace: Trace, steps: int) -> None:
        self._done.update(programs)
        for name, written in trace.written.items():
            values = zip(written.indices.tolist(), written.values.tolist(), strict=True)
            self.written.setdefault(name, {}).update(values)
        for name, added in trace.added.items():
            for place, addend in zip(added.indices.tolist(), added.values.tolist(), strict=True):
                self.added.setdefault((name, place), []).append(addend)
        lanes = sum(each.indices.size for each in (*trace.written.values(), *trace.added.values()))
        self._spend(_STEPS_TO_START + len(programs) + steps + lanes // 16)
