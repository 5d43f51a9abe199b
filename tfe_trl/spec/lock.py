"""The lock file: every version of every pulled model's specs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.spec import encoding, keys
from tfe_trl.spec.files import exclusive, write_atomically
from tfe_trl.spec.model import Spec
from tfe_trl.terms.encoding import brief

FORMAT = 1
FIRST_VERSION = "1.0"
_MOST_ITEMS = 10_000
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Node:
    spec: Spec
    modules: tuple[str, ...] = ()  # the model's own names for it, such as model.layers[*].input_layernorm
    layers: tuple[int, ...] = ()  # those that have it


@dataclass(frozen=True)
class Release:
    """One version of one model."""

    nodes: Mapping[str, Node]
    skipped: Mapping[str, str]  # node: why it has no spec


Lock = Mapping[str, Mapping[str, Release]]
"""By model, then by version, oldest first."""


def read_lock(path: Path) -> Lock:
    try:
        return _parse(path.read_bytes(), path)
    except OSError as error:
        raise TfeError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise TfeError(f"{path} is damaged ({error}): restore it, or delete it and pull again.") from None


def add_release(path: Path, model: str, release: Release) -> tuple[str, Release]:
    """Lock what a pull found: as a new version if that changes or drops a spec, else as the latest one."""
    try:
        with exclusive(path.parent):
            lock = read_lock(path) if path.exists() else {}
            versions = lock.get(model, {})
            version = _version_for(model, versions, release)
            release = _keyed(model, version, release)
            if versions.get(version) != release:
                write_atomically(path, render({**lock, model: {**versions, version: release}}).encode())
    except OSError as error:
        raise TfeError(f"Cannot write {path}: {error.strerror}.") from None
    return version, release


def latest(versions: Mapping[str, Release]) -> str:
    return list(versions)[-1]


def _version_for(model: str, versions: Mapping[str, Release], release: Release) -> str:
    if not versions:
        return FIRST_VERSION
    version = latest(versions)
    found = _keyed(model, version, release).nodes
    kept = (
        name in found and (found[name].spec, found[name].layers) == (node.spec, node.layers)
        for name, node in versions[version].nodes.items()
    )
    major, minor = _numbers(version)
    return version if all(kept) else f"{major}.{minor + 1}"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _keyed(model: str, version: str, release: Release) -> Release:
    nodes = {
        name: replace(node, spec=replace(node.spec, key=str(keys.Key(model, version, name))))
        for name, node in release.nodes.items()
    }
    return replace(release, nodes=nodes)


def render(lock: Lock) -> str:
    models = {model: {version: _to_data(r) for version, r in lock[model].items()} for model in sorted(lock)}
    return _layout({"format": FORMAT, "models": models}, "") + "\n"


def _to_data(release: Release) -> dict[str, Any]:
    nodes = {}
    for name, node in release.nodes.items():
        spec = {field: value for field, value in encoding.to_data(node.spec).items() if field != "key"}
        nodes[name] = {"modules": list(node.modules), "layers": list(node.layers), "spec": spec}
    return {"nodes": nodes, "skipped": dict(release.skipped)}


def _layout(data: Any, indent: str) -> str:
    """JSON with lists and short objects on one line, so that a diff shows the field that changed."""
    line = json.dumps(data)
    if not isinstance(data, dict) or len(line) <= _LINE_WIDTH:
        return line
    fields = (f"{indent} {json.dumps(name)}: {_layout(value, indent + ' ')}" for name, value in data.items())
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}"


@lru_cache(maxsize=4)
def _parse(content: bytes, path: Path) -> Lock:
    if re.search(rb"^<{7} ", content, re.MULTILINE):
        raise ValueError("it holds an unresolved merge conflict")
    data = encoding.parse_json(content)
    encoding.check_format(data, FORMAT, str(path))
    lock = {}
    for model, found in _table(encoding.record(data, "the lock", "format models")["models"], keys.MODEL).items():
        versions = sorted(_table(found, keys.VERSION), key=_numbers)
        if not versions:
            raise ValueError(f"{model} has no version")
        lock[model] = {version: _release(model, version, found[version]) for version in versions}
    return lock


def _table(data: Any, pattern: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ValueError(f"{brief(data)} stands where an object should")
    for name in data:
        _text(name, pattern)
    return data


def _text(data: Any, pattern: str) -> str:
    if not isinstance(data, str) or not re.fullmatch(pattern, data):
        raise ValueError(f"{brief(data)} is not allowed where it stands")
    return data


def _release(model: str, version: str, data: Any) -> Release:
    data = encoding.record(data, f"{model}@{version}", "nodes skipped")
    nodes = {n: _node(keys.Key(model, version, n), node) for n, node in _table(data["nodes"], keys.NODE).items()}
    skipped = {name: _text(why, r"[^\x00-\x1f]*") for name, why in _table(data["skipped"], keys.NODE).items()}
    return Release(nodes, skipped)


def _node(key: keys.Key, data: Any) -> Node:
    try:
        data = encoding.record(data, "a node", "modules layers spec")
        modules, layers = (encoding.sequence(data[field], field, 0, _MOST_ITEMS) for field in ("modules", "layers"))
        return Node(
            encoding.from_data({**_table(data["spec"], r"\w+"), "key": str(key)}),
            tuple(_text(module, keys.NODE) for module in modules),
            tuple(encoding.whole_number(layer, "a layer", 0) for layer in layers),
        )
    except ValueError as error:
        raise ValueError(f"in {key}, {error}") from None
