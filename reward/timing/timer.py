"""The training process's side of timing: it starts, asks and replaces a timing process."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.reward.timing.results import Timing, TimingFailed
from tfe_trl.spec.model import Spec

TIMEOUT_S = 60.0
START_S = 120.0  # more for a process's first job, which imports torch and builds Triton's launcher
JOBS_PER_PROCESS = 500  # loaded binaries and Triton's cache folder only grow

# What CUDA and Triton's C compiler need. Tokens and keys stay behind.
_INHERITED = (
    "PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CC", "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER",
    "TRITON_LIBCUDA_PATH", "TRITON_PTXAS_PATH",
)  # fmt: skip


def _own_gpu(device: int | None) -> int:
    import torch

    advice = "GPU timing needs an sm_90 card, such as an H100 or H200. Use perf=None to reward correctness alone."
    if not torch.cuda.is_available():
        raise TfeError(f"There is no GPU. {advice}")
    count = torch.cuda.device_count()
    if device is None:
        rank = int(os.environ.get("LOCAL_RANK", -1))
        device = rank % count if rank >= 0 else torch.cuda.current_device()  # a launcher may show each rank one GPU
    if not 0 <= device < count:
        raise TfeError(f"There is no GPU {device}: the devices are numbered 0 to {count - 1}.")
    if torch.cuda.get_device_capability(device) != (9, 0):
        raise TfeError(f"GPU {device} is a {torch.cuda.get_device_name(device)}. {advice}")
    return device


def _stop(process: subprocess.Popen[bytes], folder: str, owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the trainer must leave the trainer's process alone
        return
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    shutil.rmtree(folder, ignore_errors=True)


class _TimingProcess:
    def __init__(self) -> None:
        self.owner, self.jobs = os.getpid(), 0
        folder = tempfile.mkdtemp(prefix="tfe-timing-")
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= dict.fromkeys(("HOME", "TMPDIR", "TRITON_CACHE_DIR", "TFE_TIMING_FOLDER"), folder)
        environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"}
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tfe_trl.reward.timing.worker", str(theirs.fileno()), str(self.owner)],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop, self.process, folder, self.owner)

    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self.jobs < JOBS_PER_PROCESS and self.process.poll() is None

    def ask(self, job: tuple[Any, ...]) -> Timing:
        seconds = TIMEOUT_S + (START_S if self.jobs == 0 else 0)
        self.jobs += 1
        try:
            self._connection.send(job)
            if not self._connection.poll(seconds):
                raise TimingFailed(f"Timing took longer than {seconds:g} s.")
            answer: Timing | Exception = self._connection.recv()
        except (EOFError, OSError):
            raise TimingFailed("The timing process crashed.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


class GpuTimer:
    """Times verified kernels on one GPU: `device`, or else this rank's own. Raises at once if it is not sm_90."""

    def __init__(self, device: int | None = None) -> None:
        self.__setstate__({"device": _own_gpu(device)})

    def __getstate__(self) -> dict[str, int]:
        return {"device": self.device}

    def __setstate__(self, state: dict[str, int]) -> None:
        self.device = state["device"]
        self._process: _TimingProcess | None = None
        self._lock = threading.RLock()

    def time(self, text: str, spec: Spec, digest: str) -> Timing:
        """Check and time the cleaned `text`, whose TTIR has `digest`. Raises `TimingFailed` or `SoundnessAlarm`."""
        with self._lock:
            try:
                if self._process is None or not self._process.is_usable():
                    self.close()
                    self._process = _TimingProcess()
                return self._process.ask((text, spec, digest, self.device))
            except OSError as error:
                raise TimingFailed(f"The timing process could not be started: {error.strerror}.") from None
            except BaseException:
                self.close()  # after a fault, a CUDA context cannot be trusted
                raise

    def close(self) -> None:
        """End the timing process and free its memory. A later `time` starts another."""
        with self._lock:
            if self._process is not None:
                self._process.stop()
                self._process = None
