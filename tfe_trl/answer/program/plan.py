"""From a program's text to the launches that must be verified: one for each box of shapes and config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfe_trl.answer.binding.assembly import Source
from tfe_trl.answer.binding.entry import job
from tfe_trl.answer.binding.host_launch import HostLaunch
from tfe_trl.answer.binding.places import Place, Refusal
from tfe_trl.answer.binding.shapes import Box, cover
from tfe_trl.answer.binding.tensors import Storage, Tensor
from tfe_trl.answer.program.calling import Caller
from tfe_trl.answer.program.statements import Reader
from tfe_trl.answer.program.steps import Copy, Fill, KernelLaunch, Step, invalid, refusing_at
from tfe_trl.spec import limits
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.verdicts import Kind


@dataclass(frozen=True)
class Planned:
    source: Source
    candidate: Candidate
    box: Box
    config: str  # of `triton.autotune`, spelled out
    call: str  # as host code would write it
    place: Place
    fill: Place | None  # of memory that the kernel is passed. It is left out, so a PASS shows that it does not matter


def plan_program(text: str, task: Problem) -> list[Planned]:
    """The boxes make up the task's domain. Raises `Refusal`: the first that is INVALID, if any is."""
    caller = Caller(task, text)
    planned, refusals = list[Planned](), list[Refusal]()

    def work(box: Box) -> None:
        try:
            with refusing_at(None):
                planned.extend(_launches(*caller.call(box), box, caller.reader))
        except Refusal as refusal:
            if (when := box.condition(Box.of(task))) != "True":
                refusal = Refusal(refusal.kind, f"When {when}: {refusal}", refusal.place)
            if refusal.kind is Kind.INVALID:
                raise refusal from None
            refusals.append(refusal)
        if len(planned) > limits.MAX_PROGRAM_LAUNCHES:
            raise _unsupported(
                f"Its configs and shapes make more than {limits.MAX_PROGRAM_LAUNCHES} launches to verify."
            )

    cover(Box.of(task), work)
    if refusals:
        raise refusals[0]
    return planned


def _unsupported(message: str, place: Place | None = None) -> Refusal:
    return Refusal(Kind.UNSUPPORTED, message, place)


def _sole_launch(steps: Sequence[Step], outputs: Mapping[Storage, str]) -> KernelLaunch:
    """The one step that the verifier and the timer can take. Any other would go unchecked and untimed."""
    launches = [step for step in steps if isinstance(step, KernelLaunch)]
    reached = set[Storage]()
    for step in steps:
        if isinstance(step, KernelLaunch):
            reached |= step.storages
        elif isinstance(step, Copy) and step.source.storage in reached:
            reached.add(step.target.storage)
    if reached.isdisjoint(outputs):
        raise invalid("No kernel is passed what the program returns.")
    if len(launches) > 1:
        raise _unsupported(f"It makes {len(launches)} launches, and only one is verified yet.", launches[1].place)
    for at, step in enumerate(steps):
        if isinstance(step, Copy):
            what = "copy" if step.source.storage.dtype == step.target.storage.dtype else "cast"
            advice = "pass the kernel the tensor itself, with its strides"
            raise _unsupported(f"This {what} moves data, which is not verified or timed yet; {advice}.", step.place)
        if isinstance(step, Fill) and launches[0] in steps[:at]:
            raise _unsupported("A fill after the launch is not verified or timed yet.", step.place)
    for storage, name in outputs.items():
        if storage.name or storage not in reached:
            what = f"the input {storage.name}, which is read-only," if storage.name else "a tensor that no kernel gets"
            raise _unsupported(f"It returns {what} for {name}.")
    return launches[0]


def _launches(steps: Sequence[Step], outputs: Mapping[Storage, str], box: Box, reader: Reader) -> list[Planned]:
    step, planned = _sole_launch(steps, outputs), []
    fills = (each.place for each in steps if isinstance(each, Fill) and each.target.storage in step.storages)
    fill, name = next(fills, None), step.signature.function.node.name
    for config, launch in step.choices.items():
        launch = _with_outputs(launch, outputs)
        with refusing_at(step.place):
            source, candidate = job(launch, step.signature, reader.task, box, reader.names)
        planned.append(Planned(source, candidate, box, config, launch.spelled(name), step.place, fill))
    return planned


def _with_outputs(launch: HostLaunch, outputs: Mapping[Storage, str]) -> HostLaunch:
    """What is returned gets the name of its output. Any other new tensor is scratch."""

    def named(value: Any) -> Any:
        if isinstance(value, Tensor) and value.storage in outputs:
            return replace(value, storage=replace(value.storage, name=outputs[value.storage]))
        return tuple(map(named, value)) if type(value) is tuple else value

    return replace(launch, arguments={n: replace(x, value=named(x.value)) for n, x in launch.arguments.items()})
