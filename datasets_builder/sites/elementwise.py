"""Elementwise nodes: activation modules, and what a module computes between its other nodes."""

from __future__ import annotations

from collections.abc import Iterator

from tfe_trl.datasets_builder.sites.linears import gate_and_up
from tfe_trl.datasets_builder.sites.site import Scope, Site, joined, summands, with_weights
from tfe_trl.datasets_builder.trace.graph import LAYOUT, SAME_ORDER, SLICES, Value, cone, origin

SPREADS = SAME_ORDER | {"expand"}
ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "neg"}


def _computes(value: Value) -> bool:
    return value.is_pointwise and value.kind not in SAME_ORDER


def activation_modules(scope: Scope, found: list[Site]) -> Iterator[Site]:
    results = {origin(site.result) for site in found}
    for call in scope.calls:
        made = [value for value in call.made if value.op and value.kind not in SAME_ORDER]
        if made and all(map(_computes, made)) and len(call.inputs) == len(call.outputs) == 1:
            (source,), (result,) = call.inputs, call.outputs
            if scope.is_activation(source) and source.shape == result.shape and origin(result) not in results:
                results.add(origin(result))
                inputs = with_weights({"X": source}, result)
                yield Site(scope.name(call.path), "activation", (call.path,), inputs, {"Y": result})


def regions(scope: Scope, found: list[Site]) -> Iterator[Site]:
    """The largest elementwise functions of what other nodes and modules return."""
    modules = [site for site in found if site.family == "activation" and site.node not in ("mlp.act", "mlp.act_mul")]
    taken = {value for site in found if site not in modules for value in site.values}
    returned = [x for site in found for x in (*site.outputs.values(), *site.stands_for)]
    returned += [x for call in scope.calls for x in (*call.inputs, *call.outputs)]
    known = {origin(x, LAYOUT | SLICES) for x in (*returned, *filter(None, [scope.hidden]))}
    inside: dict[Value, None] = {}

    def is_operand(value: Value) -> bool:
        if value not in scope.content:
            return all(size % scope.run.tokens for size in value.shape)
        is_known = origin(value, LAYOUT | SLICES) in known and scope.is_activation(value)
        return is_known or origin(value, SPREADS) in inside

    for value in scope.values:
        free = value in scope.content and value not in taken and value not in scope.routed
        if free and _computes(value) and all(map(is_operand, value.inputs)):
            inside[value] = None

    ends = {value for value in inside if _leaves(scope, value, inside)}
    alone = {origin(site.result) for site in modules}
    for end in sorted(ends - alone, key=lambda value: value.serial):

        def enters(value: Value, end: Value = end) -> bool:
            return value is end or value.kind in SPREADS or (value in inside and value not in ends)

        sources = [value for value in cone(end, enters) if value in scope.content and not enters(value)]
        if scope.is_activation(end) and all(map(scope.is_activation, sources)):
            steps = [value.kind for value in cone(end, enters) if enters(value) and _computes(value)]
            label, inputs = _roles(end, sorted(sources, key=lambda value: value.serial), steps)
            name, module = joined(scope.name(end.module), label), (end.module,) if end.module else ()
            yield Site(name, "activation", module, with_weights(inputs, end), {"Y": end})


def _leaves(scope: Scope, value: Value, inside: dict[Value, None]) -> bool:
    """Whether more than the elementwise function needs it. A residual sum is always worth a node."""
    readers = list(scope.readers(value, SPREADS))
    is_residual = bool(summands(value)) and any(map(scope.is_layer_input, value.inputs))
    return is_residual or not readers or any(reader not in inside for reader in readers)


def _roles(end: Value, sources: list[Value], steps: list[str]) -> tuple[str, dict[str, Value]]:
    """A word for the function, and a letter for each argument."""
    if len(sources) == 2 and end.kind == "mul":
        return "act_mul" if {"silu", "gelu"} & set(steps) else "gate", gate_and_up(sources, end)
    inputs = dict(zip("XRGU", sources, strict=False))
    if len(sources) > 1:
        return "residual" if "add" in steps else "mix", inputs
    function = next((step for step in steps if step not in ARITHMETIC and step != "exp"), None)
    return function or ("exp" if "exp" in steps else "scale"), inputs
