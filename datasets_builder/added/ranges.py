"""The values that an added task's inputs may take: as the user says, else as many as keep its result finite."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import torch

from tfe_trl.datasets_builder.added.call import Call, Given, dtype_name
from tfe_trl.datasets_builder.added.outline import outline
from tfe_trl.datasets_builder.added.sampling import LEAST_SAMPLE, Ends
from tfe_trl.datasets_builder.added.tracing import Trace
from tfe_trl.datasets_builder.input_ranges import FP16_RESULT, LARGEST_RESULT, capped, floats, widened
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import LAYOUT, SLICES, Value, origin
from tfe_trl.datasets_builder.pytorch.symbolic_sizes import term_of
from tfe_trl.spec.keys import did_you_mean
from tfe_trl.spec.problem import Input, Problem
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.intervals import Interval, hull
from tfe_trl.verifier.magnitude import Bounds
from tfe_trl.verifier.refute.instance import limits

INPUT, PARAMETER = 100, 4  # the default magnitudes
_LARGEST_END = 10**18

Sampled = Callable[[torch.Tensor], Ends | None]


class Ranges:
    """Raises Untraceable. With `is_exact`, what `sampled` says of integers is all that they can be."""

    def __init__(self, call: Call, traced: Trace, given: Any, sampled: Sampled, is_exact: bool) -> None:
        self._paths = {name: x.path for name, x in call.tensors.items()}
        self._given = _read(given, call)
        self._sampled = {name: sampled(x.example) for name, x in call.tensors.items()}
        axes = _indexed_axes(traced)
        self.widest = {n: self._widest(n, x, axes.get(traced.inputs[n]), is_exact) for n, x in call.tensors.items()}

    def _widest(self, name: str, x: Given, axis: int | None, is_exact: bool) -> Input:
        dtype, most, sampled = (
            dtype_name(x.example.dtype, x.path),
            PARAMETER if x.is_held else INPUT,
            self._sampled[name],
        )
        is_float, largest = DTYPES[dtype].is_float, min(DTYPES[dtype].largest, _LARGEST_END)
        if name in self._given:
            lo, hi = self._given[name]
        elif dtype == "i1" or (axis and not (is_exact and sampled)):
            lo, hi = 0, (axis or 2) - 1
        elif not is_float and is_exact and sampled and sampled[0] < sampled[1]:
            lo, hi = sampled
        else:
            most = max(most, *(math.ceil(abs(end)) for end in sampled or (0,)))
            lo, hi = -most, most
        lo, hi = max(lo, 0 if dtype == "i1" else -largest - (not is_float)), min(hi, largest)
        tensor = Input((), dtype, *(map(_plain, (lo, hi)) if is_float else (math.ceil(lo), math.floor(hi))))
        if tensor.lo > tensor.hi or limits(tensor)[0] > limits(tensor)[1]:
            raise Untraceable(f"the range of {x.path} holds no {dtype} number")
        return tensor

    def narrowed(self, spec: Problem) -> Problem:
        """With both signs if that can be, else with the samples' sign, else undefined only where a norm is 0."""
        free = [name for name in floats(spec) if name not in self._given]
        floors = dict.fromkeys(free, 1)
        for may_vanish in (False, True):

            def trouble(candidate: Problem, may_vanish: bool = may_vanish) -> str | None:
                return _trouble(candidate, may_vanish)

            def fits(inputs: Mapping[str, Input]) -> bool:
                return not trouble(capped(replace(spec, inputs=inputs), floors))

            if not trouble(spec):
                return spec
            inputs = {**spec.inputs, **{name: self._signed(name, spec.inputs[name], True) for name in free}}
            if not fits(inputs):
                continue
            for name in free:
                wider = (spec.inputs[name], self._signed(name, spec.inputs[name], False), inputs[name])
                inputs[name] = next(tensor for tensor in wider if fits(inputs | {name: tensor}))
            return widened(replace(spec, inputs=inputs), floors, trouble)
        given = [f"{self._paths[name]} in {lo}..{hi}" for name, (lo, hi) in self._given.items()]
        rest = [f"every {'other ' * bool(given)}input within ±1"] * bool(free)
        why = _trouble(capped(spec, floors), True)
        raise Untraceable(f"its result may not be finite ({why}) with {' and '.join(given + rest)}: give other ranges")

    def _signed(self, name: str, tensor: Input, is_strict: bool) -> Input:
        lo, hi = self._sampled[name] or (-1, 1)
        least = _plain(min([LEAST_SAMPLE, *(abs(end) for end in (lo, hi) if end)]) if is_strict else 0)
        return replace(tensor, lo=least) if lo >= 0 else replace(tensor, hi=-least) if hi <= 0 else tensor


