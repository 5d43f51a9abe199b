"""One latency for each verified kernel, from the GPU or from the user's function."""

from __future__ import annotations

import math
from collections.abc import Callable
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

    def measure(self, report: Report, spec: Spec) -> Latency:
        assert report.verdict == "PASS" and report.identity and report.text
        if alarms.is_raised(self._folder, report.identity):
            raise NoLatency("it raised a soundness alarm")
        # The user's function sees the source, and may tell apart two with the same TTIR.
        key = report.identity if self._gpu else fingerprint(report.identity, report.text)
        if key not in self._known:
            if len(self._known) >= REMEMBERED:
                del self._known[next(iter(self._known))]
            self._known[key] = self._retried(report, spec)
        return self._known[key]

    def _retried(self, report: Report, spec: Spec) -> Latency:
        for _ in range(ATTEMPTS):
            try:
                return self._on_gpu(report, spec) if self._gpu else self._by_function(report)
            except NoLatency:
                raise
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
        raise NoLatency(f"timing failed twice ({failure})")

    def _by_function(self, report: Report) -> Latency:
        assert self._function and report.text
        return Latency(_positive(self._function(report.text)), "callable")

    def _on_gpu(self, report: Report, spec: Spec) -> Latency:
        from tfe_trl.reward.timing import SoundnessAlarm

        assert self._gpu and report.identity and report.text and report.digest
        cache = ResultsCache(self._folder)
        if self._instrument and (known := cache.latency(report.identity, *self._instrument)):
            return Latency(known, *self._instrument)
        try:
            timing = self._gpu.time(report.text, spec, report.digest)
        except SoundnessAlarm as alarm:
            alarms.raise_alarm(self._folder, report.identity, report.text, f"{spec.key}: {alarm}")
            raise NoLatency(str(alarm)) from None
        self._instrument = (timing.timer, timing.card)
        kept = cache.keep_latency(report.identity, *self._instrument, _positive(timing.latency_us))
        return Latency(kept, *self._instrument)


def _positive(value: Any) -> float:
    """NumPy and torch scalars will do; text and truth values will not."""
    try:
        number = math.nan if isinstance(value, str | bytes | bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise NoLatency(f"perf returned {value!r}, which is not a positive finite number")
    return number
