"""Recording scores. Whatever goes wrong here costs the record, and never a reward or the training."""

from __future__ import annotations

import atexit
import logging
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from tfe_trl.runs.journal import files, run_names, shelf
from tfe_trl.runs.journal.entries import add_call
from tfe_trl.runs.scores import Rollout, Score
from tfe_trl.writing import write_with_folders

logger = logging.getLogger(__name__)

MAX_WAITING_CALLS = 16


class _Call(NamedTuple):
    file: Path
    step: int
    origin: str | None  # the mark by which a resumed run finds its name
    judged: Sequence[tuple[Rollout, Score]]


class _Journal:
    """One process's place in the runs that go with one cache folder."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self._has_warned = False
        self._lock = threading.Lock()
        self._state: Any = None  # the trainer's
        self._trainings = self._calls = 0
        self._training_file = self._calls_file = cache  # each is set before its first use
        self._waiting: list[_Call] = []
        self._late: dict[Path, sqlite3.Connection] = defaultdict(files.in_memory)  # calls that could wait no longer

    def add(self, judged: Sequence[tuple[Rollout, Score]], state: Any, evaluation: bool) -> None:
        with self._lock:
            file, step, origin = self._place(state)  # even with nothing to add, since ranks count their runs in step
            if evaluation:  # it follows a step, where a rollout of the training leads to the next
                file, origin = file.with_name(f"{files.EVALUATION}-{file.name}"), None
                step = step if state is None else max(1, step - 1)
            if judged:
                self._waiting.append(_Call(file, step, origin, judged))
        self.flush(MAX_WAITING_CALLS)

    def flush(self, may_wait: int = 0) -> None:
        """What the run's file does not take now goes in with a later call, or at last into a file beside it."""
        with self._lock:
            self._write_waiting()
            if len(self._waiting) > may_wait or (self._late and not self._waiting):
                try:
                    self._write_late()
                except Exception as error:
                    self.warn(error)

    def warn(self, reason: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            where = files.runs_folder(self.cache)
            logger.warning("The journal in %s may miss rollouts (%s). Rewards are not affected.", where, reason)

    def _place(self, state: Any) -> tuple[Path, int, str | None]:
        if state is not None and not _follows(state, self._state):
            self._trainings += 1
            name = run_names.resumed(self.cache, state) or run_names.new_run(files.TRAINING, self._trainings)
            self._training_file = self.file_of(name)
        self._state = state or self._state
        # An environment is stepped in the middle of training, and is told nothing about the trainer.
        if state is not None or (self._state and self._state.global_step < getattr(self._state, "max_steps", 0)):
            saves_checkpoints = getattr(self._state, "is_world_process_zero", True)
            origin = run_names.origin(self._state) if saves_checkpoints else None
            return self._training_file, int(self._state.global_step) + 1, origin
        if self._calls == 0:
            self._calls_file = self.file_of(run_names.new_run(files.CALLS, 1))
        self._calls += 1
        return self._calls_file, self._calls, None

    def file_of(self, name: str) -> Path:
        """In the records. If only the cache can be written, there, until it can be rescued."""
        shelf.rescue(self.cache)
        folder = files.runs_folder(self.cache)
        if not _is_writable(folder) and _is_writable(instead := self.cache / files.FOLDER):
            logger.warning("%s cannot be written, so this run is in %s. Do not delete that cache.", folder, instead)
            folder = instead
        return folder / f"{name}{files.SUFFIX}"

    def _write_waiting(self) -> None:
        while self._waiting:
            try:
                _write(self._waiting[0])
            except (sqlite3.Error, OSError) as error:
                if files.error_code(error) != sqlite3.SQLITE_BUSY:
                    self.warn(error)
                return
            except Exception as error:
                self.warn(error)
            del self._waiting[0]

    def _write_late(self) -> None:
        """Made in memory, within a run's bounds, and written in one step, so it needs no lock."""
        while self._waiting:
            call = self._waiting.pop(0)
            add_call(self._late[call.file], call.step, call.origin, call.judged)
        for file, database in list(self._late.items()):
            write_with_folders(files.part_of(file, files.LATE), database.serialize())
            self._late.pop(file).close()


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder):
            return True
    return False


def _write(call: _Call, may_set_aside: bool = True) -> None:
    call.file.parent.mkdir(parents=True, exist_ok=True)
    opened = _inode(call.file)
    try:
        with files.transaction(call.file, write=True) as database:
            add_call(database, call.step, call.origin, call.judged)
    except sqlite3.Error as error:
        if not (may_set_aside and files.error_code(error) in files.CORRUPT):
            raise
        if _inode(call.file) == opened:  # or another rank has set it aside already
            with suppress(FileNotFoundError):
                aside = call.file.rename(files.part_of(call.file, files.DAMAGED))
                logger.warning("A run's file is damaged (%s), and is kept as %s. The run goes on.", error, aside)
        _write(call, may_set_aside=False)


def _inode(file: Path) -> int | None:
    with suppress(FileNotFoundError):
        return file.stat().st_ino
    return None


def _follows(state: Any, earlier: Any) -> bool:
    """Whether both are of one training. A loop of the user's own may make a new state for each call."""
    if earlier is None or state is earlier:
        return state is earlier
    return state.global_step >= earlier.global_step and run_names.origin(earlier) in (None, run_names.origin(state))


_journals: dict[Path, _Journal] = {}
os.register_at_fork(after_in_child=_journals.clear)  # a lock may be held by a thread that the child lacks


def record(
    cache: Path, rollouts: Sequence[Rollout], scores: Sequence[Score], state: Any = None, *, evaluation: bool = False
) -> None:
    """Add one call to this process's run, or to that of its evaluations. `state` is the trainer's. It never raises."""
    journal = _journals.setdefault(cache, _Journal(cache))
    try:
        state = state if hasattr(state, "global_step") else None
        journal.add(list(zip(rollouts, scores, strict=True)), state, evaluation)
    except Exception as error:
        journal.warn(error)


def record_file(cache: Path, mark: str, judged: Sequence[tuple[Rollout, Score]]) -> str | None:
    """A file's scores as a run of one call, in place of the last with this mark. Its name, if it could be written."""
    journal, name = _Journal(cache), f"{files.CALLS}-{files.EVALUATION}-{mark[: files.DIGITS]}"
    try:
        with closing(files.in_memory()) as database:
            add_call(database, 1, None, judged)
            write_with_folders(journal.file_of(name), database.serialize())
    except Exception as error:
        journal.warn(error)
        return None
    return name


@atexit.register
def _flush_all() -> None:
    for journal in list(_journals.values()):
        journal.flush()
