"""Adding one call's scores to a run's tables, whose bounds never cost a task its fastest kernel."""

from __future__ import annotations

import math
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence

from tfe_trl.answer.python_text import lines_of
from tfe_trl.runs.journal.records import OF_PROGRAM, task_name
from tfe_trl.runs.scores import Rollout, Score, costs, winners
from tfe_trl.spec.encoding import dumps
from tfe_trl.spec.problem import Problem

MAX_SPANS = 2048
MAX_BYTES = 256 << 20
MAX_TASKS = 32_768
KERNELS_PER_TASK = 16  # for each card: the fastest, and others in case Lean cannot prove it
KERNELS_DROPPED_AT_ONCE = 256
MAX_REASONS = 500
MESSAGE_CHARACTERS, PATTERN_CHARACTERS, LINE_CHARACTERS, EXCERPT_LINES = 1000, 200, 200, 17

_SIZE_PRAGMAS = ("page_count", "freelist_count", "page_size")
_PARTICULARS = (
    (re.compile(r"^(?:With [^:]*: )?(?:At (?:\w+ = \d+, )+(?:with .*?, (?!\d))?)?"), ""),
    (re.compile(r"\b[A-Z]\w*\[[-\d, ]*\]"), "an element"),
    (re.compile(r"\b(reads|writes) [A-Z]\w*"), r"\1 a tensor"),
    (re.compile(r"\bprogram (?:\d+|\([\d, ]+\))"), "a program"),
    (re.compile(r"(?<![\w.])-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?!\w)"), "…"),
    (re.compile(r"…\.$"), "…"),
)


def add_call(
    database: sqlite3.Connection, step: int, origin: str | None, judged: Sequence[tuple[Rollout, Score]]
) -> None:
    span, has_room = _span(database, step, origin), not _is_full(database)
    totals = defaultdict(float, costs(score for _, score in judged))
    names = {address: task_name(spec) for address, spec in {id(r.spec): r.spec for r, _ in judged}.items()}
    for rollout, score in judged:
        totals[score.report.kind] += 1
        totals["reward"] += score.reward
        totals["cache_hits"] += score.report.cache_hit
        paid = score.report.verdict == "PASS" and score.reward > 0
        if paid and rollout.baseline is not None:
            totals["speedups"] += 1
            totals["log_speedup"] += math.log(score.reward)
        task = _add_task(database, names[id(rollout.spec)], rollout.spec, score, has_room, paid)
        if not paid:
            _add_reason(database, step, rollout, score)
        elif task is not None:
            _add_kernel(database, step, task, rollout, score)
    database.executemany(
        "INSERT INTO totals VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
        [(span, str(name), value) for name, value in totals.items() if value],
    )
    _make_room(database)


def pattern(message: str) -> str:
    """What messages about one kind of fault have in common: the first line, without shapes, tensors and numbers."""
    text = message[:MESSAGE_CHARACTERS].partition("\n")[0]
    for particular, general in _PARTICULARS:
        text = particular.sub(general, text)
    return text[:1].upper() + text[1:PATTERN_CHARACTERS]


