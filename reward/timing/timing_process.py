"""The timing process. It times one job at a time, while its children compile the next into Triton's cache."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from tfe_trl.isolation import Channel
from tfe_trl.reward.timing.messages import SoundnessAlarm, TimingFailed, TimingJob
from tfe_trl.spec.encoding import identity_text
from tfe_trl.triton_ir.launch import compile_launches

COMPILER_NICENESS = 5  # the GPU must not wait for the process that feeds it


def serve(trainer: Channel, device: int, compiler_count: int, claims: Path) -> None:
    """Its first answer says that it is ready."""
    compilers = _Compilers(compiler_count, trainer)
    from tfe_trl.reward.timing.gpu_trial import trial  # imports torch, which is slow

    answer: object = True
    while True:
        trainer.send_answer(answer)
        jobs = trainer.next_job()
        try:
            compilers.prepare(jobs)
            answer = trial(jobs[0], device, claims)
        except (SoundnessAlarm, TimingFailed) as failure:
            answer = {"failure": type(failure).__name__, "message": str(failure)}
        except Exception as error:
            reason = str(error).partition("\n")[0][:300]
            answer = {"failure": TimingFailed.__name__, "message": f"{type(error).__name__}: {reason}"}


def _become_compiler(trainer: Channel) -> None:
    trainer.end.close()  # else the trainer would not see the timing process crash
    os.nice(COMPILER_NICENESS)


def _compile(job: TimingJob) -> None:
    if job.digest is not None:
        compile_launches(job.candidate, job.digest, job.candidate.timing_shape)


class _Compilers:
    """They only save time: the timing process compiles whatever it does not find in the cache."""

    def __init__(self, count: int, trainer: Channel) -> None:
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _become_compiler, (trainer,))
        self._pool.submit(int)  # forks them now, before there is a thread or a CUDA context
        self._begun: dict[tuple[str | None, str, str], Future[None]] = {}

    def prepare(self, upcoming: Sequence[TimingJob]) -> None:
        """Starts on them all, and waits for the first."""
        jobs = {(each.digest, each.candidate.solution.source, identity_text(each.candidate)): each for each in upcoming}
        with suppress(BrokenExecutor):
            self._begun = {key: self._begun.get(key) or self._pool.submit(_compile, jobs[key]) for key in jobs}
            wait([next(iter(self._begun.values()))])
