"""Timing verified kernels on the rank's own GPU, after checking their output there."""

from tfe_trl.reward.timing.messages import Job, SoundnessAlarm, Timing, TimingFailed
from tfe_trl.reward.timing.timer import GpuTimer

__all__ = ["GpuTimer", "Job", "SoundnessAlarm", "Timing", "TimingFailed"]
