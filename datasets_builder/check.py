"""Checking a spec against what the model's own code computed, in float64 with random weights."""

from __future__ import annotations

import math

import numpy as np

from tfe_trl.datasets_builder.derive import recorded_shape, token_axis
from tfe_trl.datasets_builder.errors import Untraceable
from tfe_trl.datasets_builder.trace.forward import Run
from tfe_trl.datasets_builder.trace.graph import Value, cone
from tfe_trl.datasets_builder.trace.sites import Site
from tfe_trl.spec.model import Spec
from tfe_trl.terms.evaluate import Array, evaluate

TOLERANCE = 1e-10
MOST_COLUMNS = 64  # where each may cost a whole sum


def check(spec: Spec, site: Site, run: Run) -> None:
    shape = recorded_shape(spec, run)

    def array(name: str, value: Value) -> Array:
        data = value.data.detach().movedim(token_axis(value, run), 0)
        return data.reshape(spec.extents(spec.tensors[name].shape, shape)).numpy()

    inputs = {name: array(name, value) for name, value in site.inputs.items()}

    def read(name: str, index: tuple[Array, ...]) -> Array:
        inside = tuple(np.clip(i, 0, n - 1) for i, n in zip(index, inputs[name].shape, strict=True))
        return inputs[name][inside]

    for name, value in site.outputs.items():
        output, recorded = spec.outputs[name], array(name, value)
        axes = [np.arange(n) for n in recorded.shape]
        axes[-1] = axes[-1][:: _computed_stride(value, site)]
        if "sum" in output.value.ops:
            axes[-1] = axes[-1][:: -(-len(axes[-1]) // MOST_COLUMNS)]
        grid = np.ix_(*axes)
        claimed, _ = evaluate(spec.bind(output.value, shape), dict(zip(output.index, grid, strict=True)), read)
        gap = np.abs(claimed - recorded[grid]).max()
        if not gap <= TOLERANCE * np.abs(recorded[grid]).max():
            raise Untraceable(f"the traced formula for {name} differs from the module by {gap:.1e}")


def _computed_stride(output: Value, site: Site) -> int:
    cut = set(site.inputs.values())
    stride = math.lcm(*(value.stride for value in cone(output, lambda v: v not in cut) if value not in cut))
    if not stride:
        raise Untraceable("it is too large to check against the module")
    return stride
