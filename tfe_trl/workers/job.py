"""What a worker is asked, and what it answers."""

from __future__ import annotations

import json
import math
import time
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfe_trl.certify.theorem import Theorem
from tfe_trl.spec.encoding import dumps, loads, read_candidate, solution_data
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate, WholeProgram
from tfe_trl.store.hub import Lemma
from tfe_trl.verdicts import Kind
from tfe_trl.workers.report import Report


@dataclass(frozen=True)
class Caches:
    """A worker never gets the user's own key, but only those that seal what it writes."""

    folder: Path
    capacity: int | None = None
    results_key: str | None = field(default=None, repr=False)
    index_key: str | None = field(default=None, repr=False)  # without it, the hub's index lemmas are not used


@dataclass(frozen=True)
class Job:
    """One launch of one kernel. Its problem and launch are text, so that a worker can keep them decoded."""

    source: str
    problem: str
    launch: str | None  # None for a whole program, whose launches a worker is to find
    caches: Caches
    level: str = "quick"  # a worker judges at "quick", and at "proof" writes the theorem of a kernel that has passed
    deadline: float = math.inf  # by `time.monotonic()`
    is_alone: bool = False  # it may use other cores too

    @staticmethod
    def of(
        candidate: Candidate | WholeProgram, caches: Caches, level: str = "quick", deadline: float = math.inf
    ) -> Job:
        if isinstance(candidate, WholeProgram):
            return Job(candidate.source, dumps(candidate.problem), None, caches, level, deadline)
        launch = json.dumps(solution_data(candidate.rewritten("")))
        return Job(candidate.solution.source, dumps(candidate.problem), launch, caches, level, deadline)

    def for_another(self, candidate: Candidate) -> Job:
        return Job.of(candidate, self.caches, self.level, self.deadline)

    @property
    def task(self) -> Problem:
        return loads(self.problem)

    def candidate(self) -> Candidate:
        assert self.launch is not None
        return _decoded(self.problem, self.launch).rewritten(self.source)


@lru_cache(maxsize=1024)
def _decoded(problem: str, launch: str) -> Candidate:
    return read_candidate(loads(problem), json.loads(launch))


@dataclass(frozen=True)
class Answer:
    """It travels as JSON, since the child that wrote it has read a completion."""

    report: Report
    wanted_lemmas: dict[str, float] = field(default_factory=dict)  # that the hub lacks, with isl's time for each
    theorem: Theorem | None = None

    @staticmethod
    def from_data(data: dict[str, Any]) -> Answer:
        report, theorem = Report(**data["report"]), data["theorem"]
        if theorem is not None:
            theorem = Theorem(theorem["statement"], tuple(Lemma(**x) for x in theorem["lemmas"]), theorem["body"])
        return Answer(replace(report, kind=Kind(report.kind)), data["wanted_lemmas"], theorem)


def accident(message: str, kind: Kind = Kind.ERROR) -> Answer:
    return Answer(Report(kind, message, is_accident=True))


@dataclass(frozen=True)
class Limits:
    """Of one job. Processor time is the usual limit, since it does not depend on load; the clock is a backstop."""

    cpu_seconds: int = 30
    wall_seconds: float = 120.0
    memory_bytes: int = 2 << 30

    def seconds_for(self, job: Job) -> float:
        return max(0, min(self.wall_seconds, job.deadline - time.monotonic()))
