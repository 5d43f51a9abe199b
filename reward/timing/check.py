"""Running a kernel on fresh inputs, and comparing every element of its outputs with the reference."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tfe_trl.kernel.launch import compile_verified, launcher
from tfe_trl.reward.timing.reference import reference
from tfe_trl.reward.timing.results import SoundnessAlarm
from tfe_trl.spec.model import Input, Shape, Spec

DTYPES = {
    "bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64,
    "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64,
}  # fmt: skip

# A right kernel may round each intermediate to bf16. That costs a few parts in 256 of the result or, where terms
# cancel, of the values round it.
RELATIVE_TOLERANCE = 2**-5
SPREAD_TOLERANCE = 2**-4
SPECIAL_EVERY = 32  # one element in this many takes each of an integer input's special values


def draw(tensor: Input, extents: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Ordinary values in the input's range: normal for floats, uniform for integers."""
    dtype, device = DTYPES[tensor.dtype], generator.device
    if dtype.is_floating_point:
        values = torch.randn(extents, dtype=dtype, device=device, generator=generator)
        if tensor.lo >= 0:
            values.abs_().add_(tensor.lo)
        elif tensor.hi <= 0:
            values.abs_().neg_().add_(tensor.hi)
        return values.clamp_(tensor.lo, tensor.hi)
    values = torch.randint(tensor.lo, tensor.hi + 1, extents, dtype=dtype, device=device, generator=generator)
    # A kernel may skip work at a special value, so their number is fixed: chance must not move the latency.
    places = torch.randperm(values.numel(), device=device, generator=generator)
    share = values.numel() // SPECIAL_EVERY
    for number, special in enumerate(tensor.also):
        values.view(-1)[places[number * share : (number + 1) * share]] = special
    return values


def compare(name: str, actual: Tensor, expected: Tensor) -> float:
    """The largest error, as a share of what is tolerated. Raises `SoundnessAlarm` past 1."""
    spread = expected.std(-1, correction=0, keepdim=True)
    tolerance = expected.abs().mul_(RELATIVE_TOLERANCE).add_(spread * SPREAD_TOLERANCE + torch.finfo().tiny)
    errors = (actual - expected).abs_().div_(tolerance).nan_to_num_(nan=math.inf)
    worst = float(errors.max())
    if worst > 1:
        index = tuple(map(int, torch.unravel_index(errors.argmax(), errors.shape)))
        raise SoundnessAlarm(
            f"{name}{list(index)} is {float(actual[index]):.6g} on the GPU, but the reference has "
            f"{float(expected[index]):.6g}. {int((errors > 1).sum()):,} of {errors.numel():,} elements disagree."
        )
    return worst


def run_checked(text: str, spec: Spec, digest: str, shape: Shape) -> tuple[Callable[[], None], float]:
    """Run the kernel at `shape` on the current GPU. Returns a call that launches it again, and its `compare` figure."""
    binary = compile_verified(text, spec, digest, shape)
    generator = torch.Generator("cuda")
    generator.seed()
    inputs = {name: draw(tensor, spec.extents(tensor.shape, shape), generator) for name, tensor in spec.inputs.items()}
    # The reference comes first, so that a kernel cannot agree with it by changing the inputs.
    expected = {name: reference(spec, output, shape, inputs) for name, output in spec.outputs.items()}
    outputs = {
        name: torch.full_like(expected[name], math.nan, dtype=DTYPES[output.dtype])
        for name, output in spec.outputs.items()
    }
    launch = launcher(binary, spec, shape, inputs | outputs)
    launch()
    return launch, max(compare(name, outputs[name], expected[name]) for name in outputs)
