"""What the timing process is asked, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple

from tfe_trl.spec.solution import Candidate


class TimingJob(NamedTuple):
    candidate: Candidate  # with the cleaned source
    digest: str | None  # as in its report. None stands for the PyTorch code of an added task


@dataclass(frozen=True)
class Timing:
    latency_us: float
    timer: str  # how it was measured
    card: str


class TimingFailed(Exception):
    """There is no latency this time: the timing process crashed or hung, or what it measured cannot be."""


class OutOfMemory(TimingFailed):
    """The GPU had no room for what any kernel of the task needs. This leaves the timing process sound."""


class Disturbed(TimingFailed):
    """The GPU was doing other work, or its clock would not settle. This too leaves the timing process sound."""


class SoundnessAlarm(Exception):
    """A kernel that the verifier passed disagrees with the reference on the GPU."""


FAILURES = {kind.__name__: kind for kind in (TimingFailed, OutOfMemory, Disturbed, SoundnessAlarm)}
