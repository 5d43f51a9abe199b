"""Products with a weight: linear layers, the feed-forward block around two of them, and convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from tfe_trl.datasets_builder.errors import Absent
from tfe_trl.datasets_builder.sites.site import Scope, Site, with_weights
from tfe_trl.datasets_builder.trace.graph import LAYOUT, SAME_ORDER, SLICES, Value, cone, origin, weight_of


def _feed_forward(scope: Scope) -> tuple[Value, list[Value]]:
    """The widest projection of an elementwise function of other projections, and those."""

    def elementwise(value: Value) -> bool:
        return value.is_pointwise or value.kind in SAME_ORDER

    for down in sorted(filter(weight_of, scope.values), key=lambda value: -value.inputs[-2].shape[-1]):
        hidden = down.inputs[-2]
        region = cone(hidden, elementwise)
        sources = [value for value in region if not elementwise(value) and value.shape]
        projected = all(weight_of(origin(source, LAYOUT | SLICES)) for source in sources)
        whole = all(source.data.numel() == hidden.data.numel() for source in sources)
        computes = any(value.kind not in SAME_ORDER and value.is_pointwise for value in region)
        if projected and whole and computes and len(sources) in (1, 2) and hidden.shape[0] == scope.run.tokens:
            return down, sources
    raise Absent("no projection follows an elementwise function of other projections of all tokens")


def activation(scope: Scope) -> Site:
    down, sources = _feed_forward(scope)
    result = origin(down.inputs[-2])
    if len(sources) == 1:
        return Site("mlp.act", "activation", (result.module,), {"X": sources[0]}, {"Y": result})
    return Site("mlp.act_mul", "activation", (result.module,), gate_and_up(sources, result), {"Y": result})


def gate_and_up(sources: list[Value], result: Value) -> dict[str, Value]:
    plain_factors = [origin(factor) for factor in result.inputs]
    return dict(zip("GU", sorted(sources, key=lambda source: origin(source) in plain_factors), strict=True))


def down_proj(scope: Scope) -> Site:
    down, _ = _feed_forward(scope)
    call = scope.call_of(down)
    alone = call is not None and sum(weight_of(value) is not None for value in call.made) == 1
    result = call.outputs[0] if call and call.outputs and alone else down  # the module may add its bias apart
    return Site("mlp.down_proj", "matmul", (down.module,), with_weights({"X": down.inputs[-2]}, result), {"Y": result})


def linears(scope: Scope, found: list[Site]) -> Iterator[Site]:
    taken = {value for site in found if site.family == "matmul" for value in site.values}
    products = [(v, x) for v in scope.values if (x := _projected(v)) and scope.is_activation(v) and v not in taken]
    for product, source in products:
        result = _with_bias(scope, product)
        inputs = with_weights({"X": source}, result)
        module = scope.run.owner(inputs["W"])
        is_head = scope.hidden is None and product is products[-1][0] and product.shape[-1] == scope.run.vocabulary
        yield Site("lm_head" if is_head else scope.name(module), "matmul", (module,), inputs, {"Y": result})


def _projected(value: Value) -> Value | None:
    """What a whole parameter multiplies, from either side. Torch takes `bmm` for an input that is not contiguous."""
    if value.kind in ("mm", "addmm") or (value.kind == "bmm" and value.shape[0] == 1):
        for source, weight in permutations(value.inputs[-2:]):
            if origin(weight).kind == "parameter":
                return source
    return None


def _with_bias(scope: Scope, product: Value) -> Value:
    readers = list(scope.readers(product, SAME_ORDER))
    if (
        product.kind != "addmm"
        and len(readers) == 1
        and readers[0].kind == "add"
        and readers[0].module == product.module
    ):
        biases = [x for x in map(origin, readers[0].inputs) if x.kind == "parameter"]
        if biases and biases[0].data.numel() == product.shape[-1]:
            return readers[0]
    return product


def convolutions(scope: Scope, found: list[Site]) -> Iterator[Site]:
    """From before the padding to after the cut that leaves one row a token."""
    for convolution in scope.values:
        if convolution.kind == "convolution" and convolution in scope.content and convolution not in scope.routed:
            source, result = origin(convolution.inputs[0], {"constant_pad_nd"}), convolution
            while not scope.is_activation(result) and len(scope.users[result]) == 1:
                result = scope.users[result][0]
            if scope.is_activation(source) and scope.is_activation(result):
                inputs = with_weights({"X": source}, result)
                module = scope.run.owner(inputs["W"]) if "W" in inputs else convolution.module
                yield Site(scope.name(module), "conv", (module,), inputs, {"Y": result})
