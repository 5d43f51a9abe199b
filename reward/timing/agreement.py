"""Running a kernel on fresh inputs, and comparing every element of its outputs with the reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tfe_trl.reward.timing.messages import SoundnessAlarm, TimingFailed
from tfe_trl.reward.timing.reference import boxes
from tfe_trl.spec.problem import Input, Problem, Shape
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import dtypes
from tfe_trl.triton_ir.launch import launcher

DTYPES: dict[str, torch.dtype] = {name: getattr(torch, row.torch) for name, row in dtypes.DTYPES.items()}

# A right kernel may round each intermediate to the task's coarsest dtype. In bf16 that costs a few parts in 256 of the
# result or, where terms cancel, of the values round it. Finer dtypes leave room for long sums and fast functions too.
RELATIVE_TOLERANCES = {"bf16": 2**-5, "f16": 2**-7, "f32": 2**-9}
SPREAD_FACTOR, SHORTEST_ROW = 2, 32
SPECIAL_EVERY = 32  # one element in this many takes each of an integer input's special values


class Checked(NamedTuple):
    launch: Callable[[], None]  # runs it again
    error: float  # as `compare` gives it
    tensors: Mapping[str, Tensor]


def draw(tensor: Input, extents: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return _fill(torch.empty(extents, dtype=DTYPES[tensor.dtype], device=generator.device), tensor, generator)


def draw_inputs(spec: Problem, shape: Shape, generator: torch.Generator) -> dict[str, Tensor]:
    return {name: draw(tensor, spec.extents(tensor.shape, shape), generator) for name, tensor in spec.inputs.items()}


def _fill(values: Tensor, tensor: Input, generator: torch.Generator) -> Tensor:
    """Ordinary values in the input's range: normal for floats, uniform for integers."""
    if values.is_floating_point():
        values.normal_(generator=generator)
        if tensor.lo >= 0:
            values.abs_().add_(tensor.lo)
        elif tensor.hi <= 0:
            values.abs_().neg_().add_(tensor.hi)
        return values.clamp_(tensor.lo, tensor.hi)
    values.random_(int(tensor.lo), int(tensor.hi) + 1, generator=generator)
    # A kernel may skip work at a special value, so their number is fixed: chance must not move the latency.
    places = torch.randperm(values.numel(), device=values.device, generator=generator)
    share = values.numel() // SPECIAL_EVERY
    for number, special in enumerate(tensor.also):
        values.view(-1)[places[number * share : (number + 1) * share]] = special
    return values


def compare(
    name: str,
    actual: Tensor,
    expected: Tensor,
    relative: float = RELATIVE_TOLERANCES["bf16"],
    corner: tuple[int, ...] = (),
) -> float:
    """The largest error, as a share of what is tolerated. Raises `SoundnessAlarm` past 1.

    `corner` is where these elements start in the output.
    """
    # A short row may have no spread by chance, as when a sigmoid saturates.
    spread = expected.std(-1 if expected.shape[-1] >= SHORTEST_ROW else None, correction=0, keepdim=True)
    limits = torch.finfo(actual.dtype)
    underflow = max(torch.finfo().tiny, limits.tiny * limits.eps)
    tolerance = expected.abs().add_(spread * SPREAD_FACTOR).mul_(relative).add_(underflow)
    errors = (actual - expected).abs_().div_(tolerance).nan_to_num_(nan=math.inf)
    worst = float(errors.max())
    if worst <= 1:
        return worst
    if not expected.isfinite().all():
        raise TimingFailed(f"The reference of {name} is not finite, so nothing can be compared with it.")
    index = tuple(map(int, torch.unravel_index(errors.argmax(), errors.shape)))
    place = [start + at for start, at in zip(corner or [0] * len(index), index, strict=True)]
    raise SoundnessAlarm(
        f"{name}{place} is {float(actual[index]):.6g} on the GPU, but the reference has "
        f"{float(expected[index]):.6g}. Round it, {int((errors > 1).sum()):,} of {errors.numel():,} elements disagree."
    )


def compare_all(spec: Problem, shape: Shape, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> float:
    """A box at a time, so that the memory it takes does not grow with the outputs."""
    relative = max(RELATIVE_TOLERANCES.get(tensor.dtype, 0) for tensor in spec.tensors.values())
    return max(
        compare(name, outputs[name][place], expected, relative, tuple(span.start for span in place))
        for name, output in spec.outputs.items()
        for place, expected in boxes(spec, output, shape, inputs)
    )


def run_binary(binary: Any, candidate: Candidate, shape: Shape) -> Checked:
    """Run the kernel at `shape` on the current GPU."""
    generator = torch.Generator("cuda")
    seed = generator.seed()
    inputs = draw_inputs(candidate.problem, shape, generator)
    outputs = {
        name: torch.full(candidate.extents(output.shape, shape), math.nan, dtype=DTYPES[output.dtype], device="cuda")
        for name, output in candidate.outputs.items()
    }
    launch = launcher(binary, candidate, shape, inputs | outputs)
    launch()
    generator.manual_seed(seed)  # the same inputs again, so that a kernel cannot agree by having changed them
    for name, tensor in candidate.inputs.items():
        _fill(inputs[name], tensor, generator)
    return Checked(launch, compare_all(candidate.problem, shape, inputs, outputs), inputs | outputs)
