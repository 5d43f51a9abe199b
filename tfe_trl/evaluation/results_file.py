"""The file of `--out`. It only grows until every row has its result, so an interruption loses nothing that is in it."""

from __future__ import annotations

import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tfe_trl.errors import TfeError
from tfe_trl.evaluation.results import Result
from tfe_trl.store.results import results_key
from tfe_trl.store.seal import Seal
from tfe_trl.writing import write_atomically

FORMAT, _FORMAT_FIELD = 1, "tfe_trl_eval"
_START = f'{{"{_FORMAT_FIELD}": '.encode()
_MARK = re.compile(re.escape(_START) + rb"(\d{1,9})")


class ResultsFile:
    """Made by `opened`."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._seal = Seal(results_key().encode())
        self.earlier: list[Result] = []  # those that are whole, and as this user wrote them
        self._inputs: set[str] = set()  # of every result, whoever wrote it
        self._whole_bytes = 0
        file.seek(0)
        if not _START.startswith(file.read(len(_START))):  # before reading lines, which may be of any length
            raise _foreign(path)
        file.seek(0)
        for line in file:
            if line.endswith(b"\n"):  # or it is the last, and torn
                self._read(line)
                self._whole_bytes += len(line)

    def require_only(self, inputs: Iterable[str]) -> None:
        """A result may give way only to one for the same inputs. Any other would be lost."""
        if not self._inputs.issubset(inputs):
            raise TfeError(
                f"--out would overwrite {self._path}, which holds results for other completions or tasks, "
                "or from another level, timer, card or verifier; give another name, or delete it."
            )

    def add(self, results: Iterable[Result]) -> None:
        self._file.truncate(self._whole_bytes)
        self._whole_bytes += self._file.write(self._lines(results))
        self._file.flush()
        os.fsync(self._file.fileno())

    def finish(self, results: Iterable[Result]) -> None:
        """Leave these and no others."""
        write_atomically(self._path, self._lines(results))

    def _read(self, line: bytes) -> None:
        if not (mark := _MARK.match(line)):
            if line.strip():
                raise _foreign(self._path)
        elif (version := int(mark[1])) > FORMAT:
            raise TfeError(f"{self._path} has format {version} and this tfe-trl reads {FORMAT}: upgrade tfe-trl.")
        else:
            with suppress(ValueError, RecursionError):  # a damaged line is scored again
                result = json.loads(line)
                del result[_FORMAT_FIELD]
                if "inputs" in result:
                    self._inputs.add(str(result["inputs"]))
                if result.pop("seal", None) == self._seal_of(result):
                    self.earlier.append(result)

    def _lines(self, results: Iterable[Result]) -> bytes:
        lines = (json.dumps({_FORMAT_FIELD: FORMAT, **each, "seal": self._seal_of(each)}) for each in results)
        return "".join(f"{line}\n" for line in lines).encode()

    def _seal_of(self, result: Result) -> str:
        return self._seal.of(_FORMAT_FIELD, json.dumps(result))


@contextmanager
def opened(path: Path, completions: Path) -> Iterator[ResultsFile]:
    """Refuses any file but an empty one and an earlier one of its own."""
    if path.exists() and path.samefile(completions):
        raise TfeError(f"--out would overwrite the completions in {completions}; give another name.")
    if path.exists() and not path.is_file():
        raise _foreign(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise TfeError(f"Cannot write {path}: {error.strerror}.") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TfeError(f"Another `tfe-trl eval` is writing {path}; wait for it, or give another name.") from None
        except OSError:  # some file systems have no locks
            pass
        yield ResultsFile(path, file)


def _foreign(path: Path) -> TfeError:
    return TfeError(f"--out would overwrite {path}, which holds what `tfe-trl eval` did not write; give another name.")
