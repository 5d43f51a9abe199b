"""The reward function for TRL's trainers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tfe_trl.answer.completion.reading import read_answer
from tfe_trl.errors import TfeError
from tfe_trl.printable import printable
from tfe_trl.reward import peers
from tfe_trl.reward.gate import Gate
from tfe_trl.reward.latency import Perf
from tfe_trl.reward.trainer import find_trainer, generated, is_evaluating, training_state, trl_variables
from tfe_trl.runs.journal.writer import record
from tfe_trl.runs.scores import Rollout, Score, costs
from tfe_trl.spec import Problem, resolve
from tfe_trl.spec.calls import PROGRAM, form_of
from tfe_trl.verdicts import Kind, Verdict

_NAME = "kernel_reward"
_CELLS: dict[str, Callable[[Score], Any]] = {
    "key": lambda score: printable(score.candidate.problem.key),
    "verdict": lambda score: str(score.report.verdict),
    "kind": lambda score: str(score.report.kind),
    "message": lambda score: printable(score.report.message),  # it quotes the completion, and TRL prints it
    "latency_us": lambda score: score.latency and score.latency.microseconds,
}


class KernelReward:
    """Pays a completion only if its Triton kernel is proved equal to the spec in the dataset's row.

    Args:
        level: "quick", or "proof" to pay only what Lean has checked too.
        unsafe_reward: What a kernel of kind UNSAFE earns. Every other kernel without a PASS earns 0.
        perf: None pays 1 for a PASS. "gpu", or a function from source to microseconds, pays 1 / latency.
            "gpu:N" names the card that is kept for timing.
        score: "speedup" pays the latency of the row's baseline over the kernel's. It needs `perf`.
            An added task's baseline is the faster of its own code and `torch.compile` of that.
        deadline_s: The seconds that one call may take. What is not verified or timed by then earns 0.

    A row's `spec` is a spec string, a key or a spec; without that column, its `key` is used.
    Its `form`, if it has one, is "kernel" or "program". An added task takes only programs.
    Each call is added to a journal, for `tfe-trl report` and `tfe-trl export`.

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
        self._gate = Gate(level, unsafe_reward, perf, deadline_s)
        self._by_speedup = score == "speedup"
        traits = ["proof"] * (level == "proof") + [score or "latency"] * (perf is not None)
        self._name = self._full_name = "_".join([_NAME, *traits])
        self._given_name: str | None = None

    @property
    def __name__(self) -> str:
        """It tells the settings. A trainer asks for it as it is made, and gets one that fits its other rewards."""
        rewards = peers.rewards_among(next(trl_variables("reward_funcs"), None), KernelReward)
        if self in rewards:
            names: list[str] = []
            for each in rewards[: rewards.index(self) + 1]:
                names.append(each._given_name or peers.unused(each._full_name, names))
            self._name = names[-1] if len(rewards) > 1 else _NAME
        return self._given_name or self._name

    @__name__.setter
    def __name__(self, name: str) -> None:
        self._given_name = name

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
        start, trainer = time.perf_counter(), find_trainer(log_metric)
        count = len(completions := list(completions))
        tasks, ids = self._tasks(columns, count), columns.get("completion_ids")
        prompts, tokens = _optional(prompts, "prompts", count), _optional(ids, "completion_ids", count)
        answers = [
            read_answer(generated(completions[row], prompts[row], tokens[row], trainer), task.is_program)
            for row, task in tasks.items()
        ]
        rollouts = [replace(task, source=answer.source) for answer, task in zip(answers, tasks.values(), strict=True)]
        scores = [score.excused(each.excuse) for score, each in zip(self._gate.score(rollouts), answers, strict=True)]

        known = peers.rewards_among(getattr(trainer, "reward_funcs", None), KernelReward)
        label = peers.label(self, ids, sorted(known, key=lambda each: each._gate.stopwatch is None))
        prefix = label and f"{label}/"
        if not label:  # one reward journals a batch: one that times if there is any, since `export` needs latencies
            state = training_state(columns.get("trainer_state"), trainer)
            record(self._gate.folder, rollouts, scores, state, evaluation=is_evaluating(trainer))
        if log_metric is not None:
            for name, value in _metrics(scores, time.perf_counter() - start, is_pooled=trainer is not None):
                log_metric(f"tfe/{prefix}{name}", value)
        rows = list(map(dict(zip(tasks, scores, strict=True)).get, range(count)))
        if log_extra is not None:
            for name, cell in _CELLS.items():
                log_extra(f"{prefix}{name}", [score and cell(score) for score in rows])
        return [None if score is None else score.reward for score in rows]

    def _tasks(self, columns: dict[str, Any], count: int) -> dict[int, Rollout]:
        """By row number, for the rows that have a task, a rollout that still lacks its source."""
        specs = _column(columns.get("spec", columns.get("key")), "spec", count)
        forms = _optional(columns.get("form"), "form", count)
        tasks, read_once = {}, cache(resolve)
        for row, (named, form) in enumerate(zip(specs, forms, strict=True)):
            if named is None:
                continue
            if not isinstance(named, str | Problem):
                raise TfeError("The `spec` column must hold keys, specs, or the strings that `tfe-trl dataset` writes.")
            spec = read_once(named) if isinstance(named, str) else named
            tasks[row] = Rollout("", spec, is_program=form_of(spec, form) == PROGRAM)
            self._gate.check_timeable(spec, tasks[row].is_program)
        if not self._by_speedup:
            return tasks
        pulled = [row for row, task in tasks.items() if not task.spec.module]
        baselines = _column(columns.get("baseline"), "baseline", count) if pulled else []
        if not all(isinstance(baselines[row], str) for row in pulled):
            raise TfeError(
                'score="speedup" needs a kernel\'s source in the `baseline` of every row with a pulled task.'
            )
        return {row: replace(task, baseline="" if task.spec.module else baselines[row]) for row, task in tasks.items()}


def _optional(values: Sequence[Any] | None, name: str, count: int) -> Sequence[Any]:
    return [None] * count if values is None or len(values) == 0 else _column(values, name, count)


def _column(values: Any, name: str, count: int) -> Sequence[Any]:
    if values is None:
        raise TfeError(
            f"KernelReward needs the dataset's `{name}` column: train on rows written by `tfe-trl dataset`, "
            "and leave remove_unused_columns=False."
        )
    if isinstance(values, str | Problem) or len(values) != count:
        raise TfeError(f"`{name}` must be a list with one value for each of the {count} completions.")
    return list(values)


def _metrics(scores: list[Score], seconds: float, is_pooled: bool) -> list[tuple[str, float]]:
    """The values to log, in which a row without a task has no weight.

    TRL averages all that its ranks log under a name, whichever ranks do, so it gets a rate once for each rollout. Any
    other logger may gather in step, so it gets each name once in every call, with NaN for a rate of nothing.
    """
    if is_pooled and not scores:
        return []
    reports = [score.report for score in scores]
    flags = {
        **{f"verdict/{verdict}": [report.verdict == verdict for report in reports] for verdict in Verdict},
        **{f"kind/{kind}": [report.kind == kind for report in reports] for kind in Kind},
        "cache_hits": [report.cache_hit for report in reports],
        "untimed": [score.report.verdict == "PASS" and score.reward == 0 for score in scores],
    }
    rates = [(name, sum(values) / len(values) if values else math.nan) for name, values in flags.items()]
    return [*rates * (len(scores) if is_pooled else 1), *(costs(scores) | {"seconds": seconds}).items()]
