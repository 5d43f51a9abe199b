"""What a lock holds, as text. In a full list, a line that starts at the margin starts with a key."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.datasets_builder.formula_traits import difficulty
from tfe_trl.printable import printable
from tfe_trl.spec.lock import Lock, Node, Release, latest
from tfe_trl.spec.lookup import find_release, layer_ranges
from tfe_trl.spec.settings import PULL_DTYPES, Settings, name_in

_LONGEST_LIST = 24  # characters, of a node's layers


def versions_of(lock: Lock, arguments: Sequence[str]) -> list[tuple[str, str]]:
    """MODEL@VERSION stands for itself, and MODEL for all its dtypes and versions."""
    found = []
    for model, _, version in (argument.partition("@") for argument in arguments):
        in_any_dtype = [name for dtype in PULL_DTYPES if (name := name_in(model, dtype)) in lock and not version]
        for name in in_any_dtype or [model]:
            find_release(lock, name, version or None)  # for its message
            found += [(name, each) for each in lock[name] if version in ("", each)]
    return list(dict.fromkeys(found))


def in_full(release: Release) -> str:
    rows = [
        (node.spec.key, node.spec.family, difficulty(node.spec), _notes(node, release.settings))
        for node in release.nodes.values()
    ]
    reasons = [printable(f"  no task for {name}: {why}") for name, why in release.skipped.items()]
    return "\n".join([*aligned(rows), *reasons, totals(release)])


def totals(release: Release) -> str:
    if release.is_added:
        return f"  added; tasks: {len(release.nodes)}"
    shorter = sum(bool(_cut_short(node, release.settings)) for node in release.nodes.values())
    tasks = f"tasks: {len(release.nodes)}" + f" ({shorter} over fewer sizes)" * bool(shorter)
    return f"  {release.settings}; {tasks}; not covered: {len(release.skipped)}"


def overview(lock: Lock, versions: Sequence[tuple[str, str]]) -> str:
    rows = [("model", "tasks", "not covered", "settings")]
    for model, version in versions:
        release, newest = lock[model][version], latest(lock[model])
        settings = ("added" if release.is_added else str(release.settings)) + f"; replaced by {newest}" * (
            version != newest
        )
        rows.append((f"{model}@{version}", str(len(release.nodes)), str(len(release.skipped)), settings))
    return "\n".join(aligned(rows))


def _notes(node: Node, settings: Settings) -> str:
    modules = ", ".join(module.partition("[*].")[2] or module if node.layers else module for module in node.modules)
    return "; ".join(filter(None, [_layers(node.layers), modules and f"in {modules}", *_cut_short(node, settings)]))


def _layers(layers: Sequence[int]) -> str:
    listed = layer_ranges(layers)
    if len(listed) > _LONGEST_LIST:
        return f"{len(layers)} layers of {layers[0]}..{layers[-1]}"
    return listed and f"layers {listed}"


def _cut_short(node: Node, settings: Settings) -> list[str]:
    """The dimensions that end before the user's domain does, since no kernel could be launched past there."""
    ends = {name: dimension.hi for name, dimension in node.spec.domains.items() if name in settings.domains}
    return [f"{name} up to {end} only" for name, end in ends.items() if end < settings.domains[name].hi]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
