"""One task as an environment: `reset` gives the task, and `step` judges a kernel for it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from tfe_trl.answer.completion.reading import Completion, read_answer
from tfe_trl.answer.kernel.source import annotated
from tfe_trl.errors import TfeError
from tfe_trl.printable import printable
from tfe_trl.reward.gate import Gate
from tfe_trl.reward.latency import Perf
from tfe_trl.reward.trainer import find_trainer, is_evaluating
from tfe_trl.runs.journal.writer import record
from tfe_trl.runs.scores import Rollout, Score
from tfe_trl.spec import resolve
from tfe_trl.spec.calls import KERNEL, PROGRAM, entry_of, form_of
from tfe_trl.spec.problem import KERNEL_NAME, Problem
from tfe_trl.spec.prompt import prompt
from tfe_trl.terms.targets import TARGET, TARGETS
from tfe_trl.verdicts import Kind, Verdict

__all__ = ["Env", "StepResult", "Task", "make"]

_RAW_FORMAT = 1
_REPORTED = ("verdict", "kind", "counterexample", "holds_when", "lemma_hits", "lemmas_new", "lemma_saved_s")
_REPORTED_IN_RAW = ("line", "details", "certificate", "cache_hit", "seconds", "config")


@dataclass(frozen=True)
class Task:
    key: str
    target: str
    lang: str
    kernel_name: str
    signature: str
    annotation: str
    spec: Problem = field(repr=False)
    prompt: str = field(repr=False)
    form: str = KERNEL


@dataclass(frozen=True)
class StepResult:
    verdict: Verdict
    kind: Kind
    counterexample: dict[str, Any] | None
    holds_when: str | None
    latency_us: float | None
    reward: float
    lemma_hits: int
    lemmas_new: int
    lemma_saved_s: float
    message: str
    raw: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, score: Score, level: str) -> StepResult:
        report, latency, spec = score.report, score.latency, score.candidate.problem
        fields: dict[str, Any] = {name: getattr(report, name) for name in _REPORTED} | {
            "message": printable(report.message),
            "latency_us": latency and latency.microseconds,
            "reward": score.reward,
        }
        raw = {
            "format": _RAW_FORMAT,
            "key": spec.key,
            "level": level,
            **fields,
            **{name: getattr(report, name) for name in _REPORTED_IN_RAW},
            # The text of a program's launch is right for that launch only, so it must not carry the annotation.
            "source": report.text if report.launch else report.text and annotated(report.text, spec.annotation),
            "timer": latency and latency.timer,
            "card": latency and latency.card,
            "configs": [
                {
                    "config": each.config,
                    "kind": each.kind,
                    "certificate": each.certificate,
                    "latency_us": timed and timed.microseconds,
                }
                for each, timed in score.configs
                if not each.launch
            ],
        }
        if launches := [(each.launch, each) for each, _ in score.configs if each.launch]:
            raw["launches"] = [
                {"launch": launch["call"], "when": launch["when"], "kind": each.kind, "certificate": each.certificate}
                for launch, each in launches
            ]
        # Strict JSON has no NaN or Infinity, so they become strings.
        return cls(**fields, raw=json.loads(json.dumps(raw), parse_constant=str))


class Env:
    """Made by `make`."""

    def __init__(self, task: Task, gate: Gate) -> None:
        self._task = task
        self._gate = gate

    def reset(self) -> Task:
        return self._task

    def step(self, source: str | list[dict[str, Any]]) -> StepResult:
        """Judge bare source or a whole completion. None of its Python is run."""
        is_program = self._task.form == PROGRAM
        answer = read_answer(Completion(source), is_program)
        rollout = Rollout(answer.source, self._task.spec, is_program=is_program)
        score = self._gate.score([rollout])[0].excused(answer.excuse)
        record(self._gate.folder, [rollout], [score], evaluation=is_evaluating(find_trainer()))
        return StepResult.of(score, self._gate.level)


def make(
    key: str | Problem,
    target: str = TARGET.name,
    lang: str = "triton",
    level: str = "quick",
    unsafe_reward: float = 0.0,
    perf: Perf = None,
    form: str | None = None,
) -> Env:
    """The environment of a task: a key, a spec string or a spec.

    `level`, `unsafe_reward` and `perf` are as for `KernelReward`. With form="program" an answer has host code and
    launches its own kernel. A pulled task's default is "kernel", and an added task takes only programs.

    Example, after `tfe-trl pull openai-community/gpt2`:

        env = make("openai-community/gpt2:layers[*].mlp.act")
        print(env.reset().prompt)
        env.step("No idea.").kind  # "INVALID"
    """
    if target not in TARGETS:
        raise TfeError(f'There is no target {target!r}; use target="{TARGET.name}".')
    if lang != "triton":
        raise TfeError(f'There is no language {lang!r}; use lang="triton".')
    gate = Gate(level, unsafe_reward, perf)
    spec = resolve(key)
    form = form_of(spec, form)
    gate.check_timeable(spec, form == PROGRAM)
    name, signature = entry_of(spec) if form == PROGRAM else (KERNEL_NAME, spec.signature)
    text = prompt(spec, target, lang, form)
    return Env(Task(spec.key, target, lang, name, signature, spec.annotation, spec, text, form), gate)
