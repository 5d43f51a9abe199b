"""What the earlier steps of a program leave in memory. Only the programs that write what is asked for are run."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tfe_trl.spec.solution import Call, Candidate, Copy, Fill, TorchStep
from tfe_trl.terms.dtypes import FLOAT_BITS
from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir.program import Op, Program
from tfe_trl.verifier.refute.bulk.calls import Called
from tfe_trl.verifier.refute.earlier_launch import Replayed
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.formats import round_to
from tfe_trl.verifier.refute.instance import Inputs, Instance
from tfe_trl.verifier.refute.lanewise import Arithmetic
from tfe_trl.verifier.refute.slicing import Dependencies
from tfe_trl.verifier.refute.totals import extrema, totals

_STEPS_TO_START = 30
_OPERATIONS_PER_STEP = 256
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
        return self.accessed_by(Opcode.ATOMIC)

    def combines(self, name: str) -> str:
        """How its atomics update one of those."""
        atomics = [op for op in self.program.walk() if op.name is Opcode.ATOMIC and name in self._reached([op])]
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


class Earlier:
    """The last of some steps, and through `previous` the others. Its methods raise `Undecided`."""

    def __init__(self, steps: Sequence[Launched | TorchStep], spend: Callable[[int], None]) -> None:
        self.previous = Earlier(steps[:-1], spend) if steps[1:] else None
        self._step, self._spend = steps[-1], spend
        self._replays: dict[tuple[object, ...], Replayed] = {}
        self._calls: dict[tuple[object, ...], Called] = {}
        self.ops: list[Op] = [op for step in steps if isinstance(step, Launched) for op in step.program.walk()]
        self.written = {name for step in steps for name in _targets(step)}

    def take(self, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
        step, before = self._step, partial(_before, self.previous, inputs, arithmetic)
        if name not in _targets(step) or name in inputs.instance.candidate.inputs:
            return before(name, flat)
        if isinstance(step, Launched):
            return self._left_by(step, inputs, arithmetic, name, flat)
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

    def _left_by(self, launch: Launched, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
        """Of atomics, every program that may hit an element must run, and not just the first that does."""
        replayed, dtype = self._replay_of(launch, inputs, arithmetic), inputs.instance.tensors[name].dtype
        self._spend(flat.size // 16)
        run = replayed.run_all_writers if name in launch.totals else replayed.run_a_writer_of_each
        run(name, np.unique(flat).tolist())
        places, stored = flat.tolist(), replayed.written.get(name, {})
        values = np.array([stored.get(place, 0) for place in places], arithmetic.dtype(dtype))
        missing = np.array([place not in stored for place in places], bool)
        if missing.any():
            values[missing], missing[missing] = _before(self.previous, inputs, arithmetic, name, flat[missing])
        if name not in launch.totals:
            return values, missing
        addends = [replayed.added.get((name, place), ()) for place in places]
        self._spend(sum(map(len, addends)) // 16 + max(map(len, addends), default=0))
        if (combines := launch.combines(name)) != "fadd":
            return extrema(values, addends, is_least=combines == "min"), missing
        return totals(values, addends, dtype, arithmetic), missing

    def _replay_of(self, launch: Launched, inputs: Inputs, arithmetic: Arithmetic) -> Replayed:
        key = arithmetic, *_identity(inputs)
        if key not in self._replays:
            if len(self._replays) == _REMEMBERED_RUNS:
                del self._replays[next(iter(self._replays))]
            own = Inputs(Instance(launch.candidate, inputs.instance.shape, self.previous), inputs.recipe)
            self._replays[key] = Replayed(launch.program, launch.dependencies, own, arithmetic, self._spend)
        return self._replays[key]


def _identity(inputs: Inputs) -> tuple[object, ...]:
    return *inputs.instance.shape.values(), json.dumps(inputs.recipe.to_json())


def _targets(step: Launched | TorchStep) -> set[str]:
    return step.targets if isinstance(step, Launched) else {step.tensor}


def _before(earlier: Earlier | None, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> Found:
    if name in inputs.instance.candidate.inputs:
        return inputs.take(name, flat), np.zeros(flat.shape, bool)
    if earlier is None:
        return np.zeros(flat.shape, arithmetic.dtype(inputs.instance.tensors[name].dtype)), np.ones(flat.shape, bool)
    return earlier.take(inputs, arithmetic, name, flat)
