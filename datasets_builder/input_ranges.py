"""The values that a task's float inputs may take. docs/evidence.md compares them with those of published models."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.spec.problem import Input, Problem
from tfe_trl.spec.settings import Range
from tfe_trl.terms.term import subterms
from tfe_trl.terms.term_ops import Sort, TermOp
from tfe_trl.verifier.magnitude import largest_exponent, magnitude
from tfe_trl.verifier.refute.instance import limits

LARGEST_RESULT = 1e36  # bf16 and fp32 end at 3e38
LARGEST_SCORE = 2**24  # past it, one rounding to fp32 changes an attention weight by a factor of e
FP16_INPUT, FP16_RESULT = 60_000, 61_000  # of 65,504; the rest is for rounding

_CEILINGS = [digit * 10**power for power in range(20) for digit in (1, 2, 3, 5)]
_LEAST_CEILING = 16  # where fp16 does not force less


def floats(spec: Problem) -> dict[str, Input]:
    return {name: tensor for name, tensor in spec.inputs.items() if tensor.sort is Sort.REAL}


def with_ranges(spec: Problem, ranges: Mapping[str, Range]) -> Problem:
    """Each float input that `ranges` names gets that range."""
    changed = {n: replace(x, lo=ranges[n].lo, hi=ranges[n].hi) for n, x in floats(spec).items() if n in ranges}
    return replace(spec, inputs={**spec.inputs, **changed})


def narrowed(spec: Problem, kept: Collection[str] = ()) -> Problem:
    """With ranges, other than those that are `kept`, in which nothing overflows. Raises Untraceable.

    The inputs widen in turn, and each stops where it must. So the W of `exp(W) * X` costs X nothing.
    """
    halves = [name for name, tensor in floats(spec).items() if tensor.dtype == "f16"]
    spec = capped(spec, dict.fromkeys(halves, FP16_INPUT))
    for name, tensor in floats(spec).items():
        if tensor.lo > tensor.hi or limits(tensor)[0] > limits(tensor)[1]:
            raise Untraceable(f"the range of its input {name} holds no {tensor.dtype} number")
    if _excess(spec) is None:
        return spec
    floor = 1 if halves else _LEAST_CEILING
    ceilings = {name: floor for name in floats(spec) if name not in kept}
    if excess := _excess(capped(spec, ceilings)):
        given = ", ".join(f"{n} in {x.lo}..{x.hi}" for n, x in floats(spec).items() if n in kept)
        rest = f"every {'other ' * bool(given)}input within ±{floor}" * bool(ceilings)
        raise Untraceable(f"{excess}, {'even ' * (not given)}with {' and '.join(filter(None, [given, rest]))}")
    return widened(spec, ceilings, _excess, _CEILINGS)


def widened(
    spec: Problem, floors: Mapping[str, int], excess: Callable[[Problem], str | None], steps: Sequence[int]
) -> Problem:
    """From these magnitudes up, as far towards the spec's own ranges as there is no excess."""
    ceilings, widening = dict(floors), list(floors)
    for ceiling in (c for c in steps if c > max(floors.values(), default=0)):
        for name in list(widening):
            is_whole = ceilings[name] >= max(-spec.inputs[name].lo, spec.inputs[name].hi)
            if is_whole or excess(capped(spec, ceilings | {name: ceiling})):
                widening.remove(name)
            else:
                ceilings[name] = ceiling
    return capped(spec, ceilings)


def capped(spec: Problem, ceilings: Mapping[str, int]) -> Problem:
    wide = {name: (spec.inputs[name], most) for name, most in ceilings.items()}
    changed = {name: replace(x, lo=max(x.lo, -most), hi=min(x.hi, most)) for name, (x, most) in wide.items()}
    return replace(spec, inputs={**spec.inputs, **changed})


def _excess(spec: Problem) -> str | None:
    """Why no kernel could be right over all of these ranges."""
    for name, output in spec.outputs.items():
        is_half = output.dtype == "f16"
        if not magnitude(spec, name) <= (FP16_RESULT if is_half else LARGEST_RESULT):
            return "its result may overflow fp16" if is_half else "its result may be undefined or overflow"
    if _has_scores(spec) and largest_exponent(spec) > LARGEST_SCORE:
        return "its scores may be too large for fp32 to tell apart"
    return None


def _has_scores(spec: Problem) -> bool:
    """Whether it sums exponentials of sums, as attention does."""
    bodies = (x.body for y in spec.outputs.values() for x in subterms(y.value) if x.op is TermOp.SUM)
    return any(x.op is TermOp.EXP and TermOp.SUM in x.ops for body in bodies for x in subterms(body))
