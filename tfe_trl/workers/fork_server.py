"""A worker's process. It never looks at a kernel itself: it forks a child per job, and outlives whatever that does."""

from __future__ import annotations

import ctypes
import gc
import os
import resource
import select
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

from tfe_trl.isolation import Channel
from tfe_trl.verdicts import Kind
from tfe_trl.workers.job import Answer, Job, Limits, accident
from tfe_trl.workers.report import Report

_SPARES = 3
_CACHE_HIT_SECONDS = 0.02  # a fork takes about as long, so it waits for a job that is slower
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def serve(trainer: Channel, handler_name: str, limits: Limits) -> None:
    """Its first answer is why it cannot start, or None."""
    sys.modules["torch"] = None  # type: ignore[assignment]  # an optional import of it would cost seconds and 300 MB
    os.dup2(1, 2)  # silence, since compilers print diagnostics that quote the policy's text
    try:
        handler = import_module(handler_name)
        handler.warm_up()
    except Exception as error:
        return trainer.send_answer(f"{type(error).__name__}: {error}")
    gc.collect()
    gc.freeze()  # or a child's first collection would copy every page
    trainer.send_answer(None)
    spares: list[_Child] = []
    unreaped: list[int] = []
    while True:
        with closing(spares.pop(0) if spares else _Child(handler.handle, limits, trainer)) as child:
            signal.signal(signal.SIGTERM, child.exit_with_it)
            job = trainer.next_job()
            child.send_job(job)
            while len(spares) < _SPARES and not select.select([child.end], [], [], _CACHE_HIT_SECONDS)[0]:
                spares.append(_Child(handler.handle, limits, trainer, child, *spares))
            answer = child.answer_within(limits.seconds_for(job))
            trainer.send_answer(answer)
        unreaped = [pid for pid in (*unreaped, child.pid) if not os.waitpid(pid, os.WNOHANG)[0]]
        _empty(Path(os.environ["TMPDIR"]))
        if answer.report.kind not in (Kind.TIMEOUT, Kind.ERROR):
            _ = job.candidate() if job.launch else job.task  # so that later children inherit it, decoded and validated


class _Child(Channel):
    """Forked while an earlier job runs, so that the fork costs no job any time."""

    def __init__(self, handle: Callable[[Job], Answer], limits: Limits, *private: Channel) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self.limits = limits
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for channel in (self, *private):
                    channel.end.close()
                _confine(limits)
                server = Channel(theirs)
                server.send_answer(_answer(handle, server.next_job()))
            finally:
                os._exit(0)
        theirs.close()

    def answer_within(self, seconds: float) -> Answer:
        try:
            return Answer.from_data(self.next_answer(time.monotonic() + seconds))
        except TimeoutError:
            self._kill()  # now, since the worker may not outlive this answer
            message = f"Verification was stopped after {seconds:.0f} s."
            return Answer(Report(Kind.TIMEOUT, message, is_accident=seconds == self.limits.wall_seconds))
        except EOFError:
            self._kill()
            ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
            assert ending is not None
            if ending.si_code == os.CLD_EXITED:
                return accident(f"The verifier exited with status {ending.si_status}.")
            if ending.si_status == signal.SIGXCPU:
                message = f"Verification was stopped after {self.limits.cpu_seconds} s of processor time."
                return Answer(Report(Kind.TIMEOUT, message))
            return accident(f"The verifier crashed: {signal.strsignal(ending.si_status)}.")

    def close(self) -> None:
        """It is reaped later: freeing its memory takes milliseconds that the next job need not wait."""
        self._kill()
        self.end.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def exit_with_it(self, *_: object) -> None:
        """It has a group of its own. No exception would do, since one that is raised during a fork is ignored."""
        try:
            self._kill()
        finally:
            os._exit(0)

    def _kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)  # its assembler too


def _confine(limits: Limits) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for name, most in (
        (resource.RLIMIT_CPU, limits.cpu_seconds),
        (resource.RLIMIT_DATA, limits.memory_bytes),
        (resource.RLIMIT_CORE, 0),
    ):
        _, hard = resource.getrlimit(name)
        resource.setrlimit(name, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


def _answer(handle: Callable[[Job], Answer], job: Job) -> Answer:
    try:
        return handle(job)
    except MemoryError:
        return accident("The verifier ran out of memory.")
    except Exception as error:
        return accident(f"The verifier failed with {type(error).__name__}: {str(error)[:500]}")


def _empty(folder: Path) -> None:
    with suppress(OSError):
        for entry in folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