def _span(database: sqlite3.Connection, step: int, origin: str | None) -> int:
    """The span that holds `step`. When spans run out, neighbours merge."""
    database.execute(
        """INSERT INTO run VALUES (1, :now, :step, :step, 1, :origin) ON CONFLICT DO UPDATE SET
        first_step = min(first_step, :step), last_step = max(last_step, :step), origin = coalesce(origin, :origin)""",
        {"now": time.time(), "step": step, "origin": origin},
    )
    ((width,),) = database.execute("SELECT max(1, width) FROM run")
    while (step - 1) // width >= MAX_SPANS:
        merged = database.execute("SELECT span / 2, name, sum(value) FROM totals GROUP BY 1, 2").fetchall()
        database.execute("DELETE FROM totals")
        database.executemany("INSERT INTO totals VALUES (?, ?, ?)", merged)
        width *= 2
        database.execute("UPDATE run SET width = ?", (width,))
    return int((step - 1) // width)


def _count(database: sqlite3.Connection, table: str) -> int:
    return int(database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def _add_task(
    database: sqlite3.Connection, task: str, spec: Problem, score: Score, has_room: bool, paid: bool
) -> str | None:
    """The task's name in the other tables, unless there is no room for it. For one that was paid there always is."""
    passed = score.report.verdict == "PASS"
    update = "UPDATE tasks SET rollouts = rollouts + 1, passed = passed + ? WHERE task = ?"
    if database.execute(update, (passed, task)).rowcount == 0:
        if not paid and (not has_room or _count(database, "tasks") >= MAX_TASKS):
            return None
        database.execute("INSERT INTO tasks VALUES (?, ?, 1, ?, ?)", (task, spec.key, passed, dumps(spec)))
    return task


def _add_kernel(database: sqlite3.Connection, step: int, task: str, rollout: Rollout, score: Score) -> None:
    latency = score.latency
    group = (task, latency.timer, latency.card or "") if latency else (task, "", "")
    microseconds = latency.microseconds if latency else None
    if microseconds is not None:
        baseline_us = None if rollout.baseline is None else score.reward * microseconds
        database.execute(
            """INSERT INTO speeds VALUES (?, ?, ?, 1, ?, ?, ?) ON CONFLICT DO UPDATE SET
            timed = timed + 1, log_us = log_us + excluded.log_us, best_us = min(best_us, excluded.best_us),
            baseline_us = coalesce(baseline_us, excluded.baseline_us)""",
            (*group, math.log(microseconds), microseconds, baseline_us),
        )
    identity, text = score.report.identity, score.report.text
    if rollout.is_program:  # its kernel's text would lose the launch
        fastest = (f"{each.identity}:{each.choice}" for each in winners(score.configs) or [score.report])
        identity, text = OF_PROGRAM + " ".join(sorted(fastest)), _storable(rollout.source)
    # A perf function sees the source, and may give two sources of one kernel two latencies.
    database.execute(
        """INSERT INTO kernels VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        latency_us = excluded.latency_us, step = excluded.step, text = excluded.text
        WHERE excluded.latency_us < latency_us""",
        (*group, identity, microseconds, step, text),
    )
    database.execute(
        """DELETE FROM kernels WHERE rowid IN (SELECT rowid FROM kernels WHERE task = ? AND timer = ? AND card = ?
        AND (identity LIKE ?) = ? ORDER BY latency_us, step DESC LIMIT -1 OFFSET ?)""",
        (*group, f"{OF_PROGRAM}%", rollout.is_program, KERNELS_PER_TASK),
    )


def _make_room(database: sqlite3.Connection) -> None:
    """Runners-up go, those furthest from first place first. The fastest kernel of a task stays."""
    drop = """DELETE FROM kernels WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, row_number() OVER (
        PARTITION BY task, timer, card ORDER BY latency_us, step DESC) AS place FROM kernels)
        WHERE place > 1 ORDER BY place DESC LIMIT ?)"""
    while _is_full(database) and database.execute(drop, (KERNELS_DROPPED_AT_ONCE,)).rowcount:
        pass


def _is_full(database: sqlite3.Connection) -> bool:
    pages, free, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZE_PRAGMAS)
    return bool((pages - free) * size > MAX_BYTES)


def _add_reason(database: sqlite3.Connection, step: int, rollout: Rollout, score: Score) -> None:
    """By the Space-Saving algorithm: a new reason takes over the weight of the rarest, so a common one gets in."""
    report = score.report
    message = _storable(report.message[:MESSAGE_CHARACTERS])
    # Why a verified kernel was not paid comes last in its message.
    group = (str(report.kind), pattern(message.rpartition("\n")[2] if report.verdict == "PASS" else message))
    update = "UPDATE reasons SET count = count + 1, weight = weight + 1 WHERE kind = ? AND pattern = ?"
    if database.execute(update, group).rowcount:
        return
    weight = 0
    if _count(database, "reasons") >= MAX_REASONS:
        rarest, weight = database.execute("SELECT rowid, min(weight) FROM reasons").fetchone()
        database.execute("DELETE FROM reasons WHERE rowid = ?", (rarest,))
    database.execute(
        "INSERT INTO reasons VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, ?)",
        (*group, weight + 1, rollout.spec.key, step, message, report.line, *_excerpt(rollout.source, report.line)),
    )


def _excerpt(source: str, line: int | None) -> tuple[int, str]:
    """The lines round the one at fault, and the number of the first."""
    first = max(1, (line or 1) - EXCERPT_LINES * 2 // 3)
    lines = lines_of(source)[first - 1 :][:EXCERPT_LINES]
    return first, _storable("\n".join(text[:LINE_CHARACTERS] for text in lines).rstrip())


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # SQLite refuses a lone surrogate
