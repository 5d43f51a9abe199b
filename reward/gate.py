"""From sources to rewards: verify first, and time and pay only what passed."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfe_trl.certify.toolchain import find_toolchain
from tfe_trl.errors import TfeError
from tfe_trl.project import cache_folder
from tfe_trl.reward.contest import Contest, Measured
from tfe_trl.reward.latency import NoLatency, Perf, Stopwatch, TooLate
from tfe_trl.runs.scores import Rollout, Score, scored
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate, WholeProgram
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
    def has_passed(self) -> bool:
        return all(report.verdict == "PASS" for report in (*(self.baseline or ()), *self.reports))

    def contests(self) -> tuple[Contest, Contest | None]:
        """Its own, and that of what it must beat."""
        spec = self.rollout.spec
        own = Contest.of(self.reports, spec, self.rollout.source)
        if spec.module and self.rollout.baseline is not None:
            return own, Contest.of_pytorch(spec)
        return own, Contest.of(self.baseline, spec) if self.baseline else None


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
        if self.stopwatch and is_program and not self.stopwatch.is_on_gpu:
            raise TfeError(
                f'A perf function cannot time a program for {spec.key}, whose host code must never run; use perf="gpu".'
            )
        if self.stopwatch and spec.module and not spec.module.graphs:
            raise TfeError(f"{spec.key} has no graph of its code, so it cannot be timed; add it again to see why.")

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
        scores = dict(zip(distinct, self._scores(entries, start + allowed), strict=True))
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
        pulled = (rollout for rollout in rollouts if not rollout.spec.module)
        baselines = {(r.baseline, id(r.spec)): r.spec for r in pulled if r.baseline is not None}
        first: list[Candidate | WholeProgram] = [Candidate.plain(spec, text) for (text, _), spec in baselines.items()]
        kernels = [rollout.to_verify for rollout in rollouts]
        batches = {"quick": first + kernels} if self.level == "quick" else {"quick": first, self.level: kernels}
        reports = (each for level, batch in batches.items() for each in verify(batch, level=level))
        of_baseline: dict[tuple[str | None, int], list[Report]] = {key: next(reports) for key in baselines}
        return [_Entry(r, next(reports), of_baseline.get((r.baseline, id(r.spec)))) for r in rollouts]

    def _scores(self, entries: list[_Entry], deadline: float) -> list[Score]:
        contests = [entry.contests() if self.stopwatch and entry.has_passed else None for entry in entries]
        subjects = [x for pair in contests if pair for side in pair[::-1] if side for x in side.subjects]
        measured = self.stopwatch.measure_all(subjects, deadline) if self.stopwatch else {}
        return [self._score(entry, pair, measured) for entry, pair in zip(entries, contests, strict=True)]

    def _score(self, entry: _Entry, contests: tuple[Contest, Contest | None] | None, measured: Measured) -> Score:
        rollout, reports, _ = entry
        spec = rollout.spec
        report = summary(reports)
        if report.verdict != "PASS":
            return scored(reports, rollout, self.unsafe_reward if report.kind == "UNSAFE" else 0.0)
        if self.stopwatch is None:
            return scored(reports, rollout, 1.0)
        try:
            if contests is None:
                raise TooLate("the batch's deadline came before the baseline's verdict")
            own, baseline = contests
            baseline_us = 1.0 if baseline is None else _baseline_us(spec, baseline, measured)
            latency, latencies = own.decided(measured)
            reward = baseline_us / latency.microseconds
            if not math.isfinite(reward) or reward > LARGEST_REWARD:
                raise NoLatency(f"a latency of {latency.microseconds} µs is not credible")
        except NoLatency as reason:
            logger.warning("A verified kernel for %s earns 0: %s", spec.key, reason)
            score = scored([heed_alarms(report, self.folder) for report in reports], rollout, 0.0)
            return replace(score, report=replace(score.report, message=f"{score.report.message}\nIt earns 0: {reason}"))
        return scored(reports, rollout, reward, latency, latencies)


def _check_baseline(entry: _Entry, is_late: bool) -> None:
    """Without its yardstick, a row would earn 0 whatever the policy wrote."""
    worst = entry.baseline and summary(entry.baseline)
    if worst and worst.verdict != "PASS" and not (is_late and worst.kind == "TIMEOUT"):
        raise TfeError(
            f"The baseline of {entry.rollout.spec.key} is {worst.verdict} {worst.kind}; write the dataset again with "
            f"`tfe-trl dataset`. The verifier said: {worst.message}"
        )


def _baseline_us(spec: Problem, baseline: Contest, measured: Measured) -> float:
    try:
        return baseline.decided(measured)[0].microseconds
    except TooLate as reason:
        raise TooLate(f"the baseline has no latency, since {reason}") from None
    except NoLatency as reason:
        raise TfeError(f"No kernel for {spec.key} can be paid: its baseline has no latency, since {reason}") from None
