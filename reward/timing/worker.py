"""The timing process: `python -m tfe_trl.reward.timing.worker DESCRIPTOR PARENT`. It answers one job at a time."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from multiprocessing.connection import Connection

from tfe_trl.reward.timing.results import SoundnessAlarm, Timing, TimingFailed
from tfe_trl.spec.model import Spec


def _exit_with(parent: int) -> None:
    """A thread, because the main one may be waiting for a kernel when the parent dies."""
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(os.environ["TFE_TIMING_FOLDER"], ignore_errors=True)
    os._exit(1)


def _time(text: str, spec: Spec, digest: str, device: int) -> Timing:
    import torch  # slow, so not before the parent is being watched

    from tfe_trl.reward.timing.check import run_checked
    from tfe_trl.reward.timing.measure import measure

    torch.cuda.set_device(device)
    timing = measure(run_checked(text, spec, digest, spec.timing_shape)[0])
    torch.cuda.empty_cache()  # training needs the memory back
    return timing


def main(descriptor: int, parent: int) -> None:
    watcher = threading.Thread(target=_exit_with, args=(parent,), daemon=True)
    watcher.start()
    connection = Connection(descriptor)
    while True:
        try:
            job = connection.recv()
        except (EOFError, OSError):
            watcher.join()
            return
        try:
            connection.send(_time(*job))
        except SoundnessAlarm as alarm:
            connection.send(alarm)
        except Exception as error:
            reason = str(error).partition("\n")[0][:300]
            connection.send(TimingFailed(f"{type(error).__name__}: {reason}"))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
