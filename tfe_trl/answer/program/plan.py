"""From a program's text to the solutions that must be verified: one for each box of shapes and choice of configs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from tfe_trl.answer.binding.entry import job, scratch_name, scratch_of
from tfe_trl.answer.binding.host_launch import HostLaunch, spelled
from tfe_trl.answer.binding.places import Place, Refusal, Unreadable
from tfe_trl.answer.binding.shapes import Box, cover, unbounded
from tfe_trl.answer.binding.tensors import Size, Storage, Tensor
from tfe_trl.answer.program.calling import Caller, Calls
from tfe_trl.answer.program.statements import Reader
from tfe_trl.answer.program.steps import (
    Copy,
    Fill,
    KernelLaunch,
    LibraryCall,
    Step,
    invalid,
    refusing_at,
    tensors_among,
)
from tfe_trl.answer.program.views import is_whole
from tfe_trl.spec import limits, solution
from tfe_trl.spec.problem import Input, Output, Problem, Scratch
from tfe_trl.spec.solution import Candidate, Solution, TorchStep
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verdicts import Kind

_CHARACTERS_A_STEP = 16  # of a kernel's text, against the limit on steps


@dataclass(frozen=True)
class PlannedStep:
    step: Solution | TorchStep
    call: str  # as host code would write it
    place: Place
    places: Mapping[int, Place]  # of each statement in a solution's source
    config: str = ""  # of `triton.autotune`, spelled out


@dataclass(frozen=True)
class Planned:
    task: Problem
    box: Box
    steps: Sequence[PlannedStep]

    @property
    def candidate(self) -> Candidate:
        steps = [each.step for each in self.steps]
        at, last = [(at, step) for at, step in enumerate(steps) if isinstance(step, Solution)][-1]
        after = tuple(step for step in steps[at:] if not isinstance(step, Solution))
        return Candidate(self.task, replace(last, before=tuple(steps[:at]), after=after))

    @property
    def call(self) -> str:
        return "; ".join(step.call for step in self.steps)


def plan_program(text: str, task: Problem) -> list[Planned]:
    """The boxes make up the task's domain. Raises `Refusal`: the first that is INVALID, if any is."""
    return plan_calls(Caller(task, text), task)


def plan_calls(caller: Calls, task: Problem) -> list[Planned]:
    planned, refusals = list[Planned](), list[Refusal]()

    def work(box: Box) -> None:
        room = limits.MAX_PROGRAM_LAUNCHES - sum(isinstance(x.step, Solution) for each in planned for x in each.steps)
        try:
            with refusing_at(None):
                planned.extend(_in_box(*caller.call(box), box, caller.reader, room))
        except Refusal as refusal:
            if (when := box.condition(Box.of(task))) != "True":
                refusal = Refusal(refusal.kind, f"When {when}: {refusal}", refusal.place)
            if refusal.kind is Kind.INVALID:
                raise refusal from None
            refusals.append(refusal)

    cover(Box.of(task), work)
    if refusals:
        raise refusals[0]
    return planned


def _in_box(
    steps: Sequence[Step], outputs: Mapping[Storage, str], box: Box, reader: Reader, room: int
) -> list[Planned]:
    _check_reach(steps, outputs)
    _check_resets(steps)
    launches = [step for step in steps if isinstance(step, KernelLaunch)]
    if len(launches) * math.prod(len(launch.choices) for launch in launches) > room:
        message = f"Its configs and shapes make more than {limits.MAX_PROGRAM_LAUNCHES} launches to verify."
        raise Refusal(Kind.UNSUPPORTED, message)
    planner = _Planner(steps, outputs, box, reader)
    return [Planned(reader.task, box, chosen) for chosen in product(*map(planner.choices, steps))]


def _check_reach(steps: Sequence[Step], outputs: Mapping[Storage, str]) -> None:
    reached = set[Storage]()
    for step in steps:
        if isinstance(step, KernelLaunch) or not reached.isdisjoint(step.storages):
            reached |= step.storages
    if reached.isdisjoint(outputs):
        raise invalid("No kernel is passed what the program returns.")


def _check_resets(steps: Sequence[Step]) -> None:
    """An autotuner's `reset_to_zero` changes nothing in a tensor that has just been filled with zeros."""
    zeros = set[Storage]()
    for step in steps:
        if isinstance(step, KernelLaunch):
            names = map(str, step.signature.zeroed)
            given = [launch.arguments.get(name) for name in names for launch in step.choices.values()]
            if not all(x and isinstance(x.value, Tensor) and x.value.storage in zeros for x in given):
                message = "`reset_to_zero` is modelled only for a tensor that has just been filled with zeros."
                raise Refusal(Kind.UNSUPPORTED, message, step.place)
        is_zeroed = isinstance(step, Fill) and step.value == 0 and step.window is None
        zeros = zeros | step.storages if is_zeroed else zeros - step.storages


def _term(size: Size) -> Term:
    return unbounded(t.lift(size))


def _most_bytes(tensors: Iterable[Input | Output | Scratch], task: Problem, box: Box) -> int:
    largest = {name: hi for name, (_, hi) in box.ranges.items()}
    return sum(math.prod(task.extents(tensor.shape, largest)) * byte_width(tensor.dtype) for tensor in tensors)


