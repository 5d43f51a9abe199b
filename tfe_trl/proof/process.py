"""Running a program within limits of time and memory. It never outlives its caller."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_TICK_SECONDS = 0.02
_prctl = ctypes.CDLL(None).prctl


class LimitReached(Exception):
    """Its message completes "was stopped ..."."""


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    peak_bytes: int


def run(
    command: Sequence[str | Path], folder: Path, environment: dict[str, str], seconds: float, memory_bytes: int
) -> Finished:
    """Memory is watched rather than capped, because Lean reserves far more than it touches."""
    deadline, peak_bytes, caller = time.monotonic() + seconds, 0, os.getpid()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
            preexec_fn=lambda: _end_with(caller),
        )
        try:
            while process.poll() is None:
                peak_bytes = max(peak_bytes, _peak_bytes(process.pid))
                if peak_bytes > memory_bytes:
                    raise LimitReached(f"at {memory_bytes >> 20} MB of memory")
                if time.monotonic() > deadline:
                    raise LimitReached("at its time limit")
                time.sleep(_TICK_SECONDS)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(0)
        return Finished(process.returncode, output.read().decode(errors="replace"), peak_bytes)


def _end_with(caller: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != caller:  # it died a moment too early for the signal
        os._exit(1)


def _peak_bytes(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_bytes()):
            return int(found[1]) << 10
    return 0
