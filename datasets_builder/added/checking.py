"""Holding a spec against what torch computes from the same graph in float64.

The graph is that of a fresh trace at fixed sizes, with its operations as the code called them, undecomposed. Where even
the least sizes are large, a twin on small tensors is checked, and its formula must have the outline of the spec's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch

from tfe_trl.datasets_builder.added.call import Call
from tfe_trl.datasets_builder.added.formula import problem_of
from tfe_trl.datasets_builder.added.outline import outline
from tfe_trl.datasets_builder.added.ranges import indexed_axes
from tfe_trl.datasets_builder.added.shrinking import elements, smaller, steps
from tfe_trl.datasets_builder.added.tracing import Trace, trace
from tfe_trl.datasets_builder.no_task import Untraceable, summary
from tfe_trl.datasets_builder.pytorch.dataflow import AtenOp, Value, flatten, map_leaves
from tfe_trl.datasets_builder.pytorch.recorder import widen
from tfe_trl.datasets_builder.pytorch.symbolic_sizes import term_of
from tfe_trl.spec.problem import Input, Output, Problem, Shape
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import Array, evaluate
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import BINDERS, Sort, Term

TOLERANCE = 1e-8  # of the largest element; torch's softplus is off by 2e-9 at its threshold
NOISE = 1e-9  # the most that is put down to cancellation, where all elements are tiny
DIRECT_WORK = 5 * 10**6  # elements and operations, up to which a spec needs no twin
USUAL_WORK, MOST_WORK = 10**6, 5 * 10**7  # of a twin
MOST_PARTS = 256
_FREE_SIZES = (7, 5, 11, 3, 13, 9)  # different, so that a mix-up shows
_FEWEST_POSITIONS = 3  # along an axis, unless a check would cost too much


def check(spec: Problem, call: Call, traced: Trace) -> None:
    """Raises Untraceable."""
    smalls: dict[frozenset[tuple[str, int]], tuple[Problem, Call]] = {}
    for fixed, shape in _shapes(call, traced):
        with _where(fixed):
            large = {name: size for name, size in shape.items() if size > max(_FREE_SIZES)}
            if (key := frozenset(large.items())) not in smalls:
                smalls[key] = _small(_at(spec, large), call.at(large), shape)
            small_spec, small_call = smalls[key]
            whole, small = trace(call.at(shape)), trace(small_call.at(shape))
            _check_shapes(_at(spec, shape), whole)
            if steps(small) != steps(whole):
                raise Untraceable("it does not run the same on smaller tensors")
            _check_values(_at(small_spec, shape), small)


def _shapes(call: Call, traced: Trace) -> Iterator[tuple[Shape, Shape]]:
    """A small shape from each part of the domain in which the code takes one way, after the sizes that mark that part.

    Torch takes a symbolic size to be more than 1, and some small sizes are exceptions to its other assumptions.
    """
    parts: list[dict[str, int]] = [{}]
    for fixed in parts:
        with _where(fixed):
            exceptions = (trace(call.at(fixed)) if fixed else traced).sizes.exceptions()
        shape = {}
        for (name, d), wanted in zip(call.domains.items(), _FREE_SIZES, strict=False):
            usual = (n for n in range(min(max(wanted, d.lo), d.hi), d.hi + 1) if n not in exceptions.get(name, ()))
            shape[name] = next(usual, d.timing)
        yield fixed, shape | fixed
        narrower = [fixed | {name: size} for name, sizes in exceptions.items() for size in sorted(sizes)]
        parts += [part for part in narrower if part not in parts]
        if len(parts) > MOST_PARTS:
            raise Untraceable(f"it may take more than {MOST_PARTS} ways at small sizes: raise its dimensions' `min`")


@contextmanager
def _where(fixed: Shape) -> Iterator[None]:
    try:
        yield
    except Untraceable as error:
        sizes = " and ".join(f"{name} = {size}" for name, size in fixed.items())
        raise Untraceable(f"where {sizes}, {error}" if fixed else str(error)) from None


def _check_values(spec: Problem, traced: Trace) -> None:
    _check_shapes(spec, traced)
    compared = set()
    for inputs in _draws(spec):
        for (name, output), computed in zip(spec.outputs.items(), _replay(traced, inputs), strict=True):
            compared |= {name} if _compare(name, output, inputs, computed) else set()
    if compared != spec.outputs.keys():
        raise Untraceable("torch gives no finite result on the inputs that were tried, so it cannot be checked")


def _at(spec: Problem, shape: Shape) -> Problem:
    def fixed(tensor: Any) -> Any:
        return replace(tensor, shape=tuple(spec.bind(extent, shape) for extent in tensor.shape))

    outputs = {name: replace(fixed(y), value=spec.bind(y.value, shape)) for name, y in spec.outputs.items()}
    domains = {name: domain for name, domain in spec.domains.items() if name not in shape}
    return replace(spec, inputs={name: fixed(x) for name, x in spec.inputs.items()}, outputs=outputs, domains=domains)


def _check_shapes(spec: Problem, traced: Trace) -> None:
    assert spec.module
    claimed = [() if y.is_0d else spec.outputs[y.name].shape for y in flatten(spec.module.returns)]
    if claimed != [tuple(map(term_of, value.shape)) for value in traced.outputs]:
        raise Untraceable("its results have other shapes than at other sizes")


def _small(spec: Problem, call: Call, shape: Shape) -> tuple[Problem, Call]:
    """Themselves, or else a twin whose fixed sizes are smaller."""
    traced = trace(call.at(shape))
    best, least = (spec, call), _work(_at(spec, shape), traced)
    for twin, again in smaller(call, shape, traced) if least > DIRECT_WORK else ():
        if elements(again) <= MOST_WORK:
            with suppress(Untraceable):
                small = _twin_of(spec, twin)
                if _outlines(small) == _outlines(spec):
                    best, least = (small, twin), _work(_at(small, shape), again)
        if least <= USUAL_WORK:
            break
    if least > MOST_WORK:
        raise Untraceable("it is too large to check against torch, and does not run the same on smaller tensors")
    return best


def _twin_of(spec: Problem, twin: Call) -> Problem:
    """Positions along an axis shrink with it."""
    traced, inputs = trace(twin), dict(spec.inputs)
    axes = indexed_axes(traced)
    for name, value in traced.inputs.items():
        if value in axes:
            last = axes[value].length - 1
            inputs[name] = replace(inputs[name], lo=min(inputs[name].lo, 0), hi=min(inputs[name].hi, last))
    return problem_of(spec.key, twin, traced, inputs)


def _outlines(spec: Problem) -> list[int]:
    return [outline(y.value) for y in spec.outputs.values()]


def _work(spec: Problem, traced: Trace) -> int:
    return elements(traced) + sum(_cost(y, _positions(y)) for y in spec.outputs.values())


def _cost(output: Output, counts: list[int]) -> int:
    """The elements of the arrays that evaluate it, with this many positions along each axis."""
    sizes: dict[tuple[object, ...], int] = {}

    def visit(node: Term, lengths: Mapping[Term, int], limits: Mapping[Term, Term]) -> None:
        if (key := (node, *map(lengths.get, node.free))) in sizes:
            return
        sizes[key] = prod(lengths[variable] for variable in node.free)
        if node.op in BINDERS:
            count = max(1, int(min(substitute(node.count, limits).hi, MOST_WORK)))
            sizes[key] *= count
            lengths, limits = {**lengths, node.variable: count}, {**limits, node.variable: _below(node.variable, count)}
        for arg in node.args if node.sort is not Sort.INT else ():
            visit(arg, lengths, limits)

    limits = {index: _below(index, extent.data) for index, extent in zip(output.index, output.shape, strict=True)}
    visit(output.value, dict(zip(output.index, counts, strict=True)), limits)
    return sum(sizes.values())


def _below(variable: Term, count: int) -> Term:
    return t.var(variable.name, lo=0, hi=count - 1)


def _positions(output: Output) -> list[int]:
    """How many are compared along each axis: all, if that is cheap."""
    counts = [extent.data for extent in output.shape]
    while max(counts) > _FEWEST_POSITIONS and max(prod(counts), _cost(output, counts)) > USUAL_WORK // 2:
        counts[counts.index(max(counts))] = max(max(counts) // 2, _FEWEST_POSITIONS)
    return counts


def _draws(spec: Problem) -> Iterator[dict[str, Array]]:
    """Values near 1, which saturate nothing; of every magnitude, which reach the clamps; and whole ones, which tie."""
    random = np.random.default_rng(0)
    for style in ("small", "wide", "whole"):
        yield {name: _draw(x, spec.extents(x.shape, {}), style, random) for name, x in spec.inputs.items()}


def _draw(tensor: Input, shape: tuple[int, ...], style: str, random: np.random.Generator) -> Array:
    lo, hi = tensor.lo, tensor.hi
    if tensor.sort is Sort.INT:
        ends = random.choice([lo, hi, *tensor.also], shape)
        return np.where(random.random(shape) < 0.25, ends, random.integers(int(lo), int(hi), shape, endpoint=True))
    middle = min(max(0, lo), hi)
    reach: Array = max(hi - lo, 1) ** random.random(shape) if style == "wide" else 1 + (style == "whole")
    values = random.uniform(np.maximum(lo, middle - reach), np.minimum(hi, middle + reach), shape)
    return np.clip(values.round() if style == "whole" else values, lo, hi)


def _replay(traced: Trace, inputs: Mapping[str, Array]) -> list[Array]:
    tensors = dict(traced.constants)
    for name, value in traced.inputs.items():
        tensors[value] = torch.tensor(inputs[name], dtype=widen(value.data.dtype)).reshape(value.shape)
    results: dict[AtenOp, list[Any]] = {}

    def tensor(value: Any) -> Any:
        if not isinstance(value, Value):
            return widen(value)
        if value not in tensors:
            op, slot = traced.called[value]
            if op not in results:
                args, kwargs = map_leaves(tensor, (op.args, op.kwargs))
                results[op] = list(flatten(op.function(*args, **kwargs)))
            tensors[value] = results[op][slot]
        return tensors[value]

    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        return [tensor(value).double().numpy() for value in traced.outputs]
    except (RuntimeError, IndexError) as error:
        raise Untraceable(f"it fails on inputs within its ranges ({summary(error)})") from None
    finally:
        torch.set_default_dtype(default)


def _compare(name: str, output: Output, inputs: Mapping[str, Array], computed: Array) -> bool:
    """Whether there was a finite element to compare."""
    computed, random = np.atleast_1d(computed), np.random.default_rng(0)
    grid = np.ix_(*map(partial(_spread, random), computed.shape, _positions(output)))

    def read(tensor: str, index: tuple[Array, ...]) -> Array:
        """Outside a tensor lies what spoils any value that uses it."""
        data = inputs[tensor]
        inside = tuple(np.clip(i, 0, n - 1) for i, n in zip(index, data.shape, strict=True))
        is_outside = sum(i != j for i, j in zip(index, inside, strict=True))
        return (
            np.where(is_outside, np.nan, data[inside])
            if data.dtype.kind == "f" and np.any(is_outside)
            else data[inside]
        )

    claimed, error = evaluate(output.value, dict(zip(output.index, grid, strict=True)), read)
    is_finite = np.isfinite(computed[grid])
    truth, claimed, error = (part[is_finite] for part in (computed[grid], claimed, error))
    gaps = np.abs(claimed - truth)
    if not (gaps <= TOLERANCE * np.abs(truth).max(initial=0) + np.minimum(error / 2**10, NOISE)).all():
        raise Untraceable(f"the formula that was traced for {name} differs from torch's result by {gaps.max():.1e}")
    return bool(is_finite.any())


def _spread(random: np.random.Generator, length: int, count: int) -> Array:
    """Both ends, and others at random."""
    if count >= length:
        return np.arange(length)
    return np.array([0, *(1 + random.choice(length - 2, count - 2, replace=False)), length - 1])
