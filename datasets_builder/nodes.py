"""All the nodes of a model: each with a checked spec, or with the reason why it has none."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.check import check
from tfe_trl.datasets_builder.derive import derive
from tfe_trl.datasets_builder.errors import Absent, NoBaseline, Untraceable, summary
from tfe_trl.datasets_builder.trace import sites
from tfe_trl.datasets_builder.trace.forward import Layer, Run, record_forward, telling_lengths
from tfe_trl.datasets_builder.trace.weights import RandomPool, randomise
from tfe_trl.errors import TfeError
from tfe_trl.spec import encoding
from tfe_trl.spec.keys import NODE, Key
from tfe_trl.spec.lock import Node, Release
from tfe_trl.spec.lookup import layer_ranges


def find_nodes(name: str, model: Any) -> Release:
    """The model runs at two token counts, and a node must have the same spec in both runs."""
    pool = RandomPool()
    try:
        short, long = telling_lengths(model)
        randomise(model, pool)
        first, second = record_forward(model, pool, short, long), record_forward(model, pool, long, short)
    except Exception as error:  # the model's own code
        raise TfeError(f"{name} cannot be traced, because its forward pass fails ({summary(error)}).") from None

    nodes: dict[str, Node] = {}
    skipped: dict[str, str] = {}
    for wanted, find in sites.IN_MODEL.items():
        try:
            nodes[wanted] = _node(name, [(run, partial(find, run)) for run in (first, second)])[1]
        except Untraceable as error:
            skipped[wanted] = str(error)
    for wanted in sites.IN_LAYER:
        found, reasons = _in_layers(name, wanted, first, second)
        nodes |= found
        skipped |= reasons
    return Release(nodes, skipped | {n: why for n, why in _uncovered(first, nodes) if n not in {*nodes, *skipped}})


def _node(model: str, views: list[tuple[Run, Callable[[], sites.Site]]]) -> tuple[str, Node]:
    specs = []
    for run, find in views:
        try:
            site = find()
            specs.append(replace(derive(site, run), key=str(Key(model, None, site.node))))
            if specs[-1] != specs[0]:
                raise Untraceable("its formula changes with the number of tokens")
            check(specs[-1], site, run)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:  # one odd node must not cost the others
            raise Untraceable(f"its graph has a form that the tracer does not foresee ({summary(error)})") from None
    try:
        spec = encoding.from_data(encoding.to_data(specs[0]))
        baseline(spec)
    except ValueError as error:
        raise Untraceable(f"it is past the limits of a spec: {error}") from None
    except NoBaseline as error:
        raise Untraceable(f"no baseline kernel can be generated yet for {error}") from None
    return site.node, Node(spec, (_starred(site.module),) if site.module else ())


def _in_layers(model: str, wanted: str, first: Run, second: Run) -> tuple[dict[str, Node], dict[str, str]]:
    """`layers[*]` where the layers that have the node agree; else each variant goes by its first layer."""
    find = sites.IN_LAYER[wanted]
    twins = {layer.numbers[0]: layer for layer in second.layers}
    variants: dict[str, list[Node]] = defaultdict(list)
    failures: dict[str, list[int]] = defaultdict(list)
    absence = "the model has no list of layers"
    for layer in first.layers:
        try:
            if layer.numbers[0] not in twins:
                raise Untraceable("its layers change with the number of tokens")
            twin = twins[layer.numbers[0]]
            name, node = _node(model, [(first, partial(find, first, layer)), (second, partial(find, second, twin))])
            _merge(variants[name], replace(node, layers=tuple(layer.numbers)))
        except Untraceable as error:
            if layer.failure and isinstance(error, Absent):
                failures[f"the layer stops early ({layer.failure})"] += layer.numbers
            elif isinstance(error, Absent):
                absence = str(error)
            else:
                failures[str(error)] += layer.numbers
    nodes = {
        f"layers[{'*' if len(group) == 1 and not failures else node.layers[0]}].{name}": node
        for name, group in variants.items()
        for node in group
    }
    if not nodes and len(failures) <= 1:
        return {}, {f"layers[*].{wanted}": next(iter(failures), absence)}
    return nodes, {
        f"layers[{min(numbers)}].{wanted}": f"{why} (layers {layer_ranges(sorted(numbers))})"
        for why, numbers in failures.items()
    }


def _merge(variants: list[Node], node: Node) -> None:
    for position, known in enumerate(variants):
        if known.spec == node.spec:
            modules, layers = sorted({*known.modules, *node.modules}), sorted({*known.layers, *node.layers})
            variants[position] = Node(node.spec, tuple(modules), tuple(layers))
            return
    variants.append(node)


def _starred(path: str) -> str:
    """model.layers.3.mlp as model.layers[*].mlp"""
    return re.sub(r"\.[0-9]+(?=\.|$)", "[*]", path, count=1)


def _uncovered(run: Run, nodes: dict[str, Node]) -> Iterator[tuple[str, str]]:
    """The layers' own modules in which no node lies."""
    for layer in run.layers:
        covered = [
            module + "." for node in nodes.values() if layer.numbers[0] in node.layers for module in node.modules
        ]
        for path, name in _children(layer):
            if not any(module.startswith(_starred(path) + ".") for module in covered) and re.fullmatch(NODE, name):
                yield f"layers[*].{name}", "no kind of task covers this module yet"


def _children(layer: Layer) -> Iterator[tuple[str, str]]:
    for call in layer.inner:
        parent, _, name = call.path.rpartition(".")
        if parent == layer.call.path and call.made:
            yield call.path, name
