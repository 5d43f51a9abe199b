"""From sources to rewards: verify first, and time and pay only what passed."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfe_trl.errors import TfeError
from tfe_trl.pool import Report, verify_all
from tfe_trl.pool.batch import heed_alarms
from tfe_trl.proof.toolchain import find_toolchain
from tfe_trl.reward.latency import Latency, NoLatency, Perf, Stopwatch
from tfe_trl.spec.model import Spec
from tfe_trl.spec.project import cache_folder

logger = logging.getLogger(__name__)

LARGEST_REWARD = 1e18  # TRL squares rewards in fp32


@dataclass(frozen=True)
class Rollout:
    source: str
    spec: Spec
    baseline: str | None = None  # given to score by speed-up


@dataclass(frozen=True)
class Score:
    report: Report
    spec: Spec  # with the launch that `report` is about
    reward: float
    latency: Latency | None = None


class Gate:
    def __init__(self, level: str, unsafe_reward: float, perf: Perf) -> None:
        if level == "proof":
            find_toolchain()
        elif level != "quick":
            raise TfeError(f'There is no level {level!r}; use level="quick" or level="proof".')
        if not isinstance(unsafe_reward, int | float) or not -LARGEST_REWARD <= unsafe_reward <= 0:
            raise TfeError(f"unsafe_reward must be a finite number, zero or less, not {unsafe_reward!r}.")
        self.level = level
        self.unsafe_reward = float(unsafe_reward)
        self.folder = cache_folder().absolute()
        self.stopwatch = None if perf is None else Stopwatch(perf, self.folder)

    def score(self, rollouts: Sequence[Rollout]) -> list[Score]:
        """A finite reward for each rollout, in order. Equal rollouts are verified and timed once."""
        jobs = {
            (source, id(r.spec)): (source, r.spec)
            for r in rollouts
            for source in (r.source, r.baseline)
            if source is not None
        }
        reports = dict(zip(jobs, verify_all(list(jobs.values()), level=self.level, folder=self.folder), strict=True))
        keys = [(rollout.source, rollout.baseline, id(rollout.spec)) for rollout in rollouts]
        scores: dict[tuple[str, str | None, int], Score] = {}
        for key, rollout in zip(keys, rollouts, strict=True):
            if key not in scores:
                baseline = None if rollout.baseline is None else reports[rollout.baseline, id(rollout.spec)]
                scores[key] = self._score(reports[rollout.source, id(rollout.spec)], rollout.spec, baseline)
        return [scores[key] for key in keys]

    def _score(self, report: Report, spec: Spec, baseline: Report | None) -> Score:
        if baseline is not None and baseline.verdict == "FAILED":
            raise TfeError(
                f"The baseline of {spec.key} is FAILED {baseline.kind}; write the dataset again with "
                f"`tfe-trl dataset`. The verifier said: {baseline.message}"
            )
        if report.verdict != "PASS":
            return Score(report, spec, self.unsafe_reward if report.kind == "UNSAFE" else 0.0)
        if self.stopwatch is None:
            return Score(report, spec, 1.0)
        try:
            latency = self.stopwatch.measure(report, spec)
            reward = (1.0 if baseline is None else self._baseline_us(baseline, spec)) / latency.microseconds
            if not math.isfinite(reward) or reward > LARGEST_REWARD:
                raise NoLatency(f"a latency of {latency.microseconds} µs is not credible")
        except NoLatency as reason:
            logger.warning("A verified kernel for %s earns 0: %s", spec.key, reason)
            report = heed_alarms(report, self.folder)
            return Score(replace(report, message=f"{report.message}\nIt earns 0: {reason}"), spec, 0.0)
        return Score(report, spec, reward, latency)

    def _baseline_us(self, baseline: Report, spec: Spec) -> float:
        assert self.stopwatch is not None
        if baseline.verdict != "PASS":
            raise NoLatency(f"the baseline is {baseline.verdict} {baseline.kind}, so it was not run")
        try:
            return self.stopwatch.measure(baseline, spec).microseconds
        except NoLatency as reason:
            raise NoLatency(f"the baseline has no latency, since {reason}") from None
