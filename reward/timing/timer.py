"""The training process's side of timing: it starts, asks and replaces a timing process."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from tfe_trl.isolation import inherited, start_python
from tfe_trl.project import user_cache_folder
from tfe_trl.reward.timing.device import Card, named_card, own_card
from tfe_trl.reward.timing.messages import FAILURES, Disturbed, OutOfMemory, Timing, TimingFailed, TimingJob
from tfe_trl.spec.solution import Candidate
from tfe_trl.workers.cores import default_workers

TIMEOUT_S = 60.0
COMPILE_S = 240.0  # more, for `torch.compile`
START_S = 120.0  # to import torch
GRACE_S = 5.0  # past a deadline, for a timing that has begun
JOBS_PER_PROCESS = 1000  # loaded binaries and Triton's cache folder only grow
MOST_COMPILERS = 8
SERVER = "tfe_trl.reward.timing.timing_process"
# Triton builds a launcher with the C compiler, and CUDA must find the trainer's card and its MPS server.
TO_LAUNCH = (
    "CC", "CXX", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX",
    "TRITON_LIBCUDA_PATH", "TRITON_CUDART_PATH", "TRITON_CUDACRT_PATH",
    "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_*",
)  # fmt: skip


def _free_cached_memory() -> None:
    """A trainer's allocator keeps what its largest step needed, and so may leave none for a second attempt."""
    import torch

    torch.cuda.empty_cache()


class _TimingProcess:
    def __init__(self, card: Card) -> None:
        self._jobs, self._ready_by, self._is_ready = 0, time.monotonic() + START_S, False
        environment = inherited(*TO_LAUNCH) | {"OMP_NUM_THREADS": "1"}
        card.show_in(environment)
        arguments = card.device, min(default_workers(), MOST_COMPILERS), user_cache_folder()
        self.server = start_python(SERVER, *arguments, environment=environment, start_new_session=True)

    def is_usable(self) -> bool:
        return self._jobs < JOBS_PER_PROCESS and self.server.is_running

    def is_ready_by(self, deadline: float) -> bool:
        try:
            self._is_ready = self._is_ready or self.server.next_answer(min(deadline, self._ready_by))
        except TimeoutError:
            if self._ready_by < deadline:
                raise TimingFailed(f"The timing process took longer than {START_S:g} s to start.") from None
        return self._is_ready

    def time(self, jobs: Sequence[TimingJob], seconds: float) -> Timing:
        """Of the first."""
        self._jobs += 1
        try:
            answer = self.server.ask(jobs, time.monotonic() + seconds)
        except TimeoutError:
            raise TimingFailed(f"Timing took longer than {seconds:.3g} s.") from None
        if "failure" in answer:
            raise FAILURES[answer["failure"]](answer["message"])
        return Timing(**answer)


class GpuTimer:
    """Times verified kernels on the GPU that is `named`, or else this rank's own. Raises at once if it is not sm_90."""

    def __init__(self, named: str | None = None) -> None:
        self.__setstate__({"card": own_card() if named is None else named_card(named)})

    def __getstate__(self) -> dict[str, Card]:
        return {"card": self.card}

    def __setstate__(self, state: dict[str, Card]) -> None:
        self.card = state["card"]
        self.device = self.card.device
        self._process: _TimingProcess | None = None
        self._lock = threading.RLock()

    def start(self) -> None:
        """Let the timing process load while the caller does other work. It takes no GPU memory before its first job."""
        with self._lock, suppress(TimingFailed):
            self._running()

    def time(
        self, candidate: Candidate, digest: str | None, upcoming: Sequence[TimingJob] = (), deadline: float = math.inf
    ) -> Timing:
        """Check and time a `TimingJob`. Raises `TimingFailed` or `SoundnessAlarm`.

        `upcoming` are compiled meanwhile. `deadline` is by `time.monotonic()`.
        """
        with self._lock:
            try:
                process = self._running()
                if process.is_ready_by(deadline):
                    limit = TIMEOUT_S + COMPILE_S * (digest is None)
                    seconds = min(limit, max(0, deadline - time.monotonic()) + GRACE_S)
                    return process.time([TimingJob(candidate, digest), *upcoming[: 2 * MOST_COMPILERS]], seconds)
            except Disturbed:
                raise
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
                self._process = _TimingProcess(self.card)
            except OSError as error:
                raise TimingFailed(f"The timing process could not be started: {error.strerror}.") from None
        return self._process

    def close(self) -> None:
        """End the timing process and free its memory. A later `time` starts another."""
        with self._lock:
            if self._process is not None:
                self._process.server.close()
                self._process = None
