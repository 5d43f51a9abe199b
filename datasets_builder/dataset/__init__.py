"""The locked tasks as a folder that `datasets.load_dataset` reads."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfe_trl.datasets_builder.dataset.card import card
from tfe_trl.datasets_builder.dataset.folder import check_card, file_name, parquet, publish
from tfe_trl.datasets_builder.dataset.selection import Names, TaskRow, select, split
from tfe_trl.datasets_builder.dataset.verified_kernels import Failure, verify_kernels
from tfe_trl.errors import TfeError
from tfe_trl.project import lock_path
from tfe_trl.spec import encoding
from tfe_trl.spec.calls import KERNEL
from tfe_trl.spec.lock import read_lock
from tfe_trl.spec.prompt import prompt

logger = logging.getLogger(__name__)

_MOST_NAMED = 5


def build_dataset(
    folder: str | Path,
    keys: Names = None,
    *,
    families: Names = None,
    difficulties: Names = None,
    dtypes: Names = None,
    merge_duplicates: bool = False,
    test_fraction: float = 0.0,
    warm_start: bool = False,
    form: str | None = None,
) -> list[str]:
    """Write the tasks of `keys`, or else all those of each locked model's latest version. Returns the keys written.

    Args:
        families, difficulties, dtypes: Keep only such tasks.
        merge_duplicates: Give one row to tasks that differ only in their keys.
        test_fraction: Hold about this share of the graphs out, as the split "test".
        warm_start: Add a configuration of that name, with several verified kernels for each task.
        form: Ask for a "kernel" or a whole "program". By default only added tasks ask for programs.

    A task whose baseline does not pass is left out, logged, and listed in the card. If it is in `keys`, it is an error.

    Example, after `tfe-trl pull openai-community/gpt2`:

        tfe.build_dataset("tasks", warm_start=True)
        chat = datasets.load_dataset("tasks", split="train")
        plain = datasets.load_dataset("tasks", "plain", split="train")
        examples = datasets.load_dataset("tasks", "warm_start", split="train")
    """
    tasks = select(read_lock(lock_path()), keys, families, difficulties, dtypes, merge_duplicates, form)
    splits = write_dataset(Path(folder), tasks, test_fraction, warm_start, need_all=keys is not None)
    written = {task.spec.key for part in splits.values() for task in part}
    return [task.spec.key for task in tasks if task.spec.key in written]


def write_dataset(
    folder: Path, tasks: list[TaskRow], test_fraction: float, warm_start: bool, need_all: bool
) -> dict[str, list[TaskRow]]:
    """Returns the tasks that were written, by split."""
    folder, planned = folder.expanduser(), split(tasks, test_fraction)
    check_card(folder)  # what can be refused is refused before the slow part
    if warm_start and not any(task.form == KERNEL for task in tasks):
        raise TfeError(
            "No programs can be generated yet for a warm start: leave it out, or write pulled tasks as kernels."
        )
    kernels, failures = verify_kernels([task for task in tasks if not task.spec.module], warm_start)
    kernels |= {task.spec.key: [] for task in tasks if task.spec.module}
    if failures and (need_all or not kernels):
        way_out = ": name only the other tasks" * bool(kernels)
        raise TfeError(f"Nothing was written, because there is no verified kernel for {_named(failures)}{way_out}.")
    for key, failure in failures.items():
        logger.warning("Left out %s, which has no verified kernel (%s).", key, failure)

    splits = {name: kept for name, part in planned.items() if (kept := [t for t in part if t.spec.key in kernels])}
    has_forms = any(task.form != KERNEL for task in tasks)
    contents: dict[str, bytes] = {}
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for name, part in splits.items():
        for config, rows in _configurations(part, kernels, warm_start, has_forms).items():
            content = parquet(rows)
            files[config][name] = file_name(config, name, content)
            contents[files[config][name]] = content
    publish(folder, contents, card(files, splits, test_fraction, kernels, failures))
    return splits


def _named(failures: Mapping[str, Failure]) -> str:
    named = [f"{key} ({failure})" for key, failure in failures.items()]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return ", ".join(named[:_MOST_NAMED]) + more


def _configurations(
    tasks: Sequence[TaskRow], kernels: Mapping[str, list[str]], warm_start: bool, has_forms: bool
) -> dict[str, list[dict[str, Any]]]:
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for task in tasks:
        key, family, text = task.spec.key, task.spec.family, prompt(task.spec, form=task.form)
        question = _chat("user", text)
        row = {"key": key, "spec": encoding.dumps(task.spec), "family": family, "baseline": "".join(kernels[key][:1])}
        row |= {"form": task.form} if has_forms else {}
        rows["default"].append({"prompt": question, **row})
        rows["plain"].append({"prompt": text, **row})
        facts = {"difficulty": task.difficulty, "dtype": task.dtype, "graph": task.graph}
        rows["index"].append({"key": key, "family": family, **facts, "keys": list(task.sources)})
        for kernel in kernels[key] if warm_start and task.form == KERNEL else ():
            answer = f"```python\n{kernel.rstrip()}\n```"
            rows["warm_start"].append({"prompt": question, "completion": _chat("assistant", answer), "key": key})
            rows["warm_start_plain"].append({"prompt": text, "completion": answer, "key": key})
    return rows


def _chat(role: str, content: str) -> list[dict[str, str]]:
    return [{"role": role, "content": content}]
