"""One latency for each verified kernel, from the GPU or from the user's function."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from tfe_trl.errors import TfeError
from tfe_trl.reward import timing
from tfe_trl.reward.timing import Disturbed, OutOfMemory, SoundnessAlarm, Timing, TimingJob
from tfe_trl.runs.scores import Latency
from tfe_trl.spec.encoding import dumps
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.store import alarms
from tfe_trl.store.results import ResultsCache
from tfe_trl.store.table import fingerprint
from tfe_trl.workers import Report, sample, verify_all

Perf = str | Callable[[str], float] | None
_Result = TypeVar("_Result")

ATTEMPTS = 2
MOST_MISSES = 4  # timings in a row, each of which could be put down to its kernel or to the deadline
QUIET_PATIENCE_S = 300.0  # an asynchronous trainer goes on until it runs out of scored rollouts
REMEMBERED = 100_000
_KEEP_A_CARD = 'keep a card for timing and name it with perf="gpu:N"'

logger = logging.getLogger(__name__)


class NoLatency(Exception):
    """Why a verified kernel cannot be paid."""


class TooLate(NoLatency):
    """The one reason that says nothing against the kernel or the timer."""


@dataclass(frozen=True, eq=False)
class Subject:
    """What gets one latency: something that has passed, at one of its task's timing shapes."""

    identity: str
    text: str
    job: TimingJob
    place: int = 0  # of that shape

    @staticmethod
    def of(report: Report, candidate: Candidate, text: str, place: int = 0) -> Subject:
        assert report.verdict == "PASS" and report.identity and report.digest
        job = TimingJob(replace(candidate, problem=candidate.problem.timed_at(place)), report.digest)
        return Subject(report.identity, text, job, place)

    @staticmethod
    def of_pytorch(spec: Problem, place: int) -> Subject:
        identity = fingerprint(dumps(spec), version("torch"))
        return Subject(identity, "", TimingJob(Candidate.plain(spec.timed_at(place)), None), place)

    @property
    def name(self) -> str:
        """In the cache of latencies."""
        return fingerprint(self.identity, str(self.place)) if self.place else self.identity