def _plain(number: float) -> Any:
    return int(number) if number == int(number) else float(number)


def _read(given: Any, call: Call) -> dict[str, Ends]:
    paths = {x.path for x in call.tensors.values()}
    if not isinstance(given, Mapping | None):
        raise Untraceable("its ranges must be a dict such as {'x': (-10, 10)}")
    for path, ends in (given or {}).items():
        if path not in paths:
            raise Untraceable(f"it has no tensor {path} to give a range{did_you_mean(str(path), paths, '')}")
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, Real) for end in ends)
        if not is_pair or not -_LARGEST_END <= ends[0] <= ends[1] <= _LARGEST_END:
            raise Untraceable(f"the range of {path} must be (least, greatest), within ±1e18")
    return {name: tuple(given[x.path]) for name, x in call.tensors.items() if x.path in (given or {})}


def _indexed_axes(traced: Trace) -> dict[Value, int]:
    """For each input that is used as positions, the length of the shortest axis that it points along."""
    axes: dict[Value, int] = {}
    for value in traced.values:
        args: Any = value.op.args if value.op else ()
        match value.kind:
            case "embedding" | "nll_loss_forward" | "nll_loss2d_forward":
                uses = [(args[1], 0 if value.kind == "embedding" else min(1, len(args[0].shape) - 1))]
            case "gather" | "index_select":
                uses = [(args[2], args[1])]
            case "index":
                uses = [(positions, axis) for axis, positions in enumerate(args[1]) if positions is not None]
            case _:
                uses = []
        for positions, axis in uses:
            source, length = origin(positions, LAYOUT | SLICES), int(term_of(args[0].shape[axis]).lo)
            axes[source] = min(length, axes.get(source, length))
    return {value: length for value, length in axes.items() if not value.data.is_floating_point()}


def _trouble(spec: Problem, may_vanish: bool) -> str | None:
    for name, output in spec.outputs.items():
        bounds = _Bounds(spec, name, may_vanish)
        for step, dtype in [(output.value, output.dtype), *((step, spec.dtype) for step in output.narrow)]:
            if step is output.value or dtype == "f16":
                interval = bounds.of(step)
                most = FP16_RESULT if dtype == "f16" else min(LARGEST_RESULT, DTYPES[dtype].largest * 1.001)
                if interval.trouble or interval.magnitude > most:
                    return interval.trouble or f"a value may overflow {dtype}"
    return None


class _Bounds(Bounds):
    """Readier than the verifier's to see a softmax or a guard, since a range that is too wide pays no wrong kernel."""

    def __init__(self, spec: Problem, output: str, may_vanish: bool, known: Mapping[Term, Interval] = {}) -> None:
        super().__init__(spec, output)
        self._output, self._may_vanish, self._known = output, may_vanish, known
        self._done.update(known)

    def on_binder(self, term: Term) -> Interval:
        count = self._bounded(term.count)
        if count.hi < math.inf:
            self._limits[term.variable] = t.var(term.variable.name, lo=0, hi=count.hi - 1)
        return super().on_binder(term)

    def on_ite(self, term: Term) -> Interval:
        test = term.condition
        if test.op not in (TermOp.LT, TermOp.LE) or not test.compares_reals or all(x.free for x in test.args):
            return super().on_ite(term)
        arms = []
        for arm, (low, high) in zip(term.arms, (test.args, test.args[::-1]), strict=True):
            a, b = self.of(low), self.of(high)
            if a.trouble or b.trouble or a.lo <= b.hi:
                known = {low: a._replace(hi=min(a.hi, b.hi)), high: b._replace(lo=max(a.lo, b.lo))}
                within = _Bounds(self._spec, self._output, self._may_vanish, {**self._known, **known})
                within._limits = self._limits
                arms.append(within.of(arm))
        return hull(arms)

    def _is_one_of(self, term: Term, pattern: Term, total: Term) -> bool:
        pattern = pattern.operand if pattern.op is TermOp.ABS else pattern
        is_positive = pattern.op is TermOp.EXP or self._may_vanish or self.of(total).lo > 0
        return is_positive and outline(term) == outline(pattern)
