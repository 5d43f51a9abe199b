"""The rows of a run's tables. Anyone may have written the file, so each value is checked, and none is believed."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from tfe_trl.spec.encoding import identity_text
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.store.table import fingerprint
from tfe_trl.verdicts import Kind

OF_PROGRAM = "program:"  # starts the identity of a whole program, whose text is as it was written
LARGEST_LOGARITHM, _LATEST_TIME = 300, 1e11


class Extent(NamedTuple):
    started: float
    first_step: int
    last_step: int
    width: int  # of a span, in steps

    def is_possible(self) -> bool:
        return self.width > 0 and 0 <= self.started < _LATEST_TIME


class Total(NamedTuple):
    span: int
    name: str
    value: float

    def is_possible(self) -> bool:
        return self.name not in list(Kind) or self.value > 0


class RecordedTask(NamedTuple):
    task: str
    key: str
    rollouts: int
    passed: int
    spec: str

    def is_possible(self) -> bool:
        return self.rollouts > 0

    def joined(self, other: RecordedTask) -> RecordedTask:
        return self._replace(rollouts=self.rollouts + other.rollouts, passed=self.passed + other.passed)


def task_name(spec: Problem) -> str:
    return fingerprint(identity_text(Candidate.plain(spec)))[:16]


class Speed(NamedTuple):
    task: str
    timer: str
    card: str
    timed: int
    log_us: float  # summed over the timed rollouts
    best_us: float
    baseline_us: float | None

    @property
    def instrument(self) -> str:
        return f"{self.timer} on {self.card}" if self.card else self.timer

    @property
    def typical_us(self) -> float:
        return math.exp(self.log_us / self.timed)

    def speedup(self, latency_us: float) -> float | None:
        return self.baseline_us and self.baseline_us / latency_us

    def is_possible(self) -> bool:
        are_positive = all(value is None or value > 0 for value in (self.timed, self.best_us, self.baseline_us))
        return are_positive and abs(self.log_us / self.timed) <= LARGEST_LOGARITHM

    def joined(self, other: Speed) -> Speed:
        return self._replace(
            timed=self.timed + other.timed,
            log_us=self.log_us + other.log_us,
            best_us=min(self.best_us, other.best_us),
            baseline_us=self.baseline_us or other.baseline_us,
        )


class Kernel(NamedTuple):
    task: str
    timer: str  # empty, like the card, if it was not timed
    card: str
    identity: str
    latency_us: float | None
    step: int
    text: str  # cleaned, so with the config that was fastest and no other

    def is_possible(self) -> bool:
        return self.latency_us is None or self.latency_us > 0

    @property
    def is_program(self) -> bool:
        return self.identity.startswith(OF_PROGRAM)

    @property
    def choices(self) -> dict[str, str]:
        """By its identity, the `choice` of a program's fastest config in each box that was timed."""
        return dict(word.partition(":")[::2] for word in self.identity.removeprefix(OF_PROGRAM).split())

    def rank(self) -> tuple[float, int]:
        return self.latency_us or 0, -self.step

    def joined(self, other: Kernel) -> Kernel:
        return min(self, other, key=Kernel.rank)


class Reason(NamedTuple):
    kind: str
    pattern: str
    rollouts: int
    key: str  # this and the rest are of the first example
    step: int
    message: str
    line: int | None
    first_line: int
    excerpt: str

    def is_possible(self) -> bool:
        return self.kind in list(Kind)

    def joined(self, other: Reason) -> Reason:
        return min(self, other, key=lambda reason: reason.step)._replace(rollouts=self.rollouts + other.rollouts)


class Source(NamedTuple):
    table: str
    columns: str = "*"
    order: str = "rowid"  # the whole number by which SQLite finds a row


SOURCES: dict[type, Source] = {
    Extent: Source("run", "started, first_step, last_step, width"),
    Total: Source("totals", order="span"),
    RecordedTask: Source("tasks"),
    Speed: Source("speeds"),
    Kernel: Source("kernels"),
    Reason: Source("reasons", "kind, pattern, count, key, step, message, line, first_line, excerpt"),
}
_types = cache(get_type_hints)


def checked(kind: type, values: tuple[Any, ...]) -> Any:
    """None if the readers would divide by zero, or pass a value to a function whose range it is outside."""
    types = _types(kind).values()
    if len(values) != len(types) or not all(map(isinstance, values, types)):
        return None
    if not all(math.isfinite(value) for value in values if isinstance(value, float)):
        return None
    row = kind(*values)
    return row if row.is_possible() else None
