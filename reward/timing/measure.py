"""A kernel's latency by CUDA events, with a cold L2 cache."""

from __future__ import annotations

from collections.abc import Callable

import torch

from tfe_trl.reward.timing.messages import Timing

TIMER = "CUDA events, cold L2, lower quartile"  # latencies are cached under this name, so it changes with the method
FLUSH_BYTES = 256 << 20  # five times an H100's L2
BUDGET_US = 100_000
FEWEST_RUNS, MOST_RUNS = 3, 101
HEAD_START_FLUSHES = 16


def measure(launch: Callable[[], None]) -> Timing:
    """Whatever else uses the GPU only ever adds time, so the faster runs are the ones to believe."""
    times = sorted(samples(launch))
    return Timing(times[len(times) // 4], TIMER, torch.cuda.get_device_name())


def samples(launch: Callable[[], None]) -> list[float]:
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")

    def latencies(runs: int) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
        for _ in range(HEAD_START_FLUSHES):  # the GPU must never wait for Python between two events
            flush.zero_()
        for start, end in events:
            flush.zero_()
            start.record()
            launch()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1000 for start, end in events]

    trial = min(latencies(2))
    if trial > BUDGET_US:
        return [trial]
    return latencies(min(MOST_RUNS, max(FEWEST_RUNS, int(BUDGET_US / trial))))
