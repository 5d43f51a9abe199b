"""One latency for each verified kernel, from the GPU or from the user's function."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfe_trl.errors import TfeError
from tfe_trl.pool import Report
from tfe_trl.spec.model import Spec
from tfe_trl.store import alarms
from tfe_trl.store.results import ResultsCache
from tfe_trl.store.table import fingerprint

if TYPE_CHECKING:
    from tfe_trl.reward.timing import GpuTimer

Perf = str | Callable[[str], float] | None

ATTEMPTS = 2
REMEMBERED = 100_000


class NoLatency(Exception):
    """Why a verified kernel cannot be paid."""


@dataclass(frozen=True)
class Latency:
    microseconds: float
    timer: str
    card: str | None = None


class Stopwatch:
    """Repeats of a kernel get the first measurement: GRPO would take the noise between two for a signal."""

    def __init__(self, perf: Perf, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Latency] = {}
        self._function = perf if callable(perf) else None
        self._gpu: GpuTimer | None = None
        self._instrument: tuple[str, str] | None = None  # the timer and the card, known after the first timing
        if isinstance(perf, str) and perf == "gpu":
            from tfe_trl.reward import timing

            self._gpu = timing.GpuTimer()
        elif self._function is None:
            raise TfeError(f'perf must be None, "gpu" or a function from source to microseconds, not {perf!r}.')

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_known": {}, "_instrument": None}  # a copy may find itself on another card

    def start(self) -> None:
        if self._gpu:
            self._gpu.start()

    def measure_all(
        self, kernels: Iterable[tuple[Report, Spec]], deadline: float = math.inf
    ) -> dict[str, Latency | str]:
        """By `key_of`, each kernel's latency or the reason why it has none. No timing starts after the deadline."""
        distinct = {self.key_of(report): (report, spec) for report, spec in kernels}
        found = {key: self._recalled(report) for key, (report, _) in distinct.items()}
        waiting = deque(distinct[key] for key, known in found.items() if known is None)
        while waiting:
            report, spec = waiting.popleft()
            try:  # another rank may have timed it meanwhile
                latency = self._recalled(report) or self._retried(report, spec, waiting, deadline)
            except NoLatency as reason:
                latency = str(reason)
            found[self.key_of(report)] = latency
        return {key: self._remembered(key, latency) for key, latency in found.items() if latency}

    def key_of(self, report: Report) -> str:
        assert report.verdict == "PASS" and report.identity and report.text
        # The user's function sees the source, and may tell apart two with the same TTIR.
        return report.identity if self._gpu else fingerprint(report.identity, report.text)

    def _recalled(self, report: Report) -> Latency | str | None:
        assert report.identity
        if alarms.is_raised(self._folder, report.identity):
            return "it raised a soundness alarm"
        if known := self._known.get(self.key_of(report)):
            return known
        if self._instrument and (shared := ResultsCache(self._folder).latency(report.identity, *self._instrument)):
            return Latency(shared, *self._instrument)
        return None

    def _remembered(self, key: str, latency: Latency | str) -> Latency | str:
        if isinstance(latency, str):
            return latency
        if key not in self._known and len(self._known) >= REMEMBERED:
            self._known.pop(next(iter(self._known)), None)
        return self._known.setdefault(key, latency)

    def _retried(self, report: Report, spec: Spec, upcoming: Iterable[tuple[Report, Spec]], deadline: float) -> Latency:
        failure = ""
        for _ in range(ATTEMPTS):
            if time.monotonic() >= deadline:
                raise NoLatency(f"the batch's deadline came before it was timed{failure}")
            try:
                return self._on_gpu(report, spec, upcoming, deadline) if self._gpu else self._by_function(report)
            except NoLatency:
                raise
            except Exception as error:
                failure = f" ({type(error).__name__}: {error})"
        raise NoLatency(f"timing failed twice{failure}")

    def _by_function(self, report: Report) -> Latency:
        assert self._function and report.text
        return Latency(_positive(self._function(report.text)), "callable")

    def _on_gpu(self, report: Report, spec: Spec, upcoming: Iterable[tuple[Report, Spec]], deadline: float) -> Latency:
        from tfe_trl.reward.timing import Job, SoundnessAlarm

        assert self._gpu and report.identity and report.text and report.digest
        jobs = [Job(str(each.text), launch, str(each.digest)) for each, launch in upcoming]
        try:
            timing = self._gpu.time(report.text, spec, report.digest, jobs, deadline)
        except SoundnessAlarm as alarm:
            alarms.raise_alarm(self._folder, report.identity, report.text, f"{spec.key}: {alarm}")
            raise NoLatency(str(alarm)) from None
        instrument = (timing.timer, timing.card)
        self._instrument = self._instrument or instrument
        if instrument != self._instrument:
            now, before = (" on ".join(each) for each in (instrument, self._instrument))
            raise NoLatency(f"it was timed by {now}, and earlier kernels by {before}")
        kept = ResultsCache(self._folder).keep_latency(report.identity, *instrument, _positive(timing.latency_us))
        return Latency(kept, *instrument)


def _positive(value: Any) -> float:
    """NumPy and torch scalars will do; text and truth values will not."""
    try:
        number = math.nan if isinstance(value, str | bytes | bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise NoLatency(f"perf returned {value!r}, which is not a positive finite number")
    return number
