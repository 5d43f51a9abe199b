"""The three ways in which timing a kernel ends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    latency_us: float
    timer: str  # how it was measured
    card: str


class TimingFailed(Exception):
    """There is no latency this time: the timing process crashed, hung or ran out of memory."""


class SoundnessAlarm(Exception):
    """A kernel that the verifier passed disagrees with the reference on the GPU."""
