"""From a key to its locked spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from tfe_trl.errors import TfeError
from tfe_trl.spec.keys import Key, split_layer, suggestion
from tfe_trl.spec.lock import Lock, Node, Release, latest, read_lock
from tfe_trl.spec.model import Spec
from tfe_trl.spec.project import lock_path


def get(key: str) -> Spec:
    """The spec that the project's lock holds for `MODEL@VERSION:node`; without a version, the latest.

    After `tfe-trl pull openai-community/gpt2`:

        >>> tfe.spec.get("openai-community/gpt2:layers[*].input_norm").constants
        {'eps': 1e-05, 'H': 768, 'BLOCK': 1024}
    """
    parsed = Key.parse(key)
    return find_node(read_lock(lock_path()), parsed).spec


def find_release(lock: Lock, model: str, version: str | None) -> Release:
    if model not in lock:
        raise TfeError(f"{model} is not in the lock (`tfe-trl pull {model}` adds it); {suggestion(model, lock)}")
    versions = lock[model]
    if version is not None and version not in versions:
        raise TfeError(f"{model} has no version {version}; the lock has {', '.join(versions)}.")
    return versions[version or latest(versions)]


def find_node(lock: Lock, key: Key) -> Node:
    release = find_release(lock, key.model, key.version)
    if key.node in release.nodes:
        return release.nodes[key.node]
    pattern, layer = split_layer(key.node)
    named = {name: node for name, node in release.nodes.items() if split_layer(name)[0] == pattern}
    named = named or {name: node for name, node in release.nodes.items() if pattern in _aliases(name, node)}
    matches = {name: node for name, node in named.items() if layer is None or layer in node.layers}
    reasons = [why for name, why in release.skipped.items() if split_layer(name)[0] == pattern]
    if len(matches) == 1 and (layer is not None or not reasons):
        return next(iter(matches.values()))
    if matches:
        raise TfeError(f"{key} does not stand for one spec: write {' or '.join(matches)}.")
    if reasons:
        raise TfeError(f"{key} has no spec: {'; '.join(reasons)}.")
    if named:
        layers = sorted(number for node in named.values() for number in node.layers)
        raise TfeError(f"Layer {layer} of {key.model} has no such node; these layers do: {layer_ranges(layers)}.")
    known = [*release.nodes, *(module for node in release.nodes.values() for module in node.modules)]
    raise TfeError(f"{key.model} has no node {key.node}; {suggestion(pattern, known)}")


def _aliases(name: str, node: Node) -> Iterator[str]:
    """Each tail of the node's name and of its modules' paths, and a module's path within its layer."""
    for path in (split_layer(name)[0], *node.modules):
        parts = path.split(".")
        yield from (".".join(parts[start:]) for start in range(len(parts)))
        if "[*]." in path:
            yield "layers[*]." + path.partition("[*].")[2]


def layer_ranges(layers: Sequence[int]) -> str:
    """Such as "0..63" or "3, 7, ..., 63"."""
    steps = {b - a for a, b in pairwise(layers)}
    if steps == {1}:
        return f"{layers[0]}..{layers[-1]}"
    if len(steps) == 1 and len(layers) > 4:
        return f"{layers[0]}, {layers[1]}, ..., {layers[-1]}"
    return ", ".join(map(str, layers))
