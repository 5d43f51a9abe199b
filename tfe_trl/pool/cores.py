"""How the ranks of one host share its cores."""

from __future__ import annotations

import math
import os
import socket
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

from tfe_trl.store.claims import claimed

MOST_WORKERS = 16
PATIENCE_SECONDS = 10.0  # a rank that is stopped must not hold up the others


def default_workers() -> int:
    """Up to twice a rank's share, so that one with a hard batch takes over the cores of one that has finished."""
    return min(_cores(), 2 * math.ceil(_cores() / _ranks()), MOST_WORKERS)


def has_spare_core() -> bool:
    """For a process that verifies one kernel at a time."""
    return _ranks() == 1 and _cores() > 1


def free_core(folder: Path) -> AbstractContextManager[object]:
    """Among several ranks, waits until fewer jobs run than there are cores."""
    if _ranks() == 1:
        return nullcontext()
    return claimed(folder, [f"core {core} of {socket.gethostname()}" for core in range(_cores())], PATIENCE_SECONDS)


def _ranks() -> int:
    return max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


@cache
def _cores() -> int:
    import joblib  # which knows the limits of containers

    return int(joblib.cpu_count())
