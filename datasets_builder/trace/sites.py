"""Finding the nodes of a recorded run by their dataflow. No module's class or name is looked at."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from tfe_trl.datasets_builder.errors import Absent, Untraceable
from tfe_trl.datasets_builder.trace.forward import Call, Layer, Run
from tfe_trl.datasets_builder.trace.graph import COPIES, LAYOUT, RESHAPES, SLICES, Value, chain, cone, origin, weight_of
from tfe_trl.datasets_builder.trace.recorder import replay

T = TypeVar("T")

REDUCTIONS = {"mean", "sum", "var", "linalg_vector_norm", "native_layer_norm", "_fused_rms_norm"}
SAME_ORDER = COPIES | RESHAPES
PER_TOKEN = 0  # aten's code for reduction="none"


@dataclass(frozen=True)
class Site:
    """A part of the graph, cut at the values that become a kernel's tensors."""

    node: str
    family: str
    module: str
    inputs: dict[str, Value]
    outputs: dict[str, Value]


def _first(candidates: Iterable[T], otherwise: str) -> T:
    for candidate in candidates:
        return candidate
    raise Absent(otherwise)


def _with_weights(inputs: dict[str, Value], output: Value) -> dict[str, Value]:
    """`inputs` and the parameters used between them and `output`: a weight, then a bias."""
    cut = set(inputs.values())
    parameters = [value for value in cone(output, lambda v: v not in cut) if value.kind == "parameter"]
    if len(parameters) > 2:
        raise Untraceable("it has more parameters than a weight and a bias")
    parameters.sort(key=lambda parameter: -len(parameter.shape))
    return inputs | dict(zip("WB", parameters, strict=False))


def _norms(layer: Layer) -> list[Call]:
    """Calls that keep their argument's shape, with a reduction and no matrix product."""
    return [
        call
        for call in layer.inner
        if call.inputs and call.outputs and call.inputs[0].shape == call.outputs[0].shape
        if (kinds := {value.kind for value in call.made}) & REDUCTIONS and not kinds & {"mm", "addmm", "bmm"}
    ]


def _is_layer_input(value: Value, layer: Layer) -> bool:
    return origin(value) is origin(layer.call.inputs[0])


def input_norm(run: Run, layer: Layer) -> Site:
    norms = (call for call in _norms(layer) if _is_layer_input(call.inputs[0], layer))
    norm = _first(norms, "the layer does not begin with a norm")
    inputs = _with_weights({"X": norm.inputs[0]}, norm.outputs[0])
    return Site("input_norm", "norm", norm.path, inputs, {"Y": norm.outputs[0]})


def add_post_norm(run: Run, layer: Layer) -> Site:
    for norm in _norms(layer):
        total = origin(norm.inputs[0])
        if total.kind == "add" and len(total.inputs) == 2 and any(_is_layer_input(x, layer) for x in total.inputs):
            inputs = _with_weights(dict(zip("XR", total.inputs, strict=True)), norm.outputs[0])
            return Site("add_post_norm", "norm", norm.path, inputs, {"S": total, "Y": norm.outputs[0]})
    raise Absent("no norm follows the first residual sum")


def _feed_forward(run: Run, layer: Layer) -> tuple[Value, list[Value]]:
    """The widest projection of an elementwise function of other projections, and those."""

    def elementwise(value: Value) -> bool:
        return value.is_pointwise or value.kind in SAME_ORDER

    for down in sorted(filter(weight_of, layer.call.made), key=lambda value: -value.inputs[-2].shape[-1]):
        hidden = down.inputs[-2]
        region = cone(hidden, elementwise)
        sources = [value for value in region if not elementwise(value) and value.shape]
        projected = all(weight_of(origin(source, LAYOUT | SLICES)) for source in sources)
        whole = all(source.data.numel() == hidden.data.numel() for source in sources)
        computes = any(value.kind not in SAME_ORDER and value.is_pointwise for value in region)
        if projected and whole and computes and len(sources) in (1, 2) and hidden.shape[0] == run.tokens:
            return down, sources
    raise Absent("no projection follows an elementwise function of other projections of all tokens")


def activation(run: Run, layer: Layer) -> Site:
    down, sources = _feed_forward(run, layer)
    result = origin(down.inputs[-2])
    if len(sources) == 1:
        return Site("mlp.act", "activation", result.module, {"X": sources[0]}, {"Y": result})
    plain_factors = [origin(factor) for factor in result.inputs]
    gate, up = sorted(sources, key=lambda source: source in plain_factors)
    return Site("mlp.act_mul", "activation", result.module, {"G": gate, "U": up}, {"Y": result})


def down_proj(run: Run, layer: Layer) -> Site:
    down, _ = _feed_forward(run, layer)
    call = next(call for call in (*layer.inner, layer.call) if call.path == down.module and down in call.made)
    result = call.outputs[0] if call.outputs and _only_projects(call) else down
    return Site("mlp.down_proj", "matmul", down.module, _with_weights({"X": down.inputs[-2]}, result), {"Y": result})


def _only_projects(call: Call) -> bool:
    """Whether the module is one linear map, whose bias may be added apart."""
    return sum(weight_of(value) is not None for value in call.made) == 1


@dataclass(frozen=True)
class _Attention:
    scores: Value
    weights: Value
    result: Value


