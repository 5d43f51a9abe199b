"""From sources to rewards: verify first, and time and pay only what passed."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from tfe_trl.errors import TfeError
from tfe_trl.pool import Report
from tfe_trl.pool.batch import heed_alarms, verify_configs
from tfe_trl.pool.configs import summary
from tfe_trl.proof.toolchain import find_toolchain
from tfe_trl.reward.latency import Latency, NoLatency, Perf, Stopwatch
from tfe_trl.spec.model import Spec
from tfe_trl.spec.project import cache_folder
from tfe_trl.spec.tuning import configured, spelled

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
    configs: tuple[tuple[Report, Latency | None], ...] = ()  # each config of an autotuned kernel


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
        verified = verify_configs(list(jobs.values()), level=self.level, folder=self.folder)
        reports = dict(zip(jobs, verified, strict=True))
        keys = [(rollout.source, rollout.baseline, id(rollout.spec)) for rollout in rollouts]
        scores: dict[tuple[str, str | None, int], Score] = {}
        for key, rollout in zip(keys, rollouts, strict=True):
            if key not in scores:
                baseline = None if rollout.baseline is None else reports[rollout.baseline, id(rollout.spec)]
                scores[key] = self._score(reports[rollout.source, id(rollout.spec)], rollout.spec, baseline)
        return [scores[key] for key in keys]

    def _score(self, reports: list[Report], spec: Spec, baseline: list[Report] | None) -> Score:
        if baseline is not None and (worst := summary(baseline)).verdict == "FAILED":
            raise TfeError(
                f"The baseline of {spec.key} is FAILED {worst.kind}; write the dataset again with "
                f"`tfe-trl dataset`. The verifier said: {worst.message}"
            )
        report = summary(reports)
        if report.verdict != "PASS":
            return _scored(reports, spec, self.unsafe_reward if report.kind == "UNSAFE" else 0.0)
        if self.stopwatch is None:
            return _scored(reports, spec, 1.0)
        try:
            latencies = self._latencies(reports, spec)
            least = min(latency.microseconds for latency in latencies)
            reward = (1.0 if baseline is None else self._baseline_us(baseline, spec)) / least
            if not math.isfinite(reward) or reward > LARGEST_REWARD:
                raise NoLatency(f"a latency of {least} µs is not credible")
        except NoLatency as reason:
            logger.warning("A verified kernel for %s earns 0: %s", spec.key, reason)
            score = _scored([heed_alarms(report, self.folder) for report in reports], spec, 0.0)
            return replace(score, report=replace(score.report, message=f"{score.report.message}\nIt earns 0: {reason}"))
        return _scored(reports, spec, reward, latencies)

    def _latencies(self, reports: list[Report], spec: Spec) -> list[Latency]:
        """Of every config. One that cannot be timed may be wrong, so it is never just passed over."""
        assert self.stopwatch is not None
        latencies = []
        for report in reports:
            try:
                latencies.append(self.stopwatch.measure(report, configured(spec, report.config)))
            except NoLatency as reason:
                raise NoLatency(f"with {spelled(report.config)}, {reason}") if report.config else reason from None
        return latencies

    def _baseline_us(self, baseline: list[Report], spec: Spec) -> float:
        if (worst := summary(baseline)).verdict != "PASS":
            raise NoLatency(f"the baseline is {worst.verdict} {worst.kind}, so it was not run")
        try:
            return min(latency.microseconds for latency in self._latencies(baseline, spec))
        except NoLatency as reason:
            raise NoLatency(f"the baseline has no latency, since {reason}") from None


def _scored(reports: list[Report], spec: Spec, reward: float, latencies: Sequence[Latency] = ()) -> Score:
    """Told by the fastest config, if they were timed."""
    configs = tuple(zip_longest(reports, latencies))
    fastest, latency = min(configs, key=lambda config: config[1].microseconds) if latencies else (None, None)
    report = summary(reports, fastest)
    return Score(report, configured(spec, report.config), reward, latency, configs if report.config else ())
