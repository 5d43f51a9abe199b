"""The training process's side of timing: it starts, asks and replaces a timing process."""

from __future__ import annotations

import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe

from tfe_trl.errors import TfeError
from tfe_trl.reward.timing.messages import Job, OutOfMemory, Timing, TimingFailed
from tfe_trl.spec.model import Spec
from tfe_trl.spec.project import user_cache_folder

TIMEOUT_S = 60.0
START_S = 120.0  # to import torch
GRACE_S = 5.0  # past a deadline, for a timing that has begun
JOBS_PER_PROCESS = 1000  # loaded binaries and Triton's cache folder only grow
MOST_COMPILERS = 8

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


def _free_cached_memory() -> None:
    """A trainer's allocator keeps what its largest step needed, and so may leave none for a second attempt."""
    import torch

    torch.cuda.empty_cache()


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _stop(process: subprocess.Popen[bytes], folder: str, owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the trainer must leave the trainer's process alone
        return
    _kill(process)
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    shutil.rmtree(folder, ignore_errors=True)


class _TimingProcess:
    def __init__(self) -> None:
        self.owner, self.jobs, self._started = os.getpid(), 0, time.monotonic()
        self._is_ready = False
        folder = tempfile.mkdtemp(prefix="tfe-timing-")
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= dict.fromkeys(("HOME", "TMPDIR", "TRITON_CACHE_DIR", "TFE_TIMING_FOLDER"), folder)
        environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"}
        self._connection, theirs = Pipe()
        cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        arguments = (theirs.fileno(), self.owner, max(1, min(cores, MOST_COMPILERS)), user_cache_folder())
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tfe_trl.reward.timing.worker", *map(str, arguments)],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop, self.process, folder, self.owner)

    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self.jobs < JOBS_PER_PROCESS and self.process.poll() is None

    def is_ready_by(self, deadline: float) -> bool:
        if not self._is_ready:
            if self._connection.poll(max(0, min(deadline, self._started + START_S) - time.monotonic())):
                self._is_ready = self._connection.recv()
            elif time.monotonic() < deadline:
                raise TimingFailed(f"The timing process took longer than {START_S:g} s to start.")
        return self._is_ready

    def ask(self, request: tuple[Job, Sequence[Job], int], seconds: float) -> Timing:
        self.jobs += 1
        end = time.monotonic() + seconds
        watchdog = threading.Timer(seconds, _kill, [self.process])  # a stuck process can block a send too
        watchdog.start()
        try:
            self._connection.send(request)
            answer: Timing | Exception = self._connection.recv()
        except (EOFError, OSError):
            if time.monotonic() < end:
                raise
            raise TimingFailed(f"Timing took longer than {seconds:.3g} s.") from None
        finally:
            watchdog.cancel()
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

    def start(self) -> None:
        """Let the timing process load while the caller does other work. It takes no GPU memory before its first job."""
        with self._lock, suppress(TimingFailed):
            self._running()

    def time(
        self, text: str, spec: Spec, digest: str, upcoming: Sequence[Job] = (), deadline: float = math.inf
    ) -> Timing:
        """Check and time the cleaned `text`, whose TTIR has `digest`. Raises `TimingFailed` or `SoundnessAlarm`.

        `upcoming` are compiled meanwhile. `deadline` is by `time.monotonic()`.
        """
        with self._lock:
            try:
                process = self._running()
                if process.is_ready_by(deadline):
                    seconds = min(TIMEOUT_S, max(0, deadline - time.monotonic()) + GRACE_S)
                    return process.ask((Job(text, spec, digest), upcoming[: 2 * MOST_COMPILERS], self.device), seconds)
            except OutOfMemory:
                _free_cached_memory()
                raise
            except BaseException as error:
                self.close()  # after a fault, a CUDA context cannot be trusted
                if isinstance(error, EOFError | OSError):
                    raise TimingFailed("The timing process crashed.") from None
                if "out of memory" in str(error):  # not even a context fitted
                    _free_cached_memory()
                raise
            raise TimingFailed("The timing process had not started by the deadline.")

    def _running(self) -> _TimingProcess:
        if self._process is None or not self._process.is_usable():
            self.close()
            try:
                self._process = _TimingProcess()
            except OSError as error:
                raise TimingFailed(f"The timing process could not be started: {error.strerror}.") from None
        return self._process

    def close(self) -> None:
        """End the timing process and free its memory. A later `time` starts another."""
        with self._lock:
            if self._process is not None:
                self._process.stop()
                self._process = None
