"""The values that an added task's inputs may take: as the user says, else as many as keep its result finite."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch

from tfe_trl.datasets_builder.added.call import Call, Given, dtype_name
from tfe_trl.datasets_builder.added.finiteness import why_not_finite
from tfe_trl.datasets_builder.added.sampling import LEAST_SAMPLE, Ends
from tfe_trl.datasets_builder.added.tracing import Trace
from tfe_trl.datasets_builder.input_ranges import capped, floats, widened
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import LAYOUT, SLICES, Value, origin
from tfe_trl.datasets_builder.pytorch.symbolic_sizes import term_of
from tfe_trl.spec.keys import did_you_mean
from tfe_trl.spec.problem import Input, Problem
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.verifier.refute.instance import limits

INPUT, PARAMETER = 100, 4  # the default magnitudes
_LARGEST_END = 10**18
_CEILINGS = [digit * 10**power for power in range(19) for digit in range(1, 10)]

Sampled = Callable[[torch.Tensor], Ends | None]


class Axis(NamedTuple):
    length: int
    ignored: int | None  # the target that a loss skips


class Ranges:
    """Raises Untraceable. With `is_exact`, what `sampled` says of integers is all that they can be."""

    def __init__(self, call: Call, traced: Trace, given: Any, sampled: Sampled, is_exact: bool) -> None:
        self._paths = {name: x.path for name, x in call.tensors.items()}
        self._given = _read(given, call)
        self._sampled = {name: sampled(x.example) for name, x in call.tensors.items()}
        losses = (op for op, _ in traced.called.values() if op.name == "binary_cross_entropy")
        shares = {origin(value) for op in losses for value in op.inputs[:2]}  # which torch refuses outside 0..1
        self._probabilities = {name for name, value in traced.inputs.items() if value in shares}
        axes = indexed_axes(traced)
        self.widest = {n: self._widest(n, x, axes.get(traced.inputs[n]), is_exact) for n, x in call.tensors.items()}

    def _widest(self, name: str, x: Given, axis: Axis | None, is_exact: bool) -> Input:
        dtype, sampled = dtype_name(x.example.dtype, x.path), self._sampled[name]
        is_float, largest = DTYPES[dtype].is_float, min(DTYPES[dtype].largest, _LARGEST_END)
        if name in self._given:
            lo, hi = self._given[name]
        elif dtype == "i1" or name in self._probabilities:
            lo, hi = 0, 1
        elif not is_float and is_exact and sampled and sampled[0] < sampled[1]:
            lo, hi = sampled
        elif axis:
            lo, hi = min([0, *(sampled or ())]), max([axis.length - 1, *(sampled or ())])
        else:
            hi = max([PARAMETER if x.is_held else INPUT, *(math.ceil(abs(end)) for end in sampled or ())])
            lo = -hi
        lo, hi = max(lo, 0 if dtype == "i1" else -largest - (not is_float)), min(hi, largest)
        tensor = Input((), dtype, *(map(_plain, (lo, hi)) if is_float else (math.ceil(lo), math.floor(hi))))
        if axis and axis.ignored == tensor.lo < -1:
            tensor = replace(tensor, lo=0, also=(axis.ignored,))
        if tensor.lo > tensor.hi or limits(tensor)[0] > limits(tensor)[1]:
            raise Untraceable(f"the range of {x.path} holds no {dtype} number")
        return tensor

    def narrowed(self, spec: Problem) -> Problem:
        """With both signs if that can be, else with the samples' sign, else undefined only where a norm is 0."""
        free = [name for name in floats(spec) if name not in self._given]
        floors = dict.fromkeys(free, 1)

        def fits(inputs: Mapping[str, Input]) -> bool:
            return not trouble(capped(replace(spec, inputs=inputs), floors))

        for may_vanish in (False, True):
            trouble = partial(why_not_finite, may_vanish=may_vanish)
            if not trouble(spec):
                return spec
            choices = {name: self._choices(name, spec.inputs[name]) for name in free}
            inputs = {**spec.inputs, **{name: choices[name][-1] for name in free}}
            if not fits(inputs):
                continue
            for name in free:
                inputs[name] = next(tensor for tensor in choices[name] if fits(inputs | {name: tensor}))
            return widened(replace(spec, inputs=inputs), floors, trouble, _CEILINGS)
        given = [f"{self._paths[name]} in {lo}..{hi}" for name, (lo, hi) in self._given.items()]
        rest = [f"every {'other ' * bool(given)}input within ±1"] * bool(free)
        why = trouble(capped(spec, floors))
        within = f" with {' and '.join(given + rest)}" * bool(given + rest)
        raise Untraceable(f"its result may not be finite ({why}){within}: give other ranges or sizes")

    def _choices(self, name: str, tensor: Input) -> list[Input]:
        """Ever narrower: both signs, the samples' sign, that without 0, and for probabilities without 1 either."""
        lo, hi = self._sampled[name] or (-1, 1)
        least = min([LEAST_SAMPLE, *(abs(end) for end in (lo, hi) if end)])
        if lo < 0:
            return [tensor, replace(tensor, hi=0), replace(tensor, hi=-least)] if hi <= 0 else [tensor]
        positive = [tensor, replace(tensor, lo=0), replace(tensor, lo=least)]
        return [*positive, replace(tensor, lo=least, hi=1 - LEAST_SAMPLE)] if lo < hi <= 1 else positive


def _plain(number: float) -> Any:
    return int(number) if number == int(number) else float(number)


def _read(given: Any, call: Call) -> dict[str, Ends]:
    paths = {x.path for x in call.tensors.values()}
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise Untraceable("its ranges must be a dict such as {'x': (-10, 10)}")
    for path, ends in given.items():
        if path not in paths:
            raise Untraceable(f"it has no tensor {path} to give a range{did_you_mean(str(path), paths, '')}")
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, Real) for end in ends)
        if not is_pair or not -_LARGEST_END <= ends[0] <= ends[1] <= _LARGEST_END:
            raise Untraceable(f"the range of {path} must be (least, greatest), within ±1e18")
    return {name: tuple(given[x.path]) for name, x in call.tensors.items() if x.path in given}


def indexed_axes(traced: Trace) -> dict[Value, Axis]:
    """For each input that is used as positions, the shortest axis that it points along."""
    axes: dict[Value, Axis] = {}
    for value in traced.values:
        args: Any = value.op.args if value.op else ()
        match value.kind:
            case "embedding" | "nll_loss_forward" | "nll_loss2d_forward":
                uses = [(args[1], 0 if value.kind == "embedding" else min(1, len(args[0].shape) - 1))]
            case "gather" | "index_select" | "scatter_add" | "index_add":
                uses = [(args[2], args[1])]
            case "index":
                uses = [(positions, axis) for axis, positions in enumerate(args[1]) if positions is not None]
            case _:
                uses = []
        for positions, axis in uses:
            source, length = origin(positions, LAYOUT | SLICES), int(term_of(args[0].shape[axis]).lo)
            if source not in axes or length < axes[source].length:
                axes[source] = Axis(length, args[4] if "loss" in value.kind else None)
    return {value: axis for value, axis in axes.items() if not value.data.is_floating_point()}
