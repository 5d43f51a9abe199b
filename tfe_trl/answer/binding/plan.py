"""Every job that a binding needs: one for each reading of the files, each config, and each box of shapes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfe_trl.answer.binding.annotations import Binding, is_annotated
from tfe_trl.answer.binding.assembly import Source
from tfe_trl.answer.binding.entry import job
from tfe_trl.answer.binding.host_launch import HostLaunch, spelled, work_out
from tfe_trl.answer.binding.modules import Function
from tfe_trl.answer.binding.names import Names, in_each_reading
from tfe_trl.answer.binding.places import Mistake, Place, Refusal, Unreadable, as_mistake, as_unsupported
from tfe_trl.answer.binding.shapes import Box, cover
from tfe_trl.answer.binding.signature import Signature, read_signature
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Config, plain
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.verdicts import Kind

MOST_JOBS = 256


@dataclass(frozen=True)
class Part:
    box: Box
    job: tuple[Source, Candidate] | Refusal
    config: str = ""  # of `triton.autotune`, spelled out
    launch: str | None = None  # as host code would write it


@dataclass(frozen=True)
class Plan:
    binding: Binding
    task: Problem
    readings: list[list[Part]]  # in each, the boxes of every config make up the task's domain
    fork: Place | None = None  # the first statement on which the readings differ

    @property
    def parts(self) -> list[Part]:
        return [part for reading in self.readings for part in reading]


def plan(binding: Binding, task: Problem) -> Plan:
    """Raises `Mistake`."""
    try:
        made = Plan(binding, task, *in_each_reading(partial(_parts, binding, task), Names))
        _check_count(len(made.parts))
    except Refusal as refusal:
        return Plan(binding, task, [[Part(Box.of(task), refusal)]])
    return made


def _check_count(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise Refusal(Kind.UNSUPPORTED, f"Its configs and shapes make more than {MOST_JOBS} launches to verify.")


def _parts(binding: Binding, task: Problem, names: Names) -> list[Part]:
    try:
        signature, parts = read_signature(_kernel(binding, names), names), list[Part]()
        for config in signature.configs or [None]:
            parts += cover(Box.of(task), partial(_part, binding, signature, config, task, names))
            _check_count(len(parts))
    except Refusal as refusal:
        return [Part(Box.of(task), refusal)]
    return parts


def _kernel(binding: Binding, names: Names) -> Function:
    with as_mistake("--kernel"):
        kernel = binding.function or names.lookup(binding.module, binding.module.table)(binding.name)
    if not isinstance(kernel, Function):
        raise Mistake("--kernel", f"`{binding.name}` is not a jit function of {binding.module.path} or its package")
    if binding.function:
        _check_unreplaced(binding.function)
    return kernel


def _check_unreplaced(function: Function) -> None:
    """A launch goes by name. An annotated function of the same name gets a verdict of its own."""
    name, module = function.node.name, function.module
    with as_unsupported(function.place):
        module.check_unchanged(name)
        if not all(map(is_annotated, module.successors(function))):
            raise Unreadable(f"`{name}` is bound again later in {module.path.name}")


def _part(binding: Binding, signature: Signature, config: Config | None, task: Problem, names: Names, box: Box) -> Part:
    names.evaluator.steps = 0
    launch = work_out(binding, signature, config, task, box, names)
    _check_outputs(binding, signature, launch, task)
    try:
        made: tuple[Source, Candidate] | Refusal = job(launch, signature, task, box, names)
    except Refusal as refusal:
        made = refusal
    settings = [f"{name}={spelled(x)}" for name, x in (config.settings if config else {}).items() if x is not None]
    return Part(box, made, ", ".join(settings), launch.spelled(binding.name))


def _check_outputs(binding: Binding, signature: Signature, launch: HostLaunch, task: Problem) -> None:
    def passed(value: Any) -> Iterator[str | None]:
        if isinstance(value, Tensor):
            yield value.storage.name
        for item in value if isinstance(value, tuple) else ():
            yield from passed(item)

    given = set(passed(plain(tuple(argument.value for argument in launch.arguments.values()))))
    for name in (name for name in task.outputs if name not in given):
        where = binding.arguments.where if binding.arguments else signature.function.place
        raise Mistake(where, f"the task's output {name} is passed to no parameter of `{binding.name}`")
