"""Running a kernel on fresh inputs, and comparing every element of its outputs with the reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tfe_trl.reward.timing import eager
from tfe_trl.reward.timing.messages import SoundnessAlarm, TimingFailed
from tfe_trl.reward.timing.reference import boxes
from tfe_trl.reward.timing.running import DTYPES, of_solution
from tfe_trl.spec.problem import Input, Problem, Shape
from tfe_trl.spec.solution import Candidate

# A right kernel may round each intermediate to the task's coarsest dtype. In bf16 that costs a few parts in 256 of the
# result or, where terms cancel, of the values round it. Finer dtypes leave room for long sums and fast functions too.
RELATIVE_TOLERANCES = {"bf16": 2**-5, "f16": 2**-7, "f32": 2**-9}
SPREAD_FACTOR, SHORTEST_ROW = 2, 32
NOISE_SHARE, NOISE_FACTOR = (
    1 / 4,
    2,
)  # an added task's steps are moved by this share of the tolerance, to see what cancels
HARMLESS_GAP = 2**-17  # the proof lets a tanh or an erf be off by 2^-19, which is all that is left of a GELU's tail
SPECIAL_EVERY = 32  # one element in this many takes each of an integer input's special values


class Checked(NamedTuple):
    launch: Callable[[], object]  # runs it again
    error: float  # as `compare` gives it
    tensors: Mapping[str, Tensor]


def draw(tensor: Input, extents: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return _fill(torch.empty(extents, dtype=DTYPES[tensor.dtype], device=generator.device), tensor, generator)


def draw_inputs(spec: Problem, shape: Shape, generator: torch.Generator) -> dict[str, Tensor]:
    inputs = {
        name: torch.empty(spec.extents(tensor.shape, shape), dtype=DTYPES[tensor.dtype], device=generator.device)
        for name, tensor in spec.inputs.items()
    }
    _fill_all(spec, inputs, generator)
    return inputs


def _fill_all(spec: Problem, inputs: Mapping[str, Tensor], generator: torch.Generator) -> None:
    """A module's weights are scaled as when it is new, or what follows a layer would saturate and hide it."""
    weights = {tensor.name for tensor in spec.module.parameters.values()} if spec.module else set()
    for name, values in inputs.items():
        _fill(values, spec.inputs[name], generator, math.prod(values.shape[1:]) ** -0.5 if name in weights else 1)


def _fill(values: Tensor, tensor: Input, generator: torch.Generator, scale: float = 1) -> Tensor:
    """Ordinary values in the input's range: normal for floats, uniform for integers."""
    if values.is_floating_point():
        values.normal_(std=scale, generator=generator)
        if tensor.lo >= 0:
            values.abs_().add_(tensor.lo)
        elif tensor.hi <= 0:
            values.abs_().neg_().add_(tensor.hi)
        return values.clamp_(tensor.lo, tensor.hi)
    values.random_(int(tensor.lo), int(tensor.hi) + 1, generator=generator)
    if not tensor.also:
        return values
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
    absolute: float = 0.0,
) -> float:
    """The largest error, as a share of what is tolerated. Raises `SoundnessAlarm` past 1.

    `corner` is where these elements start in the output.
    """
    if actual.is_floating_point():
        # A short row may have no spread by chance, as when a sigmoid saturates.
        spread = expected.std(-1 if expected.shape[-1] >= SHORTEST_ROW else None, correction=0, keepdim=True)
        limits = torch.finfo(actual.dtype)
        underflow = max(torch.finfo().tiny, limits.tiny * limits.eps)
        tolerance = expected.abs().add_(spread * SPREAD_FACTOR).mul_(relative).add_(underflow + absolute)
        errors = (actual - expected).abs_().div_(tolerance).nan_to_num_(nan=math.inf)
    else:
        errors = torch.where(actual == expected, 0.0, math.inf)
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
    """A pulled task's a box at a time, so that the memory it takes does not grow with the outputs."""
    relative = max(RELATIVE_TOLERANCES[spec.dtype], RELATIVE_TOLERANCES["f16"] * spec.allows_tf32)
    if spec.module:
        assert shape == spec.timing_shape
        references = zip(spec.outputs, eager.expected(spec, inputs, relative * NOISE_SHARE), strict=True)
        return max(
            compare(name, outputs[name], expected, relative, absolute=NOISE_FACTOR * moved + HARMLESS_GAP)
            for name, (expected, moved) in references
        )
    return max(
        compare(name, outputs[name][place], expected, relative, tuple(span.start for span in place))
        for name, output in spec.outputs.items()
        for place, expected in boxes(spec, output, shape, inputs)
    )


def run_binaries(binaries: Sequence[Any], candidate: Candidate, shape: Shape) -> Checked:
    """Run the solution at `shape` on the current GPU."""
    generator = torch.Generator("cuda")
    seed = generator.seed()
    inputs = draw_inputs(candidate.problem, shape, generator)
    launch, tensors = of_solution(binaries, candidate, shape, inputs)
    launch()
    generator.manual_seed(seed)  # the same inputs again, so that a kernel cannot agree by having changed them
    _fill_all(candidate.problem, inputs, generator)
    return Checked(launch, compare_all(candidate.problem, shape, inputs, tensors), tensors)


def run_binary(binary: Any, candidate: Candidate, shape: Shape) -> Checked:
    return run_binaries([binary], candidate, shape)
