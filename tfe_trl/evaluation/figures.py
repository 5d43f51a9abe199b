"""pass@K and fast_P, by task, by family and over all tasks. Every task weighs the same."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb
from statistics import fmean
from typing import Any

from tfe_trl.evaluation.results import Result
from tfe_trl.evaluation.rows import BadRow, Sample, Task

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)  # KernelBench's

Figures = dict[str, Any]


def pass_at(k: int, samples: int, passed: int) -> float | None:
    """The chance that k samples, drawn without replacement, hold one that passed. Too few give no unbiased estimate."""
    return None if samples < k else 1 - comb(samples - passed, k) / comb(samples, k)


def fast(threshold: float, speedups: Sequence[float | None]) -> float:
    """KernelBench takes one sample of each task. This is what that gives on average."""
    return sum(speedup is not None and speedup > threshold for speedup in speedups) / len(speedups)


def summarise(rows: Sequence[Sample | BadRow], results: Sequence[Result], ks: Sequence[int], is_timed: bool) -> Figures:
    """A bad row whose task is known is a sample of it that did not pass."""
    tasks: dict[str, Task] = {}
    of_task: dict[str, list[Result]] = defaultdict(list)
    for row, result in zip(rows, results, strict=True):
        if row.task:
            tasks[row.task.name] = row.task
            of_task[row.task.name].append(result)
    by_task, of_family = [], defaultdict(list)
    for task in sorted(tasks.values(), key=lambda task: (task.spec.family, task.spec.key)):
        figures = _of_task(of_task[task.name], ks, is_timed)
        by_task.append({"key": task.spec.key, "family": task.spec.family, **figures})
        of_family[task.spec.family].append(figures)
    return {
        **_pooled([figures for family in of_family.values() for figures in family]),
        "kinds": dict(Counter(result["kind"] for result in results if "kind" in result).most_common()),
        "untimed": sum(is_timed and each.get("verdict") == "PASS" and each["speedup"] is None for each in results),
        "bad_rows": [result for result in results if "error" in result],
        "by_family": [{"family": family, **_pooled(figures)} for family, figures in of_family.items()],
        "by_task": by_task,
    }


def _of_task(results: Sequence[Result], ks: Sequence[int], is_timed: bool) -> Figures:
    passed = sum(result.get("verdict") == "PASS" for result in results)
    speedups = [result.get("speedup") for result in results]
    return {
        "samples": len(results),
        "passed": passed,
        **{f"pass@{k}": pass_at(k, len(results), passed) for k in ks},
        **{f"fast_{threshold}": fast(threshold, speedups) for threshold in THRESHOLDS if is_timed},
    }


def _pooled(tasks: Sequence[Figures]) -> Figures:
    """A mean that left out the tasks without a figure could flatter, so there is none."""
    pooled: Figures = {"tasks": len(tasks)}
    for name in tasks[0]:
        values = [task[name] for task in tasks]
        pooled[name] = sum(values) if name in ("samples", "passed") else None if None in values else fmean(values)
    return pooled