def _attention(layer: Layer) -> _Attention:
    """A softmax between two batched matrix products."""

    def between(value: Value) -> bool:
        return value.serial >= layer.call.made[0].serial and (value.is_pointwise or value.kind in LAYOUT | SLICES)

    for result in layer.call.made:
        if result.kind == "bmm" and (weights := origin(result.inputs[0], LAYOUT | SLICES)).kind == "_softmax":
            for scores in cone(weights.inputs[0], between):
                if scores.kind in ("bmm", "baddbmm"):
                    return _Attention(scores, weights, result)
    raise Absent("the layer has no softmax between two batched matrix products")


def _before_repeats(operand: Value, run: Run) -> Value:
    """The operand of a batched product as it was with one axis each for heads, tokens and features."""
    width = _first((n for n in operand.shape[1:] if n != run.tokens), "the attention has no feature axis")
    shapes = [value for value in chain(operand) if value.shape[-1] == width and run.tokens in value.shape]
    return _first(sorted(reversed(shapes), key=lambda value: value.data.numel()), "its products are not over tokens")


def core(run: Run, layer: Layer) -> Site:
    found = _attention(layer)
    operands = (*found.scores.inputs[-2:], found.result.inputs[1])
    inputs = {name: _before_repeats(operand, run) for name, operand in zip("QKV", operands, strict=True)}
    return Site("attn.core", "attention", found.result.module, inputs, {"O": found.result})


def softmax(run: Run, layer: Layer) -> Site:
    """On rows of any length, as when keys are cached."""
    weights = _attention(layer).weights
    shape = (*[1] * (len(weights.shape) - 2), run.tokens, run.spare_length)
    result = replay(weights, {weights.inputs[0]: run.pool.fresh(shape)}, run.pool)
    return Site("attn.softmax", "softmax", weights.module, {"X": result.inputs[0]}, {"Y": result})


def q_rope(run: Run, layer: Layer) -> Site:
    """From the last value before the queries meet the position tables, to the queries."""
    queries = _before_repeats(_attention(layer).scores.inputs[-2], run)
    hidden = layer.call.inputs[0]
    content = {hidden}
    for value in layer.call.made:
        if content.intersection(value.inputs):
            content.add(value)
    operands = [v for v in cone(queries, lambda v: v in content and v is not hidden) if v not in content]
    tables: dict[str, Value] = {}
    for table in map(origin, operands):
        waves = {value.kind for value in cone(table)} & {"cos", "sin"}
        if len(waves) == 1 and tables.setdefault(waves.pop().upper(), table) is not table:
            raise Untraceable("the queries meet more than one table of cosines or sines")
    if len(tables) < 2:
        raise Absent("the queries do not meet one table of cosines and one of sines")

    def is_rotated(value: Value) -> bool:
        return not set(tables.values()).isdisjoint(cone(value, lambda v: v is not hidden))

    frontier = {queries}
    while len(frontier) > 1 or is_rotated(next(iter(frontier))):
        last = max(frontier, key=lambda value: value.serial)
        frontier = frontier - {last} | content.intersection(last.inputs)
    inputs = {"X": frontier.pop(), "COS": tables["COS"], "SIN": tables["SIN"]}
    return Site("attn.q_rope", "rope", queries.module, inputs, {"Y": queries})


def embed(run: Run) -> Site:
    lookups = (value for value in run.values if value.kind == "embedding" and origin(value.inputs[1]) is run.ids)
    lookup = _first(lookups, "the model looks up no embedding of its input ids")
    call = next(call for call in run.calls if call.path == lookup.module and lookup in call.made)
    result = call.outputs[0]
    return Site("embed", "embedding", call.path, _with_weights({"IDS": lookup.inputs[1]}, result), {"Y": result})


def loss(run: Run) -> Site:
    """Each token's term of the model's cross-entropy, before the mean."""
    picks = (v for v in run.values if v.kind == "nll_loss_forward" and v.inputs[0].kind == "_log_softmax")
    picked = _first(picks, "the model's loss is not a cross-entropy")
    assert picked.op is not None
    log_probabilities, targets, class_weights, _, ignored = picked.op.args
    if class_weights is not None:
        raise Untraceable("the loss weighs its classes")
    vocabulary = log_probabilities.shape[1]
    logits, labels = run.pool.fresh((run.tokens, vocabulary)), run.pool.integers(vocabulary, (run.tokens,))
    labels[1] = ignored
    normalised = replay(log_probabilities, {log_probabilities.inputs[0]: logits}, run.pool)
    unreduced = replace(picked, op=replace(picked.op, args=(log_probabilities, targets, None, PER_TOKEN, ignored)))
    result = replay(unreduced, {log_probabilities: normalised.data, targets: labels}, run.pool)
    assert result.op is not None
    result.op.args = (normalised, *result.op.args[1:])
    return Site("loss", "loss", "", {"X": normalised.inputs[0], "T": result.inputs[1]}, {"Y": result})


IN_MODEL: dict[str, Callable[[Run], Site]] = {"embed": embed, "loss": loss}
IN_LAYER: dict[str, Callable[[Run, Layer], Site]] = {
    "input_norm": input_norm,
    "attn.q_rope": q_rope,
    "attn.softmax": softmax,
    "attn.core": core,
    "add_post_norm": add_post_norm,
    "mlp.act": activation,
    "mlp.down_proj": down_proj,
}
