"""What the earlier steps of a program leave in memory. Only the programs that write what is asked for are run."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from tfe_trl.spec.solution import Call, Candidate, Copy, Fill, TorchStep
from tfe_trl.terms.dtypes import FLOAT_BITS
from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir.program import Op, Program
from tfe_trl.verifier.refute.bulk.calls import Called
from tfe_trl.verifier.refute.faults import Fault, Undecided
from tfe_trl.verifier.refute.formats import round_to
from tfe_trl.verifier.refute.instance import Inputs, Instance, ProgramId
from tfe_trl.verifier.refute.lanewise import Arithmetic
from tfe_trl.verifier.refute.slicing import Dependencies
from tfe_trl.verifier.refute.tile_interpreter import Interpreter
from tfe_trl.verifier.refute.totals import extrema, stretches, totals
from tfe_trl.verifier.refute.writers import possible_writers

_STEPS_TO_START = 30
_OPERATIONS_PER_STEP = 256
_RUN_STEPS = 1 << 19
_REMEMBERED_RUNS = 4

Found = tuple[Array, Array]
"""Values, and which of them no step has written."""


@dataclass(frozen=True, eq=False)
class Launched:
    program: Program
    candidate: Candidate

    @cached_property
    def dependencies(self) -> Dependencies:
        return Dependencies(self.program)

    @cached_property
    def targets(self) -> set[str]:
        """At least the tensors that it stores to."""
        return self.accessed_by(Opcode.STORE) | self.totals

    @cached_property
    def totals(self) -> set[str]:
        """Likewise for its atomics."""
        return self.accessed_by(Opcode.ATOMIC_ADD)

    def combines(self, name: str) -> str:
        """How its atomics update one of those."""
        atomics = [op for op in self.program.walk() if op.name is Opcode.ATOMIC_ADD and name in self._reached([op])]
        kind, *others = {op.attrs["combines"] for op in atomics}
        if others:
            raise Undecided("a launch has atomics of several kinds on one tensor")
        return str(kind)

    def accessed_by(self, access: Opcode) -> set[str]:
        return self._reached([op for op in self.program.walk() if op.name is access])

    def _reached(self, accesses: Sequence[Op]) -> set[str]:
        pointers = self.dependencies.behind(op.operands[0] for op in accesses)
        arguments = zip(self.program.parameters, self.program.body.arguments, strict=True)
        return {name for name, value in arguments if value in pointers and value.type.pointer}


@dataclass
class _Replayed:
    """Of a launch, on one set of inputs."""

    inputs: Inputs
    interpreter: Interpreter
    programs: set[ProgramId] = field(default_factory=set)
    written: dict[str, dict[int, Array]] = field(default_factory=dict)
    added: dict[tuple[str, int], list[float]] = field(default_factory=dict)  # to each element, by those programs
    settled: set[tuple[str, int]] = field(default_factory=set)  # the elements to which no other program adds


class Earlier:
    """The last of some steps, and through `previous` the others. Its methods raise `Undecided`."""

    def __init__(self, steps: Sequence[Launched | TorchStep], spend: Callable[[int], None]) -> None:
        self.previous = Earlier(steps[:-1], spend) if steps[1:] else None
        self._step, self._spend = steps[-1], spend
        self._replays: dict[tuple[object, ...], _Replayed] = {}
        self._calls: dict[tuple[object, ...], Called] = {}
        self.ops: list[Op] = [op for step in steps if isinstance(step, Launched) for op in step.program.walk()]
        self.written = {name for step in steps for name in _targets(step)}

    def take(self, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
        step, before = self._step, partial(_before, self.previous, inputs, arithmetic)
        if name not in _targets(step) or name in inputs.instance.candidate.inputs:
            return before(name, flat)
        if isinstance(step, Launched):
            return (self._combined if name in step.totals else self._stored)(step, inputs, arithmetic, name, flat)
        self._spend(_STEPS_TO_START + flat.size // _OPERATIONS_PER_STEP)
        instance, tensor = inputs.instance, inputs.instance.tensors[name]
        if isinstance(step, Call) or step.window is None:
            return self._assigned(step, inputs, arithmetic, flat, tensor.unflatten(flat))
        starts, extents = (instance.candidate.extents(side, instance.shape) for side in zip(*step.window, strict=True))
        index = np.array(tensor.unflatten(flat)) - np.array(starts)[:, None]
        inside = ((index >= 0) & (index < np.array(extents)[:, None])).all(axis=0)
        values, missing = np.zeros(flat.shape, arithmetic.dtype(tensor.dtype)), np.zeros(flat.shape, bool)
        if inside.any():
            values[inside], missing[inside] = self._assigned(step, inputs, arithmetic, flat[inside], index[:, inside])
        if not inside.all():
            values[~inside], missing[~inside] = before(name, flat[~inside])
        return values, missing

    def _assigned(self, step: TorchStep, inputs: Inputs, arithmetic: Arithmetic, flat: Array, index: Array) -> Found:
        """`index` is within the step's window."""
        instance, tensor = inputs.instance, inputs.instance.tensors[step.tensor]
        before = partial(_before, self.previous, inputs, arithmetic)
        match step:
            case Fill(_, value):
                values, missing = np.full(flat.shape, value), np.zeros(flat.shape, bool)
            case Copy(_, source, offset, strides):
                start, *steps = instance.candidate.extents((offset, *strides), instance.shape)
                values, missing = before(source, start + sum(map(np.multiply, index, steps)))
            case Call():
                values, missing = self._called(step, inputs, arithmetic).take(flat), np.zeros(flat.shape, bool)
        if tensor.dtype not in FLOAT_BITS and isinstance(step, Copy) and values.dtype.kind == "f":
            raise Undecided("a cast from floats to integers")
        rounds = tensor.dtype in FLOAT_BITS and not arithmetic.exact
        return (round_to(values, tensor.dtype) if rounds else values).astype(arithmetic.dtype(tensor.dtype)), missing

    def _called(self, call: Call, inputs: Inputs, arithmetic: Arithmetic) -> Called:
        """What only torch has made is the same in every arithmetic that rounds alike, and cheap to read ahead in."""
        key = arithmetic if self.ops else arithmetic.exact, *_identity(inputs)
        if key not in self._calls:
            if len(self._calls) == _REMEMBERED_RUNS:
                del self._calls[next(iter(self._calls))]
            before = partial(_before, self.previous, inputs, arithmetic)
            self._calls[key] = Called(call, inputs.instance, before, self._spend, pages=not self.ops)
        return self._calls[key]

    def _stored(self, launch: Launched, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
        replayed = self._replay_of(launch, inputs, arithmetic)
        known, instance = replayed.written.setdefault(name, {}), replayed.inputs.instance
        self._spend(flat.size // 16)

        def next_writer(first: int, last: int) -> ProgramId | None:
            writers = possible_writers(
                launch.program, launch.dependencies.stores, instance, (name, first), self._spend, last
            )
            return next((program for program in writers if program not in replayed.programs), None)

        wanted, guess = np.unique(flat).tolist(), None
        for element in wanted:
            if element not in known and guess is not None and guess not in replayed.programs:
                self._run(replayed, guess)  # the next element is mostly the next program's, and a search is dear
                guess = _following(guess, instance) if element in known else None
            while element not in known and (program := next_writer(element, element)):
                self._run(replayed, program)
                guess = _following(program, instance)
            if element not in known and next_writer(element, wanted[-1]) is None:
                break
        places, dtype = flat.tolist(), arithmetic.dtype(instance.tensors[name].dtype)
        values = np.array([known.get(place, 0) for place in places], dtype)
        missing = np.array([place not in known for place in places], bool)
        if missing.any():
            values[missing], missing[missing] = _before(self.previous, inputs, arithmetic, name, flat[missing])
        return values, missing

    def _combined(self, launch: Launched, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
        """Every program that may hit an element must run, and not just the first that does."""
        replayed = self._replay_of(launch, inputs, arithmetic)
        instance, places = replayed.inputs.instance, flat.tolist()
        for first, last in stretches(sorted({place for place in places if (name, place) not in replayed.settled})):
            stores, element = launch.dependencies.stores, (name, first)
            for program in possible_writers(launch.program, stores, instance, element, self._spend, last):
                if program not in replayed.programs:
                    self._run(replayed, program)
            replayed.settled.update((name, place) for place in range(first, last + 1))
        stored = replayed.written.get(name, {})
        old = np.array([stored.get(place, 0) for place in places], arithmetic.dtype(instance.tensors[name].dtype))
        missing = np.array([place not in stored for place in places], bool)
        if missing.any():
            old[missing], missing[missing] = _before(self.previous, inputs, arithmetic, name, flat[missing])
        addends = [replayed.added.get((name, place), ()) for place in places]
        self._spend(sum(map(len, addends)) // 16 + max(map(len, addends), default=0))
        if (combines := launch.combines(name)) != "fadd":
            return extrema(old, addends, is_least=combines == "min"), missing
        return totals(old, addends, instance.tensors[name].dtype, arithmetic), missing

    def _replay_of(self, launch: Launched, inputs: Inputs, arithmetic: Arithmetic) -> _Replayed:
        key = arithmetic, *_identity(inputs)
        if key not in self._replays:
            if len(self._replays) == _REMEMBERED_RUNS:
                del self._replays[next(iter(self._replays))]
            interpreter = Interpreter(launch.program, launch.dependencies, launch.dependencies.whole, arithmetic)
            instance = Instance(launch.candidate, inputs.instance.shape, self.previous)
            self._replays[key] = _Replayed(Inputs(instance, inputs.recipe), interpreter)
        return self._replays[key]

    def _run(self, replayed: _Replayed, program: ProgramId) -> None:
        try:
            trace = replayed.interpreter.run(replayed.inputs, program, _RUN_STEPS)
        except Fault:  # it is found when that launch has its own turn
            raise Undecided("an earlier launch faults") from None
        replayed.programs.add(program)
        for name, written in trace.written.items():
            replayed.written.setdefault(name, {}).update(
                zip(written.indices.tolist(), written.values.tolist(), strict=True)
            )
        for name, added in trace.added.items():
            for place, addend in zip(added.indices.tolist(), added.values.tolist(), strict=True):
                replayed.added.setdefault((name, place), []).append(addend)
        lanes = sum(each.indices.size for each in (*trace.written.values(), *trace.added.values()))
        self._spend(2 * _STEPS_TO_START + replayed.interpreter.steps + lanes // 16)


def _identity(inputs: Inputs) -> tuple[object, ...]:
    return *inputs.instance.shape.values(), json.dumps(inputs.recipe.to_json())


def _targets(step: Launched | TorchStep) -> set[str]:
    return step.targets if isinstance(step, Launched) else {step.tensor}


def _following(program: ProgramId, instance: Instance) -> ProgramId | None:
    number = program[0] + instance.grid[0] * (program[1] + instance.grid[1] * program[2]) + 1
    return instance.program(number) if number < instance.program_count else None


def _before(earlier: Earlier | None, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
    if name in inputs.instance.candidate.inputs:
        return inputs.take(name, flat), np.zeros(flat.shape, bool)
    if earlier is None:
        return np.zeros(flat.shape, arithmetic.dtype(inputs.instance.tensors[name].dtype)), np.ones(flat.shape, bool)
    return earlier.take(inputs, arithmetic, name, flat)
