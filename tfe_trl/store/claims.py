"""Turns taken between processes. A claim ends with its holder, and only ever saves work: none is needed to be right."""

from __future__ import annotations

import fcntl
import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfe_trl.store.table import fingerprint

_TICK_SECONDS = 0.01


@contextmanager
def claimed(folder: Path, names: str | Sequence[str], patience_seconds: float) -> Iterator[bool]:
    """Holds any one of the names. It yields False if none came free in time, or if the folder has no locks."""
    with ExitStack() as stack:
        held = False
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # Each name is one byte's lock in a file that stays empty, so there is nothing to clean up.
            file = os.open(folder / "claims", os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, file)
            stack.callback(_release, file)
            places = [int(fingerprint(name)[:15], 16) for name in ([names] if isinstance(names, str) else names)]
            held = _wait(file, places, time.monotonic() + patience_seconds)
        yield held


def _wait(file: int, places: list[int], deadline: float) -> bool:
    while True:
        for place in places:
            with suppress(BlockingIOError):
                _set(file, fcntl.F_WRLCK, place, 1)
                return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_TICK_SECONDS)


def _release(file: int) -> None:
    """Closing is not enough: a data loader forked meanwhile would keep the lock."""
    with suppress(OSError):
        _set(file, fcntl.F_UNLCK, 0, 0)


def _set(file: int, kind: int, start: int, length: int) -> None:
    """A lock of the open file, not of the process, so threads take turns too."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))
