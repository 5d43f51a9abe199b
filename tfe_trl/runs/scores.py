"""A rollout and what it earned: what the reward makes, and the journal keeps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from operator import itemgetter

from tfe_trl.spec.encoding import read_candidate
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate, WholeProgram
from tfe_trl.verdicts import Kind
from tfe_trl.workers import Report
from tfe_trl.workers.report import summary

_COSTS = ("lemma_hits", "lemmas_new", "lemma_saved_s", "seconds")


@dataclass(frozen=True)
class Rollout:
    source: str
    spec: Problem
    baseline: str | None = None  # given to score by speed-up. An added task's is its own code, whatever this holds
    is_program: bool = False

    @property
    def to_verify(self) -> Candidate | WholeProgram:
        return WholeProgram(self.spec, self.source) if self.is_program else Candidate.plain(self.spec, self.source)


@dataclass(frozen=True)
class Latency:
    microseconds: float
    timer: str
    card: str | None = None


@dataclass(frozen=True)
class Score:
    report: Report
    candidate: Candidate  # with the config, or the launch of a program, that `report` is about
    reward: float
    latency: Latency | None = None
    configs: tuple[
        tuple[Report, Latency | None], ...
    ] = ()  # each config of an autotuned kernel, or launch of a program

    def excused(self, excuse: tuple[Kind, str] | None) -> Score:
        """With the real reason for a fault that a completion's missing end would cause."""
        if excuse is None or self.report.kind not in (Kind.INVALID, Kind.MISMATCH):
            return self
        return replace(self, report=Report(*excuse, cache_hit=self.report.cache_hit), configs=())


def scored(
    reports: list[Report],
    rollout: Rollout,
    reward: float,
    latency: Latency | None = None,
    latencies: Sequence[Latency | None] = (),
) -> Score:
    """Told by the fastest config, if they were timed."""
    configs = tuple(zip_longest(reports, latencies))
    fastest = next(iter(winners(configs)), None)
    report = summary(reports, fastest)
    if report.launch:
        return Score(report, read_candidate(rollout.spec, report.launch["solution"]), reward, latency, configs)
    candidate = Candidate.plain(rollout.spec, rollout.source, report.config)
    return Score(report, candidate, reward, latency, configs if report.config else ())


def winners(configs: Iterable[tuple[Report, Latency | None]]) -> list[Report]:
    """The fastest config of each box that was timed."""
    timed = sorted(((latency.microseconds, report) for report, latency in configs if latency), key=itemgetter(0))
    return list({report.box: report for _, report in reversed(timed)}.values())


def costs(scores: Iterable[Score]) -> dict[str, float]:
    """The lemmas and the time of one call, in which equal rollouts share one check."""
    reports = {id(score): score.report for score in scores}.values()
    return {name: float(sum(getattr(report, name) for report in reports)) for name in _COSTS}
