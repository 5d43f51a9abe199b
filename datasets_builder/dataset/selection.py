"""Which locked tasks go into a dataset, and into which split."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfe_trl.datasets_builder.formula_traits import DIFFICULTIES, difficulty, graph_id
from tfe_trl.errors import TfeError
from tfe_trl.spec import encoding
from tfe_trl.spec.calls import KERNEL, form_of
from tfe_trl.spec.keys import Key, choose
from tfe_trl.spec.lock import Lock, latest
from tfe_trl.spec.lookup import find_node, find_release
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.settings import Settings, parse_dtype
from tfe_trl.terms.dtypes import DTYPES

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class TaskRow:
    """A task as a dataset lists it."""

    spec: Problem
    sources: Mapping[str, Settings]  # by key: its own, then those of the equal tasks that were merged into it
    form: str = KERNEL

    @property
    def dtype(self) -> str:
        if self.spec.module:
            return DTYPES[self.spec.dtype].short
        return self.sources[self.spec.key].dtype

    @cached_property
    def identity(self) -> str:
        """Equal for tasks that differ only in their keys."""
        return encoding.dumps(replace(self.spec, key=""))

    @cached_property
    def difficulty(self) -> str:
        return difficulty(self.spec)

    @cached_property
    def graph(self) -> str:
        return graph_id(self.spec)


def select(
    lock: Lock, keys: Names, families: Names, difficulties: Names, dtypes: Names, merge: bool, form: str | None = None
) -> list[TaskRow]:
    """Those that pass every filter, in the order of `keys` or of the lock. Without `form`, each has its default."""
    if keys is None:
        nodes = [node for versions in lock.values() for node in versions[latest(versions)].nodes.values()]
        nodes = [node for node in nodes if not (form == KERNEL and node.spec.module)] or nodes
    else:
        nodes = [find_node(lock, Key.parse(key)) for key in _listed(keys)]
    tasks = list({node.spec.key: _row(lock, node.spec, form) for node in nodes}.values())
    if not tasks:
        raise TfeError(
            "There is no task to write: run `tfe-trl pull MODEL` or `tfe-trl add PATH`, or name at least one key."
        )

    if families is not None:
        present = sorted({task.spec.family for task in tasks})
        wanted = {choose(family, present, "task of the family") for family in _listed(families)}
        tasks = [task for task in tasks if task.spec.family in wanted]
    if difficulties is not None:
        wanted = {choose(level, DIFFICULTIES, "difficulty") for level in _listed(difficulties)}
        tasks = [task for task in tasks if task.difficulty in wanted]
    if dtypes is not None:
        wanted = set(map(parse_dtype, _listed(dtypes)))
        tasks = [task for task in tasks if task.dtype in wanted]
    if not tasks:
        raise TfeError("No task passes every filter: `tfe-trl tasks` lists each one's dtype, family and difficulty.")
    return _merged(tasks) if merge else tasks


def split(tasks: list[TaskRow], test_fraction: float) -> dict[str, list[TaskRow]]:
    """A graph's split depends on that graph and the fraction alone, so no task moves when models are added."""
    if isinstance(test_fraction, bool) or not isinstance(test_fraction, int | float) or not 0 <= test_fraction < 1:
        raise TfeError(f"The test fraction must be at least 0 and less than 1, not {test_fraction!r}.")
    if not test_fraction:
        return {"train": tasks}
    places = {task.graph: _percentile(task.graph) for task in tasks}
    splits = {
        "train": [task for task in tasks if places[task.graph] / 100 >= test_fraction],
        "test": [task for task in tasks if places[task.graph] / 100 < test_fraction],
    }
    for name in (name for name, chosen in splits.items() if not chosen):
        least, most = min(places.values()) + 1, max(places.values())
        advice = f"choose one from {least / 100} to {most / 100}" if least <= most else "choose more kinds of task"
        raise TfeError(f"With a test fraction of {test_fraction}, no graph falls into the {name} split: {advice}.")
    return splits


def _percentile(graph: str) -> int:
    return int.from_bytes(hashlib.sha256(graph.encode()).digest()) % 100


def _listed(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _merged(tasks: list[TaskRow]) -> list[TaskRow]:
    """The first of each group stands for it."""
    merged: dict[str, TaskRow] = {}
    for task in tasks:
        first = merged.get(task.identity)
        merged[task.identity] = replace(first, sources={**first.sources, **task.sources}) if first else task
    return list(merged.values())


def _row(lock: Lock, spec: Problem, form: str | None) -> TaskRow:
    key = Key.parse(spec.key)
    return TaskRow(spec, {spec.key: find_release(lock, key.model, key.version).settings}, form_of(spec, form))
