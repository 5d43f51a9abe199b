"""One latency for a whole answer: the fastest config of each box, by the geometric mean over the timing shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import NamedTuple

from tfe_trl.reward.latency import NoLatency, Subject
from tfe_trl.runs.scores import Latency
from tfe_trl.spec.encoding import read_candidate
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.spec.tuning import spelled
from tfe_trl.workers import Report

Measured = Mapping[Subject, Latency | NoLatency]


class _Config(NamedTuple):
    name: str  # empty if there is no other
    subjects: tuple[Subject, ...]  # one for each timing shape in its box


@dataclass(frozen=True)
class Contest:
    configs: tuple[_Config, ...]

    @staticmethod
    def of(reports: Sequence[Report], spec: Problem, program: str = "") -> Contest:
        """Of an answer that has passed. A program's source is kept only to be saved with a soundness alarm."""

        def config(report: Report) -> _Config:
            if report.launch:
                name, text = " and ".join(report.launch["configs"]), program
                candidate = read_candidate(spec, report.launch["solution"])
            else:
                name, text = spelled(report.config or {}), str(report.text)
                candidate = Candidate.plain(spec, text, report.config)
            places = (place for place, shape in enumerate(spec.timing_shapes) if candidate.serves(shape))
            return _Config(name, tuple(Subject.of(report, candidate, text, place) for place in places))

        return Contest(tuple(map(config, reports)))

    @staticmethod
    def of_pytorch(spec: Problem) -> Contest:
        places = range(len(spec.timing_shapes))
        return Contest((_Config("", tuple(Subject.of_pytorch(spec, place) for place in places)),))

    @property
    def subjects(self) -> list[Subject]:
        return [subject for config in self.configs for subject in config.subjects]

    def decided(self, measured: Measured) -> tuple[Latency, list[Latency | None]]:
        """The whole's, and each config's in its box. One that cannot be timed may be wrong, so that raises."""
        own: list[Latency | None] = []
        best: dict[int, Latency] = {}  # by timing shape
        for name, subjects in self.configs:
            latencies = [_latency(measured[subject], name) for subject in subjects]
            own.append(mean := _mean(latencies) if latencies else None)
            for place in (subject.place for subject in subjects):
                if mean and (place not in best or mean.microseconds < best[place].microseconds):
                    best[place] = mean
        return _mean(list(best.values())), own


def _latency(found: Latency | NoLatency, config: str) -> Latency:
    if isinstance(found, NoLatency):
        raise type(found)(f"with {config}, {found}" if config else str(found))
    return found


def _mean(latencies: Sequence[Latency]) -> Latency:
    if len(set(latencies)) == 1:  # to the last bit
        return latencies[0]
    return replace(latencies[0], microseconds=geometric_mean(each.microseconds for each in latencies))