class _Planner:
    """What is returned gets the name of its output. Any other new tensor is scratch."""

    def __init__(self, steps: Sequence[Step], outputs: Mapping[Storage, str], box: Box, reader: Reader) -> None:
        self._box, self._reader, self._scratch = box, reader, dict[Storage, str]()
        launches = (launch for step in steps if isinstance(step, KernelLaunch) for launch in step.choices.values())
        passed = (
            (name, x)
            for launch in launches
            for name, given in launch.arguments.items()
            for x in tensors_among(given.value)
        )
        others = ((getattr(step, "name", "copy"), x) for step in steps for x in step.tensors)
        for wanted, tensor in (*passed, *others):
            if not (tensor.storage.name or tensor.storage in outputs or tensor.storage in self._scratch):
                self._scratch[tensor.storage] = scratch_name(wanted, reader.task, self._scratch.values())
        self._outputs = outputs
        self._check_size()

    def _check_size(self) -> None:
        task = self._reader.task
        scratch = {*self._scratch, *self._reader.trace.made} - self._outputs.keys()
        of_constructor = sum(math.prod(x.shape) * byte_width(x.dtype) for x in self._reader.allocated)
        for what, taken, box in (
            ("scratch", _most_bytes(map(scratch_of, scratch), task, self._box), self._box),
            ("constructor", of_constructor, Box.of(task)),
        ):
            if taken > (allowed := limits.MAX_SCRATCH_FACTOR * _most_bytes(task.tensors.values(), task, box) + 2**30):
                raise Refusal(Kind.UNSUPPORTED, f"Its {what} takes {taken:,} bytes, which is more than {allowed:,}.")

    def choices(self, step: Step) -> list[PlannedStep]:
        with refusing_at(step.place):
            if isinstance(step, KernelLaunch):
                return [self._launch(step, config, launch) for config, launch in step.choices.items()]
            return [PlannedStep(*self._of_torch(step), step.place, {})]

    def _name(self, tensor: Tensor) -> str:
        return tensor.storage.name or self._outputs.get(tensor.storage) or self._scratch[tensor.storage]

    def _of_torch(self, step: Fill | Copy | LibraryCall) -> tuple[TorchStep, str]:
        target = self._name(step.target)
        if isinstance(step, LibraryCall):
            names = list(map(self._name, step.operands))
            value = rewrite(unbounded(step.value), TermOp.READ, lambda x: t.read(names[int(x.name)], x.indices))
            assert step.written
            arguments, named = self._argument((step.written.arguments, step.written.named))
            written = replace(step.written, arguments=arguments, named=named)
            return solution.Call(target, step.index, value, written), f"{target} = {step.name}({', '.join(names)})"
        window = tuple((_term(start), _term(extent)) for start, extent in step.window or ()) or None
        ends = (f"{spelled(start)}:{spelled(t.add(start, extent))}" for start, extent in window or ())
        part = f"{target}[{', '.join(ends)}]" if window else target
        if isinstance(step, Fill):
            return solution.Fill(target, step.value, window), f"{part}.fill_({spelled(step.value)})"
        source, strides = self._name(step.source), tuple(map(_term, step.source.strides or (0,)))
        copy = solution.Copy(target, source, _term(step.source.offset), strides, window, step.is_implied)
        return copy, f"{part}.copy_({source})"

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            shape, strides = tuple(map(_term, value.shape)), tuple(map(_term, value.strides))
            return solution.View(self._name(value), shape, strides, _term(value.offset))
        if isinstance(value, tuple):
            return tuple(map(self._argument, value))
        if not isinstance(value, Term | int | float | str | None):
            raise Unreadable("the library is given something that is no tensor, number or name")
        return _term(value) if isinstance(value, Term) else value

    def _launch(self, step: KernelLaunch, config: str, launch: HostLaunch) -> PlannedStep:
        def named(value: Any) -> Any:
            if isinstance(value, Tensor):
                return replace(value, storage=replace(value.storage, name=self._name(value)))
            return tuple(map(named, value)) if type(value) is tuple else value

        launch = replace(launch, arguments={n: replace(x, value=named(x.value)) for n, x in launch.arguments.items()})
        source, candidate = job(launch, step.signature, self._reader.task, self._box, self._reader.names, self._scratch)
        self._reader.step(len(source.text) // _CHARACTERS_A_STEP)
        call = launch.spelled(step.signature.function.node.name)
        kept = (*step.signature.restored, *step.signature.zeroed)
        # The autotuner puts back only what a view shows, and a kernel may write beyond that.
        given = ((name, x.value) for name, x in launch.arguments.items())
        tried = tuple(x for name, x in given if not (name in kept and isinstance(x, Tensor) and is_whole(x)))
        tried_on = sorted(set(map(self._name, tensors_among(tried)))) if len(step.signature.configs) > 1 else ()
        return PlannedStep(
            replace(candidate.solution, tried_on=tuple(tried_on)), call, step.place, source.places, config
        )
