"""The reward function for TRL's trainers."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.reward.completion import kernel_source
from tfe_trl.reward.gate import Gate, Rollout, Score
from tfe_trl.reward.journal.writer import record
from tfe_trl.reward.latency import Perf
from tfe_trl.spec.encoding import loads
from tfe_trl.verify.outcome import Kind, Verdict

_load_spec = lru_cache(maxsize=1024)(loads)
_LEMMA_COUNTS = ("lemma_hits", "lemmas_new", "lemma_saved_s")


class KernelReward:
    """Pays a completion only if its Triton kernel is proved equal to the spec in the dataset's row.

    Args:
        level: "quick", or "proof" to pay only what Lean has checked too.
        unsafe_reward: What a kernel of kind UNSAFE earns. Every other kernel without a PASS earns 0.
        perf: None pays 1 for a PASS. "gpu", or a function from source to microseconds, pays 1 / latency.
        score: "speedup" pays the latency of the row's baseline over the kernel's. It needs `perf`.
        deadline_s: The seconds that one call may take. What is not verified or timed by then earns 0.

    Each call is added to a journal in the cache folder, for `tfe-trl report` and `tfe-trl export`.

    Example, after `tfe-trl dataset tasks`:

        rows = datasets.load_dataset("tasks", split="train")[:1]
        KernelReward()(completions=[rows["baseline"][0], "No idea."], spec=rows["spec"] * 2)  # [1.0, 0.0]
    """

    def __init__(
        self,
        level: str = "quick",
        unsafe_reward: float = 0.0,
        perf: Perf = None,
        score: str | None = None,
        deadline_s: float | None = None,
    ) -> None:
        if score not in (None, "speedup"):
            raise TfeError(f'score must be None or "speedup", not {score!r}.')
        if score == "speedup" and perf is None:
            raise TfeError('score="speedup" compares latencies, so it needs perf="gpu" or a perf function.')
        self.__name__ = "kernel_reward"
        self._gate = Gate(level, unsafe_reward, perf, deadline_s)
        self._by_speedup = score == "speedup"

    def __call__(
        self,
        prompts: Sequence[Any] | None = None,
        completions: Sequence[Any] | None = None,
        *,
        log_metric: Callable[[str, float], None] | None = None,
        log_extra: Callable[[str, list[Any]], None] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        """One reward for each completion. None is only for a row without a task, whose `spec` is None."""
        if completions is None or isinstance(completions, str):
            raise TfeError("KernelReward needs `completions`, a list with one completion for each row.")
        start = time.perf_counter()
        rollouts = self._rollouts(completions, columns)
        scores = dict(zip(rollouts, self._gate.score(list(rollouts.values())), strict=True))
        record(self._gate.folder, list(rollouts.values()), list(scores.values()), columns.get("trainer_state"))
        rows = [scores.get(row) for row in range(len(completions))]
        if log_metric is not None:
            for name, value in _metrics(list(scores.values()), time.perf_counter() - start).items():
                log_metric(f"tfe/{name}", value)
        if log_extra is not None:
            log_extra("key", [rollouts[row].spec.key if row in rollouts else None for row in range(len(rows))])
            log_extra("verdict", [score and str(score.report.verdict) for score in rows])
            log_extra("kind", [score and str(score.report.kind) for score in rows])
            log_extra("message", [score and score.report.message for score in rows])
            log_extra("latency_us", [score.latency.microseconds if score and score.latency else None for score in rows])
        return [None if score is None else score.reward for score in rows]

    def _rollouts(self, completions: Sequence[Any], columns: dict[str, Any]) -> dict[int, Rollout]:
        """By row number, for the rows that have a task."""
        count = len(completions)
        specs = _column(columns, "spec", count)
        baselines = _column(columns, "baseline", count) if self._by_speedup else [None] * count
        rollouts = {}
        for row, (completion, spec, baseline) in enumerate(zip(completions, specs, baselines, strict=True)):
            if spec is None:
                continue
            if not isinstance(spec, str):
                raise TfeError("The `spec` column must hold the strings that `tfe-trl dataset` writes.")
            if self._by_speedup and not isinstance(baseline, str):
                raise TfeError('score="speedup" needs a kernel\'s source in the `baseline` of every row with a task.')
            rollouts[row] = Rollout(kernel_source(completion), _load_spec(spec), baseline)
        return rollouts


def _column(columns: dict[str, Any], name: str, count: int) -> Sequence[Any]:
    if columns.get(name) is None:
        raise TfeError(
            f"KernelReward needs the dataset's `{name}` column: train on rows written by `tfe-trl dataset`, "
            "and leave remove_unused_columns=False."
        )
    if isinstance(columns[name], str) or len(columns[name]) != count:
        raise TfeError(f"`{name}` must be a list with one value for each of the {count} completions.")
    return columns[name]


def _metrics(scores: list[Score], seconds: float) -> dict[str, float]:
    """Rates, since TRL averages over ranks; and always the same names, since ranks gather them in step."""
    reports = [score.report for score in scores]
    flags = {
        **{f"verdict/{verdict}": [report.verdict == verdict for report in reports] for verdict in Verdict},
        **{f"kind/{kind}": [report.kind == kind for report in reports] for kind in Kind},
        "cache_hits": [report.cache_hit for report in reports],
        "untimed": [score.report.verdict == "PASS" and score.reward == 0 for score in scores],
    }
    rates = {name: sum(values) / max(1, len(values)) for name, values in flags.items()}
    checked = {id(score): score.report for score in scores}.values()  # equal rollouts share one check
    totals = {name: float(sum(getattr(report, name) for report in checked)) for name in _LEMMA_COUNTS}
    return rates | totals | {"seconds": seconds}
