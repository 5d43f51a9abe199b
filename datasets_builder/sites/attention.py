"""Softmax attention: its core and its softmax."""

from __future__ import annotations

from dataclasses import dataclass

from tfe_trl.datasets_builder.errors import Absent
from tfe_trl.datasets_builder.sites.site import Scope, Site, first
from tfe_trl.datasets_builder.trace.graph import LAYOUT, SLICES, Value, chain, cone, origin
from tfe_trl.datasets_builder.trace.recorder import replay


@dataclass(frozen=True)
class Attention:
    scores: Value
    weights: Value
    result: Value


def _is_between(value: Value) -> bool:
    return value.is_pointwise or value.kind in LAYOUT | SLICES | {"cat"}


def attention(values: list[Value]) -> Attention:
    """A softmax between two batched matrix products."""

    def between(value: Value) -> bool:
        return value.serial >= values[0].serial and _is_between(value)

    for result in values:
        if result.kind == "bmm" and (weights := origin(result.inputs[0], LAYOUT | SLICES)).kind == "_softmax":
            for scores in cone(weights.inputs[0], between):
                if scores.kind in ("bmm", "baddbmm"):
                    return Attention(scores, weights, result)
    raise Absent("the layer has no softmax between two batched matrix products")


def before_repeats(operand: Value, tokens: int) -> Value:
    """The operand of a batched product as it was with one axis each for heads, tokens and features."""
    width = first((n for n in operand.shape[1:] if n != tokens), "the attention has no feature axis")
    shapes = [value for value in chain(operand) if value.shape[-1] == width and tokens in value.shape]
    return first(sorted(reversed(shapes), key=lambda value: value.data.numel()), "its products are not over tokens")


def core(scope: Scope) -> Site:
    found = attention(scope.values)
    operands = (*found.scores.inputs[-2:], found.result.inputs[1])
    inputs = {name: before_repeats(x, scope.run.tokens) for name, x in zip("QKV", operands, strict=True)}
    beside_scores = cone(found.weights.inputs[0], _is_between)
    learned = [value for value in beside_scores if value.kind == "parameter"]
    inputs |= dict(zip("S", learned, strict=False))  # a sink for each head
    return Site("attn.core", "attention", (found.result.module,), inputs, {"O": found.result})


def softmax(scope: Scope) -> Site:
    """On rows of any length, as when keys are cached."""
    run, weights = scope.run, attention(scope.values).weights
    shape = (*[1] * (len(weights.shape) - 2), run.tokens, run.spare_length)
    again = replay(weights, {weights.inputs[0]: run.fresh(*shape)}, run.pool)
    inputs, outputs = {"X": again[weights.inputs[0]]}, {"Y": again[weights]}
    return Site("attn.softmax", "softmax", (weights.module,), inputs, outputs, stands_for=(weights,))
