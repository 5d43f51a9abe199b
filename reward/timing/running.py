"""Running a verified solution, or a task's own PyTorch code, as a call that can be repeated on the same tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tfe_trl.reward.timing import eager
from tfe_trl.runs.export.launching import precision
from tfe_trl.spec import host_code
from tfe_trl.spec.problem import Problem, Shape
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import dtypes
from tfe_trl.triton_ir.launch import on_any_grid

DTYPES: dict[str, torch.dtype] = {name: getattr(torch, row.torch) for name, row in dtypes.DTYPES.items()}


class Repeatable(NamedTuple):
    launch: Callable[[], object]
    tensors: Mapping[str, Tensor]  # all that it reads and writes, but for the library's intermediate results


def of_solution(
    binaries: Sequence[Any], candidate: Candidate, shape: Shape, inputs: Mapping[str, Tensor]
) -> Repeatable:
    """Nothing has been written to its outputs or its scratch."""
    unsized = host_code.placeholders(candidate)
    made = {
        name: torch.empty(
            (0,) if name in unsized else candidate.extents(x.shape, shape), dtype=DTYPES[x.dtype], device="cuda"
        )
        for name, x in candidate.tensors.items()
        if name not in inputs
    }
    names: dict[str, Any] = {}
    exec(host_code.function_source(candidate), names)  # our own text
    steps, launches = names[host_code.FUNCTION_NAME], list(map(on_any_grid, binaries))

    def launch() -> list[Tensor]:
        return steps(torch, launches, **inputs, **made, **shape)  # type: ignore[no-any-return]

    repeat: Callable[[], object] = launch
    if len(candidate.solution.steps) > 1 or candidate.problem.module:  # a kernel is timed as its baseline is
        repeat, outputs = _captured(candidate.problem, launch)
        made |= zip(candidate.outputs, outputs, strict=True)
    for tensor in made.values():
        tensor.fill_(math.nan if tensor.is_floating_point() else 1)
    return Repeatable(repeat, {**inputs, **made})


def of_pytorch(spec: Problem, inputs: Mapping[str, Tensor]) -> list[Callable[[], object]]:
    """Eager, and then `torch.compile`, unless that cannot compile it."""
    code, given = eager.rebuilt(spec, torch.device("cuda")), [inputs[name] for name in spec.inputs]
    compiled = torch.compile(code, dynamic=False, options={"compile_threads": 1})
    ways = [_captured(spec, lambda: code(*given))[0]]
    try:
        return [*ways, _captured(spec, lambda: compiled(*given))[0]]
    except torch._dynamo.exc.TorchDynamoException:
        return ways
    finally:
        torch.compiler.reset()  # it would stop compiling after a few graphs, which all have the same code object


def _captured(spec: Problem, launch: Callable[[], list[Tensor]]) -> tuple[Callable[[], object], list[Tensor]]:
    """As a CUDA graph, so that the GPU never waits for Python between two steps. Each replay writes those outputs."""
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), precision(spec.allows_tf32):
        launch()  # what is loaded or tuned at the first call cannot be captured
        with torch.cuda.graph(graph):
            outputs = launch()
    # The graph has only the addresses of what `launch` holds.
    return lambda held=launch: graph.replay(), outputs  # type: ignore[misc]
