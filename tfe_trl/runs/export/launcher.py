"""The source of a task's launcher. It is made from the spec and verified steps, whose names all start with a letter."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from tfe_trl.spec import host_code
from tfe_trl.spec.calls import module_of
from tfe_trl.spec.module_encoding import tensors_in
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Call, Candidate
from tfe_trl.terms.build import var
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.targets import TARGET

_TEMPLATE = '''\
"""{key}

{formula}
"""

import torch as _torch

from . import launching as _launching
{imports}

_launches = [
{launches}
]


def launch({parameters}):
    """Returns {results}. Raises ValueError for a call that the proof does not cover.

    `check_values=False` saves a pass over the inputs and a wait for the GPU. Their ranges are then yours to keep.
    """
{body}
'''


def kernel_modules(boxes: Sequence[Candidate]) -> dict[str, str]:
    """By its text, the name of each distinct kernel's module."""
    sources = dict.fromkeys(launch.source for box in boxes for launch in box.solution.launches)
    return {source: "kernel" if len(sources) == 1 else f"kernel_{n}" for n, source in enumerate(sources, 1)}


def launcher_source(boxes: Sequence[Candidate], triton_version: str) -> str:
    """For the steps that were proved, in boxes that make up the domain."""
    spec, modules = boxes[0].problem, kernel_modules(boxes)
    inferred = {name: expression for name in spec.domains if (expression := _inferred(spec, name))}
    body = [f"{name} = {expression}" for name, expression in inferred.items()] + _checks(spec)
    launches: list[str] = []
    for box in boxes:
        lines = _steps(box, first=len(launches))
        when = " and ".join(f"{lo} <= {name} <= {hi}" for name, (lo, hi) in box.solution.box.items())
        body += lines if box is boxes[-1] else [f"if {when}:", *_indented(lines)]
        for step in box.solution.launches:
            options = f"num_warps={step.launch.num_warps}, num_stages={step.launch.num_stages}"
            launches.append(f'_launching.Launcher(_{modules[step.source]}, "{triton_version}", {options}),')
    given = [name for name in spec.domains if name not in inferred]
    return _TEMPLATE.format(
        key=spec.key,
        formula=spec.formula,
        imports="\n".join(f"from .{name} import kernel as _{name}" for name in modules.values()),
        launches="\n".join(_indented(launches)),
        parameters=", ".join([*spec.inputs, "*", *given, "check_values=True"]),
        results=" and ".join(spec.outputs),
        body="\n".join(_indented(body)),
    )


def _indented(lines: list[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def _without_axes(spec: Problem) -> set[str]:
    module = module_of(spec)
    return {x.name for x in tensors_in([dict(module.arguments), dict(module.parameters), module.returns]) if x.is_0d}


def _checks(spec: Problem) -> list[str]:
    lines = [f'_launching.check_size("{name}", {name}, {d.lo}, {d.hi})' for name, d in spec.domains.items()]
    for name, x in spec.inputs.items():
        shape = host_code.written(Candidate.plain(spec), () if name in _without_axes(spec) else x.shape)
        lines.append(f'_launching.check_layout("{name}", {name}, "{DTYPES[x.dtype].torch}", {shape})')
    lines.append("if check_values:")
    for name, x in spec.inputs.items():
        also = f", also={x.also}" if x.also else ""
        lines.append(f'    _launching.check_values("{name}", {name}, {x.lo}, {x.hi}{also})')
    lines += [f"{name} = {name}.view(1)" for name in spec.inputs if name in _without_axes(spec)]
    return [*lines, f"_device = _launching.common_gpu({', '.join(spec.inputs)}, sm={TARGET.number})"]


def _steps(box: Candidate, first: int) -> list[str]:
    unsized, lines = host_code.placeholders(box), []
    for name, made in box.tensors.items():
        if name not in box.inputs:
            shape = "(0,)" if name in unsized else host_code.written(box, made.shape)
            lines.append(f'{name} = _launching.empty("{DTYPES[made.dtype].torch}", {shape}, _device)')
    steps = host_code.step_lines(box, first=first)
    if any(isinstance(step, Call) for step in box.solution.steps):
        steps = [f"with _launching.precision(allows_tf32={box.problem.allows_tf32}):", *_indented(steps)]
    results = (f"{name}.view(())" if name in _without_axes(box.problem) else name for name in box.outputs)
    return [*lines, *steps, f"return {', '.join(results)}"]


def _inferred(spec: Problem, dimension: str) -> str | None:
    """From an input's extent of the form a · dimension + b. One that is not of that form fails the check of shapes."""
    for name, tensor in spec.inputs.items():
        for axis, extent in enumerate(tensor.shape):
            offset, parts = linear_parts(spec.bind(extent))
            if list(parts) == [var(dimension)]:
                (factor,) = parts.values()
                size = f'_launching.extent("{name}", {name}, axis={axis}, rank={len(tensor.shape)})'
                size = f"({size} - {offset})" if offset else size
                return size if factor == 1 else f"{size} // {factor}"
    return None
