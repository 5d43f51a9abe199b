"""A traced bf16 problem in another dtype, with tiles that suit it, or over other sizes that can be launched."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from math import prod

from tfe_trl.datasets_builder.formula_traits import has_matrix_product
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.spec.problem import Dimension, Problem
from tfe_trl.spec.settings import DEFAULT_DTYPE, PULL_DTYPES, Span
from tfe_trl.spec.tuning import INT32_ROOM, LEAST_DOT
from tfe_trl.terms.targets import TARGET

MOST_ELEMENTS = 2**40


def in_dtype(spec: Problem, dtype: str) -> Problem:
    """`dtype` is "bf16", "fp16" or "fp32". Tensors that are not bf16 keep theirs."""
    new = PULL_DTYPES[dtype]
    spec = replace(
        spec,
        inputs={n: replace(x, dtype=new) if x.dtype == DEFAULT_DTYPE else x for n, x in spec.inputs.items()},
        outputs={n: replace(y, dtype=new) if y.dtype == DEFAULT_DTYPE else y for n, y in spec.outputs.items()},
    )
    return _with_half_tiles(spec.all_in_fp32) if dtype == "fp32" else spec


def _with_half_tiles(spec: Problem) -> Problem:
    """A matrix product stages its operands in shared memory, where fp32 takes twice the room of bf16.

    Each operand has one side that a loop steps through, which is halved. With nested sums, as in attention, one
    operand stays for the whole loop, so the grid's blocks are halved too.
    """
    if not has_matrix_product(spec):
        return spec
    nested = any(output.value.height > 1 for output in spec.outputs.values())
    in_grid = {variable.name for axis in spec.offered.grid for variable in axis.free}
    blocks = {n: size for n, size in spec.offered.tiles.items() if nested or n not in in_grid}
    halved = {name: size // 2 for name, size in blocks.items() if size > LEAST_DOT}
    stages = max(1, spec.offered.num_stages // (1 if halved.keys() == blocks.keys() else 2))
    return replace(spec, offered=spec.offered.configured({**halved, "num_stages": stages}))


def over_domains(spec: Problem, spans: Mapping[str, Span]) -> Problem:
    """Each dimension in `spans` ends where asked, or else at the last size that can be launched.

    The formula must have been traced for sizes that large. Raises Untraceable.
    """
    chosen = {name: span for name, span in spans.items() if name in spec.domains}
    if not chosen:
        return spec
    largest = {name: chosen[name].lo if name in chosen else dimension.hi for name, dimension in spec.domains.items()}
    if obstacle := _obstacle(spec, largest):
        raise Untraceable(f"at {', '.join(f'{name} = {largest[name]}' for name in chosen)}, {obstacle}")
    domains = dict(spec.domains)
    for name, span in chosen.items():
        largest[name] = hi = _last_launchable(spec, largest, name, range(span.lo, span.hi + 1))
        timing, *others = dict.fromkeys(min(max(size, span.lo), hi) for size in span.timings or domains[name].timings)
        domains[name] = Dimension(span.lo, hi, timing, tuple(others))
    return replace(spec, domains=domains)


def _last_launchable(spec: Problem, shape: dict[str, int], name: str, sizes: range) -> int:
    return sizes[bisect_left(sizes, True, key=lambda size: _obstacle(spec, shape | {name: size}) is not None) - 1]


def _obstacle(spec: Problem, shape: dict[str, int]) -> str | None:
    """Why a kernel cannot be launched at this shape."""
    launch = spec.offered
    grid = spec.extents(launch.grid, {**launch.tiles, **shape})
    for name, size in zip(launch.sizes, spec.extents(tuple(launch.sizes.values()), shape), strict=True):
        if size > INT32_ROOM:
            return f"its argument {name} is too large for int32"
    if any(programs > most for programs, most in zip(grid, TARGET.largest_grid, strict=False)):
        return "its grid is past CUDA's limit"
    for name, tensor in spec.tensors.items():
        if prod(spec.extents(tensor.shape, shape)) > MOST_ELEMENTS:
            return f"its tensor {name} is larger than any GPU's memory"
    return None
