"""Reading a JSONL file of completions, in which a bad row costs no other."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tfe_trl.answer.completion.reading import Answer, read_answer
from tfe_trl.errors import TfeError
from tfe_trl.reward.trainer import generated
from tfe_trl.runs.journal.records import task_name
from tfe_trl.spec import Problem, resolve
from tfe_trl.spec.calls import PROGRAM, form_of
from tfe_trl.store.table import fingerprint

_FORM = "Give UTF-8 text with one JSON object on each line, which has `key` and `completion`."
_OPEN_ARRAY = re.compile(r"\[\s*(?:\{.*[^\]])?")  # the first line of one that takes several


@dataclass(frozen=True)
class Task:
    spec: Problem
    name: str  # the same however a row spells its key


@dataclass(frozen=True)
class Sample:
    row: int  # its line in the file
    task: Task
    answer: Answer
    digest: str  # of the whole completion, which is not kept, and of what was read from it
    is_program: bool = False


@dataclass(frozen=True)
class BadRow:
    row: int
    task: Task | None
    fault: str


def read_rows(path: Path, form: str | None = None) -> list[Sample | BadRow]:
    """Raises unless at least one can be scored. `form` is for the rows that name none."""
    rows: list[Sample | BadRow] = []
    look_up = cache(_task)  # each lookup reads the lock
    try:
        with path.open("rb") as file:
            for number, line in enumerate((line for chunk in file for line in chunk.splitlines()), 1):
                try:
                    text = line.decode("utf-8-sig").strip()
                except UnicodeDecodeError:
                    rows.append(BadRow(number, None, "It is not UTF-8 text."))
                    continue
                if not rows and _OPEN_ARRAY.fullmatch(text):  # its last item would pass for a row
                    raise TfeError(f"{path} is a JSON array. {_FORM}")
                if text:
                    rows.append(_row(number, text, look_up, form))
    except OSError as error:
        raise TfeError(f"Cannot read {path}: {error.strerror}.") from None
    if not any(isinstance(row, Sample) for row in rows):
        cause = next((f"Line {row.row}: {row.fault}" for row in rows if isinstance(row, BadRow)), "It is empty.")
        raise TfeError(f"No row of {path} can be scored. {cause}\n{_FORM}")
    return rows


def _task(named: str) -> Task | str:
    """Or why there is none."""
    try:
        spec = resolve(named)
    except TfeError as error:
        return str(error)
    return Task(spec, task_name(spec))


def _row(number: int, text: str, look_up: Callable[[str], Task | str], form: str | None) -> Sample | BadRow:
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        return BadRow(number, None, f"It is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}).")
    except (ValueError, RecursionError):
        return BadRow(number, None, "It is nested too deeply, or has too long a number.")
    if not isinstance(fields, dict):
        return BadRow(number, None, f"It is a JSON {'array' if isinstance(fields, list) else 'value'}, not an object.")
    named, completion = fields.get("spec") or fields.get("key"), fields.get("completion")
    if not isinstance(named, str):
        return BadRow(number, None, "It names no task: give a string as `key` or `spec`.")
    if isinstance(task := look_up(named), str):
        return BadRow(number, None, task)
    if not _is_completion(completion):
        return BadRow(number, task, "It has no `completion` that is a string or a list of chat messages.")
    try:
        is_program = form_of(task.spec, form if fields.get("form") is None else fields["form"]) == PROGRAM
    except TfeError as error:
        return BadRow(number, task, str(error))
    answer = read_answer(generated(completion, fields.get("prompt"), None, None), is_program)
    digest = fingerprint(json.dumps(completion), answer.source, str(answer.excuse), *[PROGRAM] * is_program)
    return Sample(number, task, answer, digest, is_program)


def _is_completion(value: Any) -> bool:
    """The reward takes anything else for an empty answer, which would hide a mistake in the file."""
    messages = value if isinstance(value, list) else [value]
    return isinstance(value, str) or all(isinstance(m, dict) and m.keys() & {"role", "content"} for m in messages)
