"""Fusions: two neighbouring nodes as one task."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfe_trl.datasets_builder.sites.site import Scope, Site, joined, summands
from tfe_trl.datasets_builder.trace.graph import LAYOUT, SAME_ORDER, SLICES, Value, origin


def fusions(scope: Scope, found: list[Site]) -> Iterator[Site]:
    makers = {origin(site.result): site for site in found if len(site.outputs) == 1}
    fused = {site.result for site in found if len(site.outputs) > 1}
    for site in found:
        if site.family == "norm" and site.result not in fused:
            yield from _residual_then_norm(scope, site)
        elif site.family == "rope":
            yield from _norm_then_rope(site, makers)
        elif site.family == "activation":
            yield from _then_activation(site, makers)
            yield from _gated_attention(site, makers)
        if site.family in ("matmul", "norm") and len(site.outputs) == 1:
            yield from _then_residual(scope, site)


def _modules(*parts: Site) -> tuple[str, ...]:
    return tuple(module for part in parts for module in part.modules)


def _weights(site: Site) -> dict[str, Value]:
    return {name: value for name, value in site.inputs.items() if name in ("W", "B")}


def _arguments(site: Site) -> list[Value]:
    return [value for value in site.inputs.values() if value.kind != "parameter"]


def _residual_then_norm(scope: Scope, norm: Site) -> Iterator[Site]:
    total = origin(norm.inputs["X"], SAME_ORDER)
    is_own = norm.node == "final_norm" or total in scope.values  # a layer's input norm follows another layer's sum
    if is_own and summands(total) and len(_arguments(norm)) == 1 and all(map(scope.is_activation, total.inputs)):
        module, _, name = norm.node.rpartition(".")
        inputs = dict(zip("XR", total.inputs, strict=True)) | _weights(norm)
        outputs, modules = {"S": total, "Y": norm.result}, (*norm.modules, total.module)
        yield replace(norm, node=joined(module, f"add_{name}"), modules=modules, inputs=inputs, outputs=outputs)


def _then_residual(scope: Scope, site: Site) -> Iterator[Site]:
    readers = list(scope.readers(origin(site.result, SAME_ORDER), SAME_ORDER))
    if len(readers) == 1 and len(_arguments(site)) == 1:
        total = readers[0]
        others = [x for x in summands(total) if origin(x) is not origin(site.result) and scope.is_activation(x)]
        if len(others) == 1:
            inputs = {"X": site.inputs["X"], "R": others[0]} | _weights(site)
            modules = (*site.modules, total.module)
            yield replace(site, node=f"{site.node}_add", modules=modules, inputs=inputs, outputs={"Y": total})


def _norm_then_rope(rope: Site, makers: dict[Value, Site]) -> Iterator[Site]:
    norm = makers.get(origin(rope.inputs["X"]))
    if norm and norm.family == "norm" and len(_arguments(norm)) == 1 and norm.width == rope.inputs["X"].shape[-1]:
        inputs = norm.inputs | {name: table for name, table in rope.inputs.items() if name != "X"}
        name = rope.node.replace("_rope", "_norm_rope")
        yield replace(rope, node=name, modules=_modules(norm, rope), inputs=inputs, width=norm.width)


def _then_activation(activation: Site, makers: dict[Value, Site]) -> Iterator[Site]:
    """After one linear layer or convolution, or after two linear layers of one input."""
    arguments = _arguments(activation)
    parts = list(dict.fromkeys(origin(x, SAME_ORDER | SLICES | {"transpose"}) for x in arguments))
    before = [makers[part] for part in parts if part in makers and makers[part].family in ("matmul", "conv")]
    if len(before) < len(parts):
        before = [makers[x] for x in map(origin, arguments) if x in makers and makers[x].family == "conv"]
    if not before or _weights(activation) or len({origin(site.inputs["X"]) for site in before}) > 1:
        return
    computed = sum(site.result.data.numel() for site in before)
    if computed != len(arguments) * activation.result.data.numel() or not all(map(_is_checkable, arguments)):
        return
    inputs = dict(before[0].inputs)
    if len(before) == 2:  # both layers read one X, through views of their own
        inputs |= {f"{name}2": value for name, value in _weights(before[1]).items()}
        inputs["X"] = origin(inputs["X"], SAME_ORDER)
    name = f"{before[0].node}_act"
    if len(arguments) > 1:
        name = joined(before[0].node.rpartition(".")[0], "gate_up_act_mul")
    yield Site(name, before[0].family, _modules(*before, activation), inputs, activation.outputs)


def _is_checkable(argument: Value) -> bool:
    """Whether the columns of a large product that were really computed are the same in each part of it."""
    product = origin(argument, LAYOUT | SLICES)
    if product.data.numel() == argument.data.numel() or product.kind == "convolution":
        return True
    is_half = argument.data.stride(-1) == 1 and argument.shape[-1] % max(product.stride, 1) == 0
    return is_half and product.kind in ("mm", "addmm")


def _gated_attention(gate: Site, makers: dict[Value, Site]) -> Iterator[Site]:
    core = makers.get(origin(gate.inputs["U"])) if gate.inputs.keys() == {"G", "U"} else None
    if core and core.family == "attention":
        inputs = core.inputs | {"G": gate.inputs["G"]}
        yield Site("attn.gated_core", "attention", _modules(core, gate), inputs, {"O": gate.result})
