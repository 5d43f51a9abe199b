"""A kernel's latency by CUDA events, with a cold L2 cache and the card at its full clock.

A card lowers its clock after some 25 ms of heavy work, a trainer's or a kernel's own. So runs come in short bursts, and
a burst counts only if a fixed number of cycles took no longer than usual at both of its ends.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from triton.runtime import driver

from tfe_trl.reward.timing.cache import Flusher
from tfe_trl.reward.timing.messages import Timing

# Latencies are cached under this name, so it changes with the method.
TIMER = "CUDA events, cold and settled L2, full clock, mean of the fastest quarter"
BURST_US, FLUSH_US = 8_000, 100
BURSTS, FEWEST_BURSTS = 5, 3
# A kernel this long keeps the card at full power. It gets more bursts, with a rest after each.
LONG_US, LONG_BURSTS = 300, 16
HEAD_START_FLUSHES = 8
PROBE_CYCLES, CLOCK_TOLERANCE = 1_000_000, 0.012  # at rest, the clock wanders by a step of 0.8%
EVENTS_US = 3.5  # what two events add
REST_S, PATIENCE_S = 0.02, 1.0


class Burst(NamedTuple):
    latencies: list[float]
    probes: tuple[float, float]  # how long `PROBE_CYCLES` took, before and after


class Sampler:
    """The full clock is the rated one, or the best that the card has reached lately if it is held below that."""

    def __init__(self, rated_probe_us: float) -> None:
        self._rated_probe = self._usual_probe = rated_probe_us

    def latency_us(self, burst: Callable[[int], Burst]) -> float:
        trial = min(burst(2).latencies)
        if trial > PATIENCE_S * 1e6 / FEWEST_BURSTS:
            return trial
        is_long, runs = trial > LONG_US, max(1, int(BURST_US / (trial + FLUSH_US)))
        wanted = max(FEWEST_BURSTS, int((LONG_BURSTS if is_long else BURSTS) * min(1, BURST_US / trial)))
        ends = 2 if trial < BURST_US else 1  # one run of a very long kernel may lower the clock by itself
        bursts: list[Burst] = []
        steady: list[Burst] = []
        end = time.monotonic() + PATIENCE_S
        while len(steady) < wanted and (time.monotonic() < end or len(bursts) < wanted):
            bursts.append(latest := burst(runs))
            self._usual_probe = max(self._rated_probe, min(self._usual_probe, *latest.probes))
            steady = [b for b in bursts if max(b.probes[:ends]) <= self._usual_probe * (1 + CLOCK_TOLERANCE)]
            if is_long or latest not in steady:
                time.sleep(REST_S)
        if not steady:  # the card stays slow, and later kernels should not wait too
            self._usual_probe = min(max(b.probes[:ends]) for b in bursts)
        # A lowered clock or another process only adds time, so the fastest runs are the ones to believe.
        latencies = sorted(latency for b in (bursts if len(steady) < wanted else steady) for latency in b.latencies)
        return statistics.fmean(latencies[: max(1, len(latencies) // 4)])


@cache
def _sampler(device: int) -> Sampler:
    cycles_per_us = driver.active.utils.get_device_properties(device)["sm_clock_rate"] / 1000
    return Sampler(PROBE_CYCLES / cycles_per_us + EVENTS_US)


def measure(launch: Callable[[], object], pinned: Sequence[torch.Tensor] = ()) -> Timing:
    """`pinned` is as for `Flusher`."""
    flush, sampler = Flusher(pinned), _sampler(torch.cuda.current_device())
    return Timing(sampler.latency_us(lambda runs: _burst(launch, flush, runs)), TIMER, torch.cuda.get_device_name())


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
