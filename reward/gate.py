"""From sources to rewards: verify first, and time and pay only what passed."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfe_trl.certify.toolchain import find_toolchain
from tfe_trl.errors import TfeError
from tfe_trl.project import cache_folder
from tfe_trl.reward.latency import NoLatency, Perf, Stopwatch, TooLate
from tfe_trl.runs.scores import Latency, Rollout, Score, scored
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate, WholeProgram
from tfe_trl.spec.tuning import spelled
from tfe_trl.workers import Report, sample, verify_all
from tfe_trl.workers.batch import heed_alarms, verify_configs
from tfe_trl.workers.report import summary

logger = logging.getLogger(__name__)

LARGEST_REWARD = 1e18  # TRL squares rewards in fp32
MOST_FRUITLESS_CALLS = 3
VERIFYING_SHARE = 0.75  # of a deadline. Without the rest, one slow kernel would leave all new ones untimed


class _Entry(NamedTuple):
    """A distinct rollout after verification, with a report for each config."""

    rollout: Rollout
    reports: list[Report]
    baseline: list[Report] | None

    @property
    def with_baseline(self) -> list[Report]:
        return [*(self.baseline or ()), *self.reports]


_LatencyOf = Callable[[Report], Latency | NoLatency]


class Gate:
    def __init__(self, level: str, unsafe_reward: float, perf: Perf, deadline_s: float | None = None) -> None:
        if level == "proof":
            find_toolchain()
        elif level != "quick":
            raise TfeError(f'There is no level {level!r}; use level="quick" or level="proof".')
        if not isinstance(unsafe_reward, int | float) or not -LARGEST_REWARD <= unsafe_reward <= 0:
            raise TfeError(f"unsafe_reward must be a finite number, zero or less, not {unsafe_reward!r}.")
        if deadline_s is not None and (type(deadline_s) not in (int, float) or not 0 < deadline_s < math.inf):
            raise TfeError(f"deadline_s must be None or a positive number of seconds, not {deadline_s!r}.")
        self.level = level
        self._fruitless_calls = 0
        self.deadline_s = deadline_s
        self.unsafe_reward = float(unsafe_reward)
        self.folder = cache_folder().absolute()
        self.stopwatch = None if perf is None else Stopwatch(perf, self.folder)

    def check_timeable(self, spec: Problem, is_program: bool) -> None:
        """Raises if answers are to be timed, and those of this task and form cannot be."""
        if self.stopwatch and spec.module:
            raise TfeError(
                f"{spec.key} is an added task, which has no baseline and cannot be timed yet; leave perf out."
            )
        if self.stopwatch and is_program:
            raise TfeError(f'A program for {spec.key} cannot be timed yet; leave perf out, or use the form "kernel".')

    def score(self, rollouts: Sequence[Rollout]) -> list[Score]:
        """A finite reward for each rollout, in order. Equal rollouts are verified and timed once."""
        start, allowed = time.monotonic(), self.deadline_s or math.inf
        for rollout in rollouts:
            self.check_timeable(rollout.spec, rollout.is_program)
        if self.stopwatch:
            self.stopwatch.start()
        keys = [(rollout.source, rollout.baseline, id(rollout.spec), rollout.is_program) for rollout in rollouts]
        deadline = self.deadline_s and start + self.deadline_s * (VERIFYING_SHARE if self.stopwatch else 1)
        distinct = dict(zip(keys, rollouts, strict=True))
        entries = self._verified(list(distinct.values()), deadline)
        is_late = deadline is not None and time.monotonic() >= deadline
        self._note_lateness([summary(entry.reports) for entry in entries] if is_late else [])
        for entry in entries:
            _check_baseline(entry, is_late)
        latency_of = self._measured(entries, start + allowed)
        scores = {key: self._score(entry, latency_of) for key, entry in zip(distinct, entries, strict=True)}
        return [scores[key] for key in keys]

    def _note_lateness(self, reports: list[Report]) -> None:
        """A verifier that hangs meets the deadline before it meets any limit of its own."""
        late = sum(report.kind == "TIMEOUT" for report in reports)
        if late:
            logger.warning("%d of %d kernels had no verdict by the deadline, and earn 0.", late, len(reports))
        self._fruitless_calls = self._fruitless_calls + 1 if late == len(reports) > 0 else 0
        if self._fruitless_calls == MOST_FRUITLESS_CALLS:
            self._fruitless_calls = 0
            verify_all([sample.KNOWN_RIGHT], folder=self.folder)  # raises if it cannot

    def _verified(self, rollouts: Sequence[Rollout], deadline: float | None) -> list[_Entry]:
        """Baselines come first, since a whole group needs each. They are only yardsticks, so Lean is not asked."""
        verify = partial(verify_configs, folder=self.folder, deadline=deadline)
        baselines = {(r.baseline, id(r.spec)): r.spec for r in rollouts if r.baseline is not None}
        first: list[Candidate | WholeProgram] = [Candidate.plain(spec, text) for (text, _), spec in baselines.items()]
        kernels = [rollout.to_verify for rollout in rollouts]
        batches = {"quick": first + kernels} if self.level == "quick" else {"quick": first, self.level: kernels}
        reports = (each for level, batch in batches.items() for each in verify(batch, level=level))
        of_baseline: dict[tuple[str | None, int], list[Report]] = {key: next(reports) for key in baselines}
        return [_Entry(r, next(reports), of_baseline.get((r.baseline, id(r.spec)))) for r in rollouts]

    def _measured(self, entries: list[_Entry], deadline: float) -> _LatencyOf | None:
        if (stopwatch := self.stopwatch) is None:
            return None
        kernels = [
            (report, Candidate.plain(entry.rollout.spec, str(report.text), report.config))
            for entry in entries
            if all(report.verdict == "PASS" for report in entry.with_baseline)
            for report in entry.with_baseline
        ]
        latencies = stopwatch.measure_all(kernels, deadline)
        return lambda report: latencies[stopwatch.key_of(report)]

    def _score(self, entry: _Entry, latency_of: _LatencyOf | None) -> Score:
        rollout, reports, baseline = entry
        spec = rollout.spec
        report = summary(reports)
        if report.verdict != "PASS":
            return scored(reports, rollout, self.unsafe_reward if report.kind == "UNSAFE" else 0.0)
        if latency_of is None:
            return scored(reports, rollout, 1.0)
        try:
            baseline_us = 1.0 if baseline is None else _baseline_us(spec, baseline, latency_of)
            latencies = _latencies(reports, latency_of)
            least = min(latency.microseconds for latency in latencies)
            reward = baseline_us / least
            if not math.isfinite(reward) or reward > LARGEST_REWARD:
                raise NoLatency(f"a latency of {least} µs is not credible")
        except NoLatency as reason:
            logger.warning("A verified kernel for %s earns 0: %s", spec.key, reason)
            score = scored([heed_alarms(report, self.folder) for report in reports], rollout, 0.0)
            return replace(score, report=replace(score.report, message=f"{score.report.message}\nIt earns 0: {reason}"))
        return scored(reports, rollout, reward, latencies)


def _check_baseline(entry: _Entry, is_late: bool) -> None:
    """Without its yardstick, a row would earn 0 whatever the policy wrote."""
    worst = entry.baseline and summary(entry.baseline)
    if worst and worst.verdict != "PASS" and not (is_late and worst.kind == "TIMEOUT"):
        raise TfeError(
            f"The baseline of {entry.rollout.spec.key} is {worst.verdict} {worst.kind}; write the dataset again with "
            f"`tfe-trl dataset`. The verifier said: {worst.message}"
        )


def _latencies(reports: list[Report], latency_of: _LatencyOf) -> list[Latency]:
    """Of every config. One that cannot be timed may be wrong, so it is never just passed over."""
    latencies = []
    for report in reports:
        if isinstance(latency := latency_of(report), NoLatency):
            raise type(latency)(f"with {spelled(report.config)}, {latency}" if report.config else str(latency))
        latencies.append(latency)
    return latencies


def _baseline_us(spec: Problem, baseline: list[Report], latency_of: _LatencyOf) -> float:
    if summary(baseline).verdict != "PASS":
        raise TooLate("the batch's deadline came before the baseline's verdict")
    try:
        return min(latency.microseconds for latency in _latencies(baseline, latency_of))
    except TooLate as reason:
        raise TooLate(f"the baseline has no latency, since {reason}") from None
    except NoLatency as reason:
        raise TfeError(f"No kernel for {spec.key} can be paid: its baseline has no latency, since {reason}") from None
