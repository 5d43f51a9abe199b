"""The lock file: every version of every pulled model's specs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.spec import encoding, fields, keys
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.settings import NAME, PULL_DTYPES, Range, Settings, Span
from tfe_trl.terms.json_form import brief
from tfe_trl.writing import exclusive, write_atomically

FORMAT = 4  # 2 adds a version's settings, and specs of format 2; 3 adds ranges to the settings; 4 has specs of format 3
FIRST_VERSION = "1.0"
_MOST_ITEMS = 10_000
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Node:
    spec: Problem
    modules: tuple[str, ...] = ()  # the model's own names for it, such as model.layers[*].input_layernorm
    layers: tuple[int, ...] = ()  # those that have it


@dataclass(frozen=True)
class Release:
    """One version of one model."""

    nodes: Mapping[str, Node]
    skipped: Mapping[str, str]  # node: why it has no spec
    settings: Settings = field(default_factory=Settings)

    @property
    def is_added(self) -> bool:
        """Whether its tasks are the user's own code, and no model's."""
        return any(node.spec.module for node in self.nodes.values())


Lock = Mapping[str, Mapping[str, Release]]
"""By model, then by version, oldest first."""


def read_lock(path: Path, only: str | None = None) -> Lock:
    """If the lock has the model `only`, the others are left out: thousands of specs take seconds to read."""
    try:
        return _parse(path.read_bytes(), path, only)
    except OSError as error:
        raise TfeError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise TfeError(f"{path} is damaged ({error}): restore it, or delete it and pull again.") from None


def add_releases(path: Path, found: Mapping[str, Release], extend: bool = False) -> dict[str, tuple[str, Release]]:
    """Lock all that a pull found, or nothing: as a new version where a spec changes or goes, else as the latest one.

    With `extend`, the tasks that were added under a name before stay.
    """
    try:
        with exclusive(path.parent):
            before = read_lock(path) if path.exists() else {}
            lock, added = dict(before), {}
            for model, release in found.items():
                release = _extended(model, lock.get(model, {}), release) if extend else release
                version = _version_for(model, lock.get(model, {}), release)
                added[model] = version, _keyed(model, version, release)
                lock[model] = {**lock.get(model, {}), version: added[model][1]}
            if lock != before:
                _check_readable({model: dict([added[model]]) for model in added}, path)
                write_atomically(path, render(lock).encode())
    except OSError as error:
        raise TfeError(f"Cannot write {path}: {error.strerror}.") from None
    return added


def _extended(model: str, versions: Mapping[str, Release], release: Release) -> Release:
    check_open_to_adding(model, versions)
    return replace(release, nodes={**(versions[latest(versions)].nodes if versions else {}), **release.nodes})


def check_open_to_adding(model: str, versions: Mapping[str, Release]) -> None:
    if versions and not versions[latest(versions)].is_added:
        raise TfeError(f"{model} is a pulled model: add tasks under another name.")


def _check_readable(lock: Lock, path: Path) -> None:
    """One model past a limit of the format must not make the others unreadable."""
    try:
        _parse(render(lock).encode(), path)
    except ValueError as error:
        raise TfeError(f"A lock cannot hold what was pulled ({error}), so {path} is unchanged.") from None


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
        spec = {part: value for part, value in encoding.to_data(node.spec).items() if part != "key"}
        nodes[name] = {"modules": list(node.modules), "layers": list(node.layers), "spec": spec}
    data = {"nodes": nodes, "skipped": dict(release.skipped)}
    if release.settings == Settings():
        return data
    settings = {"dtype": release.settings.dtype, "domains": _written(release.settings.domains)}
    if release.settings.ranges:
        settings["ranges"] = _written(release.settings.ranges)
    return {"settings": settings, **data}


def _written(chosen: Mapping[str, Span | Range]) -> dict[str, str]:
    return {name: str(chosen[name]) for name in sorted(chosen)}


def _layout(data: Any, indent: str) -> str:
    """JSON with lists and short objects on one line, so that a diff shows the field that changed."""
    line = json.dumps(data)
    if not isinstance(data, dict) or len(line) <= _LINE_WIDTH:
        return line
    lines = (f"{indent} {json.dumps(name)}: {_layout(value, indent + ' ')}" for name, value in data.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _parse(content: bytes, path: Path, only: str | None = None) -> Lock:
    readers = _readers(content, path)
    return {model: read() for model, read in readers.items() if model == only or only not in readers}


@lru_cache(maxsize=4)
def _readers(content: bytes, path: Path) -> dict[str, Callable[[], dict[str, Release]]]:
    if re.search(rb"^<{7} ", content, re.MULTILINE):
        raise ValueError("it holds an unresolved merge conflict")
    data = encoding.parse_json(content)
    encoding.check_format(data, FORMAT, str(path))
    models = _table(fields.record(data, "the lock", "format models")["models"], keys.MODEL)
    return {model: cache(partial(_versions, model, found)) for model, found in models.items()}


def _versions(model: str, data: Any) -> dict[str, Release]:
    versions = sorted(_table(data, keys.VERSION), key=_numbers)
    if not versions:
        raise ValueError(f"{model} has no version")
    return {version: _release(model, version, data[version]) for version in versions}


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
    has_settings = isinstance(data, dict) and "settings" in data
    data = fields.record(data, f"{model}@{version}", "nodes skipped" + " settings" * has_settings)
    nodes = {n: _node(keys.Key(model, version, n), node) for n, node in _table(data["nodes"], keys.NODE).items()}
    skipped = {name: _text(why, r"[^\x00-\x1f]*") for name, why in _table(data["skipped"], keys.NODE).items()}
    return Release(nodes, skipped, _settings(data["settings"]) if has_settings else Settings())


def _settings(data: Any) -> Settings:
    data = fields.record(
        {"ranges": {}} | data if isinstance(data, dict) else data, "the settings", "dtype domains ranges"
    )
    domains = {name: Span.parse(span) for name, span in sorted(_table(data["domains"], NAME).items())}
    ranges = {name: Range.parse(ends) for name, ends in sorted(_table(data["ranges"], NAME).items())}
    return Settings(_text(data["dtype"], "|".join(PULL_DTYPES)), domains, ranges)


def _node(key: keys.Key, data: Any) -> Node:
    try:
        data = fields.record(data, "a node", "modules layers spec")
        modules, layers = (fields.sequence(data[part], part, 0, _MOST_ITEMS) for part in ("modules", "layers"))
        return Node(
            encoding.from_data({**_table(data["spec"], r"\w+"), "key": str(key)}),
            tuple(_text(module, keys.NODE) for module in modules),
            tuple(fields.whole_number(layer, "a layer", 0) for layer in layers),
        )
    except ValueError as error:
        raise ValueError(f"in {key}, {error}") from None
