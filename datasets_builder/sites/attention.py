"""Softmax attention: its core, its softmax, and the rotation of its queries and keys."""

from __future__ import annotations

from dataclasses import dataclass

from tfe_trl.datasets_builder.errors import Absent, Untraceable
from tfe_trl.datasets_builder.sites.site import Scope, Site, first
from tfe_trl.datasets_builder.trace.graph import LAYOUT, SLICES, Value, chain, cone, origin
from tfe_trl.datasets_builder.trace.recorder import replay

MOVES = LAYOUT | SLICES | {"cat", "stack", "view_as_complex", "view_as_real"}


@dataclass(frozen=True)
class Attention:
    scores: Value
    weights: Value
    result: Value


def attention(values: list[Value]) -> Attention:
    """A softmax between two batched matrix products."""

    def between(value: Value) -> bool:
        return value.serial >= values[0].serial and (value.is_pointwise or value.kind in LAYOUT | SLICES | {"cat"})

    for result in values:
        if result.kind == "bmm" and (weights := origin(result.inputs[0], LAYOUT | SLICES)).kind == "_softmax":
            for scores in cone(weights.inputs[0], between):
                if scores.kind in ("bmm", "baddbmm"):
                    return Attention(scores, weights, result)
    raise Absent("the layer has no softmax between two batched matrix products")


def _before_repeats(operand: Value, tokens: int) -> Value:
    """The operand of a batched product as it was with one axis each for heads, tokens and features."""
    width = first((n for n in operand.shape[1:] if n != tokens), "the attention has no feature axis")
    shapes = [value for value in chain(operand) if value.shape[-1] == width and tokens in value.shape]
    return first(sorted(reversed(shapes), key=lambda value: value.data.numel()), "its products are not over tokens")


def core(scope: Scope) -> Site:
    found = attention(scope.values)
    operands = (*found.scores.inputs[-2:], found.result.inputs[1])
    inputs = {name: _before_repeats(x, scope.run.tokens) for name, x in zip("QKV", operands, strict=True)}
    cut = set(inputs.values())
    learned = [value for value in cone(found.weights, lambda v: v not in cut) if value.kind == "parameter"]
    inputs |= dict(zip("S", learned, strict=False))  # a sink for each head
    return Site("attn.core", "attention", (found.result.module,), inputs, {"O": found.result})


def softmax(scope: Scope) -> Site:
    """On rows of any length, as when keys are cached."""
    run, weights = scope.run, attention(scope.values).weights
    shape = (*[1] * (len(weights.shape) - 2), run.tokens, run.spare_length)
    again = replay(weights, {weights.inputs[0]: run.fresh(*shape)}, run.pool)
    inputs, outputs = {"X": again[weights.inputs[0]]}, {"Y": again[weights]}
    return Site("attn.softmax", "softmax", (weights.module,), inputs, outputs, stands_for=(weights,))


def q_rope(scope: Scope) -> Site:
    return _rope(scope, "attn.q_rope", "queries", attention(scope.values).scores.inputs[-2])


def k_rope(scope: Scope) -> Site:
    return _rope(scope, "attn.k_rope", "keys", attention(scope.values).scores.inputs[-1])


def _rope(scope: Scope, node: str, what: str, operand: Value) -> Site:
    """From the last value before the queries or keys meet the position tables, to them."""
    result = _before_repeats(operand, scope.run.tokens)
    content = {scope.hidden}
    for value in scope.values:
        if not content.isdisjoint(value.inputs):
            content.add(value)
    region = [value for value in cone(result, lambda v: v in content and v is not scope.hidden) if value in content]
    tables = _tables(scope, region, what)

    def is_rotated(value: Value) -> bool:
        return not set(tables.values()).isdisjoint(cone(value, lambda v: v is not scope.hidden))

    def source(end: Value) -> Value | None:
        frontier = {end}
        while len(frontier) > 1 or is_rotated(next(iter(frontier))):
            last = max(frontier, key=lambda value: value.serial)
            if last is scope.hidden or not (last.is_pointwise or last.kind in MOVES):
                return None
            frontier = frontier - {last} | {x for x in last.inputs if x in content}
        return frontier.pop()

    start = source(result)
    if start is None and origin(result).kind == "cat":  # the rotated features have a projection of their own
        result = origin(next(filter(is_rotated, origin(result).inputs)), {"expand"})
        start = source(result)
    if start is None:
        raise Untraceable(f"the {what} are not rotated from one tensor")
    return Site(node, "rope", (result.module,), {"X": start, **tables}, {"Y": result})


def _tables(scope: Scope, region: list[Value], what: str) -> dict[str, Value]:
    inside = set(region)
    met = [(value, origin(x)) for value in region if value is not scope.hidden for x in value.inputs if x not in inside]
    tables: dict[str, Value] = {}
    for _, table in met:
        waves = {value.kind for value in cone(table)} & {"cos", "sin"}
        if len(waves) == 1 and tables.setdefault(waves.pop().upper(), table) is not table:
            raise Untraceable(f"the {what} meet more than one table of cosines or sines")
    if len(tables) < 2:  # stored tables, told apart by which multiplies the negated features
        factors = [(value, table) for value, table in met if value.kind == "mul" and scope.run.tokens in table.shape]
        tables = {"SIN" if _negates(value) else "COS": table for value, table in factors if len(factors) == 2}
    if len(tables) < 2:
        raise Absent(f"the {what} do not meet one table of cosines and one of sines")
    return {"COS": tables["COS"], "SIN": tables["SIN"]}


def _negates(product: Value) -> bool:
    return any(value.kind == "neg" for value in cone(product, lambda v: v is product or v.kind in MOVES))
