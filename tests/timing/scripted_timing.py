"""The timing process with neither compiler nor GPU: a job's text says what happens."""

import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from tfe_trl.reward.timing import timing_process
from tfe_trl.reward.timing.messages import Disturbed, OutOfMemory, SoundnessAlarm, Timing

COMPILED = Path(os.environ["TRITON_CACHE_DIR"])


def compile_launches(candidate, *_):
    text = candidate.solution.source
    if text == "kills its compiler":
        os.kill(os.getpid(), signal.SIGKILL)
    (COMPILED / text).open("x").close()


def trial(job, *_):
    if job.candidate.solution.source == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if job.candidate.solution.source == "hang":
        time.sleep(600)
    if job.candidate.solution.source == "full":
        raise OutOfMemory("The GPU has no room.")
    if job.candidate.solution.source == "wrong":
        raise SoundnessAlarm("Y[3] is nan")
    if job.candidate.solution.source == "busy":
        raise Disturbed("It was busy.")
    return Timing(5.0, f"compiled: {' '.join(sorted(file.name for file in COMPILED.iterdir()))}", "no card")


timing_process.compile_launches = compile_launches
sys.modules["tfe_trl.reward.timing.gpu_trial"] = SimpleNamespace(trial=trial)
serve = timing_process.serve
