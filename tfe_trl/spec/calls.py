"""The two forms of an answer, and how a task calls one that is a program."""

from __future__ import annotations

from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.spec.problem import Module, Problem, TensorRef
from tfe_trl.terms.build import var
from tfe_trl.terms.json_form import brief

KERNEL, PROGRAM = "kernel", "program"
FUNCTION_NAME, CLASS_NAME = "forward", "ModelNew"


def check_form(form: Any) -> None:
    if form is not None and not (isinstance(form, str) and form in (KERNEL, PROGRAM)):
        raise TfeError(f'There is no form {brief(form)}; use "{KERNEL}" or "{PROGRAM}".')


def form_of(spec: Problem, form: Any = None) -> str:
    """`form`, or the task's default."""
    check_form(form)
    if form is None:
        return PROGRAM if spec.module else KERNEL
    if form == KERNEL and spec.module:
        raise TfeError(f'{spec.key} is an added task, which offers no launch; its form is "{PROGRAM}".')
    return str(form)


def module_of(spec: Problem) -> Module:
    """A pulled task is called as a function of its inputs."""
    outputs = tuple(map(TensorRef, spec.outputs))
    arguments = {name: TensorRef(name) for name in spec.inputs}
    return spec.module or Module("", (), arguments, {}, outputs if len(outputs) > 1 else outputs[0])


def free_sizes(spec: Problem) -> list[str]:
    """The dimensions of a pulled task that are no axis of an input. A program gets them after the inputs."""
    axes = {axis for tensor in spec.inputs.values() for axis in tensor.shape}
    return [] if spec.module else [name for name in spec.domains if var(name) not in axes]


def entry_of(spec: Problem) -> tuple[str, str]:
    """The name that a program should define, and the first line of its definition. Either name is accepted."""
    module = module_of(spec)
    if spec.module and module.constructor is not None and (module.constructor or module.parameters):
        return CLASS_NAME, f"class {CLASS_NAME}(nn.Module):"
    parameters = [*module.arguments, *free_sizes(spec), *(tensor.name for tensor in module.parameters.values())]
    return FUNCTION_NAME, f"def {FUNCTION_NAME}({', '.join(parameters)}):"