class Stopwatch:
    """Repeats of a kernel get the first measurement: GRPO would take the noise between two for a signal."""

    def __init__(self, perf: Perf, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Latency] = {}
        self._function = perf if callable(perf) else None
        self._misses = 0
        self._gpu: timing.GpuTimer | None = None
        self._instrument: tuple[str, str] | None = None  # the timer and the card of the latest timing
        if isinstance(perf, str) and perf.partition(":")[0] == "gpu":
            self._gpu = timing.GpuTimer(*perf.split(":", 1)[1:])
        elif self._function is None:
            raise TfeError(
                f'perf must be None, "gpu", "gpu:N" or a function from source to microseconds, not {perf!r}.'
            )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_known": {}, "_instrument": None}  # a copy may find itself on another card

    def start(self) -> None:
        if self._gpu:
            self._gpu.start()

    @property
    def is_on_gpu(self) -> bool:
        return self._gpu is not None

    def measure_all(
        self, subjects: Sequence[Subject], deadline: float = math.inf
    ) -> dict[Subject, Latency | NoLatency]:
        """Each one's latency, or the reason why it has none. No timing starts after the deadline."""
        distinct = {self._key_of(subject): subject for subject in subjects}
        for _ in range(ATTEMPTS + 1):
            found = self._measured(distinct, deadline)
            instruments = {f"{each.timer} on {each.card}" for each in found.values() if isinstance(each, Latency)}
            if len(instruments) <= 1:
                return {subject: found[self._key_of(subject)] for subject in subjects}
        raise TfeError(f"The GPU keeps changing between {' and '.join(sorted(instruments))}; {_KEEP_A_CARD}.")

    def _measured(self, subjects: dict[str, Subject], deadline: float) -> dict[str, Latency | NoLatency]:
        found = {key: known for key, subject in subjects.items() if (known := self._recalled(subject))}
        waiting = [subject for key, subject in subjects.items() if key not in found]
        for place, subject in enumerate(waiting):
            key = self._key_of(subject)
            try:  # another rank may have timed it meanwhile
                found[key] = self._recalled(subject) or self._remembered(key, self._new(waiting[place:], deadline))
            except NoLatency as reason:
                found[key] = reason
        return found

    def _key_of(self, subject: Subject) -> str:
        # The user's function sees the source and no shape, and may tell apart two with the same TTIR.
        return subject.name if self._gpu else fingerprint(subject.identity, subject.text)

    def _recalled(self, subject: Subject) -> Latency | NoLatency | None:
        if alarms.is_raised(self._folder, subject.identity):
            return NoLatency("it raised a soundness alarm")
        if known := self._known.get(self._key_of(subject)):
            return known
        if self._instrument and (shared := ResultsCache(self._folder).latency(subject.name, *self._instrument)):
            return self._remembered(self._key_of(subject), Latency(shared, *self._instrument))
        return None

    def _remembered(self, key: str, latency: Latency) -> Latency:
        if key not in self._known and len(self._known) >= REMEMBERED:
            self._known.pop(next(iter(self._known)), None)
        return self._known.setdefault(key, latency)

    def _new(self, waiting: list[Subject], deadline: float) -> Latency:
        """Of the first."""
        subject, key = waiting[0], waiting[0].job.candidate.problem.key
        if (function := self._function) is not None:
            return self._by_function(function, subject.text, deadline)
        try:
            measured = self._on_gpu(waiting, deadline)
        except SoundnessAlarm as alarm:
            alarms.raise_alarm(self._folder, subject.identity, subject.text, f"{key}: {alarm}")
            raise NoLatency(str(alarm)) from None
        except NoLatency as failure:
            if isinstance(failure.__cause__, OutOfMemory) and not isinstance(failure, TooLate):
                raise TfeError(f"No kernel for {key} can be timed; {_KEEP_A_CARD}. {failure.__cause__}") from None
            self._misses += failure.__cause__ is not None
            if self._misses >= MOST_MISSES:
                self._require_working(math.inf)
            elif not isinstance(failure, TooLate):
                self._require_working(deadline)
            raise
        self._misses = 0
        if (instrument := (measured.timer, measured.card)) != self._instrument:
            self._instrument, self._known = instrument, {}
        kept = ResultsCache(self._folder).keep_latency(subject.name, *instrument, _positive(measured.latency_us))
        return Latency(kept, *instrument)

    def _by_function(self, function: Callable[[str], float], text: str, deadline: float) -> Latency:
        """It could not launch a kernel of ours, so the verified kernels that it has been given are the known right."""
        try:
            return Latency(_positive(_retried(lambda: function(text), deadline)), "callable")
        except TooLate:
            raise
        except NoLatency as failure:
            self._misses += 1
            if self._misses >= MOST_MISSES and not self._known:
                raise TfeError(f"perf has timed none of {self._misses} verified kernels; mend it: {failure}.") from None
            raise

    def _on_gpu(self, waiting: list[Subject], deadline: float) -> Timing:
        job, *upcoming = (subject.job for subject in waiting)
        return _retried(lambda: self._on_quiet_gpu(job, upcoming, deadline), deadline)

    def _on_quiet_gpu(self, job: TimingJob, upcoming: list[TimingJob], deadline: float) -> Timing:
        assert self._gpu
        end = min(deadline, time.monotonic() + QUIET_PATIENCE_S / ATTEMPTS)
        while True:
            try:
                return self._gpu.time(*job, upcoming, deadline)
            except Disturbed as disturbance:
                if time.monotonic() >= end:
                    raise
                logger.warning("Timing waits. %s To avoid that, %s.", disturbance, _KEEP_A_CARD)

    def _require_working(self, deadline: float) -> None:
        """A failure counts against a kernel only if a right one can be timed."""
        (report,) = verify_all([sample.KNOWN_RIGHT], folder=self._folder)
        try:
            self._on_gpu([Subject.of(report, sample.KNOWN_RIGHT.rewritten(str(report.text)), "")], deadline)
            self._misses = 0
        except TooLate:
            pass
        except (NoLatency, SoundnessAlarm) as failure:
            raise TfeError(
                f"A kernel that is known to be right cannot be timed, so none can be paid; run `tfe-trl doctor`, "
                f"or {_KEEP_A_CARD}. The timer said: {failure.__cause__ or failure}"
            ) from None


def _retried(measure: Callable[[], _Result], deadline: float) -> _Result:
    failure, attempts = None, 0
    while time.monotonic() < deadline:
        if attempts == ATTEMPTS:
            raise NoLatency(f"timing failed twice{_described(failure)}") from failure
        try:
            return measure()
        except SoundnessAlarm:
            raise
        except Exception as error:
            failure, attempts = error, attempts + 1
    raise TooLate(f"the batch's deadline came before it was timed{_described(failure)}") from failure


def _described(error: Exception | None) -> str:
    return "" if error is None else f" ({type(error).__name__}: {error})"


def _positive(value: Any) -> float:
    """NumPy and torch scalars will do; text and truth values will not."""
    try:
        number = math.nan if isinstance(value, str | bytes | bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise NoLatency(f"perf returned {value!r}, which is not a positive finite number")
    return number
