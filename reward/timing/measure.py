"""A kernel's latency by CUDA events, with a cold L2 cache and the card at its full clock.

A card lowers its clock after some 25 ms of heavy work, a trainer's or a kernel's own. So runs come in short bursts, and
a burst counts only if a fixed number of cycles took no longer than usual at both of its ends.
"""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from tfe_trl.reward.timing.cache import Flusher
from tfe_trl.reward.timing.messages import Timing

# Latencies are cached under this name, so it changes with the method.
TIMER = "CUDA events, cold L2, full clock, mean of the faster half"
BURST_US, BUDGET_US, FLUSH_US = 8_000, 40_000, 80
FEWEST_RUNS = 3
HEAD_START_FLUSHES = 8
PROBE_CYCLES, CLOCK_TOLERANCE = 1_000_000, 0.005
REST_S, PATIENCE_S = 0.02, 1.0


class Burst(NamedTuple):
    latencies: list[float]
    probes: tuple[float, float]  # how long `PROBE_CYCLES` took, before and after


class Sampler:
    """Remembers the card's full clock, as the shortest probe that it has seen."""

    def __init__(self) -> None:
        self._shortest_probe = math.inf

    def latency_us(self, burst: Callable[[int], Burst]) -> float:
        trial = burst(2)
        each = min(trial.latencies) + FLUSH_US
        if each > PATIENCE_S * 1e6 / FEWEST_RUNS:
            return min(trial.latencies)
        runs, wanted = max(1, int(BURST_US / each)), max(FEWEST_RUNS, int(BUDGET_US / each))
        ends = 2 if each < BURST_US else 1  # one run of a long kernel may lower the clock by itself
        bursts, steady, end = [], [], time.monotonic() + PATIENCE_S
        self._shortest_probe = min(self._shortest_probe, *trial.probes)
        while len(steady) * runs < wanted and (time.monotonic() < end or len(bursts) * runs < wanted):
            bursts.append(latest := burst(runs))
            self._shortest_probe = min(self._shortest_probe, *latest.probes)
            steady = [b for b in bursts if max(b.probes[:ends]) <= self._shortest_probe * (1 + CLOCK_TOLERANCE)]
            if latest not in steady:
                time.sleep(REST_S)
        if not steady:  # the card has become slower for good, and later kernels should not wait too
            self._shortest_probe = min(max(b.probes[:ends]) for b in bursts)
        # Whatever else uses the GPU only adds time, so the faster runs are the ones to believe.
        latencies = sorted(latency for b in steady or bursts for latency in b.latencies)
        return statistics.fmean(latencies[: max(1, len(latencies) // 2)])


_sampler = Sampler()


def measure(launch: Callable[[], object], pinned: Sequence[torch.Tensor] = ()) -> Timing:
    """`pinned` is as for `Flusher`."""
    flush = Flusher(pinned)
    return Timing(_sampler.latency_us(lambda runs: _burst(launch, flush, runs)), TIMER, torch.cuda.get_device_name())


def _burst(launch: Callable[[], object], flush: Callable[[], None], runs: int) -> Burst:
    def probe() -> None:
        torch.cuda._sleep(PROBE_CYCLES)

    works = [probe, *[launch] * runs, probe]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in works]
    for _ in range(HEAD_START_FLUSHES):  # the GPU must never wait for Python between two events
        flush()
    for work, (start, end) in zip(works, events, strict=True):
        flush()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    before, *latencies, after = (start.elapsed_time(end) * 1000 for start, end in events)
    return Burst(latencies, (before, after))
