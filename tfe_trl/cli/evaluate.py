"""`tfe-trl eval`: the figures for a file of completions, for a person or a program."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from tfe_trl.cli.listing import aligned
from tfe_trl.cli.verify import MISTAKE
from tfe_trl.errors import TfeError
from tfe_trl.evaluation import results_file
from tfe_trl.evaluation.figures import Figures, summarise
from tfe_trl.evaluation.results import ACCIDENTS, of_bad_row
from tfe_trl.evaluation.rows import BadRow, Sample, read_rows
from tfe_trl.printable import printable
from tfe_trl.reward.gate import Gate
from tfe_trl.runs.journal.reader import counted
from tfe_trl.runs.journal.writer import record_file
from tfe_trl.spec.calls import check_form
from tfe_trl.store.table import fingerprint

_JSON_FORMAT = 1
_FAST_IN_TABLE = ("fast_0", "fast_1", "fast_2")


def evaluate(
    file: Annotated[Path, typer.Argument(help="JSONL with `key` and `completion` on each line. No code in it is run.")],
    k: Annotated[str, typer.Option("--k", help="The K of each pass@K, such as 1,8.")] = "1",
    perf: Annotated[str | None, typer.Option(help="gpu or gpu:N times what passes, for fast_P.")] = None,
    level: Annotated[str, typer.Option(help="quick, or proof to have Lean check it too.")] = "quick",
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write each row's result here, and resume from it.")] = None,
    form: Annotated[
        str | None, typer.Option(help="kernel or program, for rows without `form`. Default: the task's.")
    ] = None,
) -> None:
    """Score a file of completions, by task and family. Exits with 2 if a row is bad, after scoring the others."""
    from tfe_trl.evaluation.scoring import score_all  # which would have every command load NumPy

    ks = _ks(k)
    if perf is not None and not re.fullmatch(r"none|gpu(:.+)?", perf):
        raise TfeError(f"--perf must be gpu, gpu:N or none, not {perf!r}.")
    check_form(form)
    gate = Gate(level, 0.0, None if perf == "none" else perf)
    rows = read_rows(file, form)
    bad_rows = [row for row in rows if isinstance(row, BadRow)]
    for row in bad_rows:
        _tell(f"Error: {file}, line {row.row}: {row.fault}")
    with results_file.opened(out, file) if out else nullcontext() as kept:
        scored = score_all([row for row in rows if isinstance(row, Sample)], gate, kept)
        results = sorted([*(each.result for each in scored), *map(of_bad_row, bad_rows)], key=lambda each: each["row"])
        if kept:
            kept.finish(results)
    mark = fingerprint(*(each.result["inputs"] for each in scored))
    run = record_file(gate.folder, mark, [(each.rollout, each.score) for each in scored])

    figures = summarise(rows, results, ks, is_timed=gate.stopwatch is not None)
    reused = sum(each.is_reused for each in scored)
    if as_json:
        typer.echo(
            json.dumps({"format": _JSON_FORMAT, "level": level, "run": run, "reused": reused, **figures}, indent=2)
        )
    else:
        typer.echo(printable(_table(figures)))
    for caveat in _caveats(figures, ks):
        typer.echo(f"Warning: {caveat}", err=as_json)  # they stay with a table that is saved
    if out:
        _tell(f"Wrote {counted(len(results), 'result')} to {out}" + f", which already had {reused:,}" * bool(reused))
    if run:
        _tell(f"To see why answers failed: tfe-trl report --run {run}")
    raise typer.Exit(MISTAKE if bad_rows else 0)


def _ks(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(re.fullmatch(r"[1-9][0-9]{0,5}", word) for word in words):
        raise TfeError(f"--k takes whole numbers from 1 to 999999 with commas between, such as 1,8, not {text!r}.")
    return sorted(set(map(int, words)))


def _tell(text: str) -> None:
    typer.echo(printable(text), err=True)


def _table(figures: Figures) -> str:
    rates = [name for name in figures if name.startswith("pass@") or name in _FAST_IN_TABLE]

    def line(title: str, of: Figures) -> list[str]:
        shares = ["-" if of[name] is None else f"{of[name]:.1%}" for name in rates]
        return [title, f"{of['samples']:,}", f"{of['passed']:,}", *shares]

    lines = [["family and task", "samples", "passed", *rates]]
    for family in figures["by_family"]:
        lines.append(line(family["family"], family))
        lines += [line(f"  {task['key']}", task) for task in figures["by_task"] if task["family"] == family["family"]]
    lines.append(line(f"all ({counted(figures['tasks'], 'task')})", figures))
    return "\n".join([*aligned(lines), "", ", ".join(f"{count:,} {kind}" for kind, count in figures["kinds"].items())])


def _caveats(figures: Figures, ks: list[int]) -> Iterator[str]:
    for k in ks:
        if short := [task for task in figures["by_task"] if task["samples"] < k]:
            fewest = min(short, key=lambda task: task["samples"])
            yield (
                f"There is no overall pass@{k}: fewer than {k} samples in {counted(len(short), 'task')}, "
                f"such as {fewest['key']} with {fewest['samples']}."
            )
    if lost := sum(row["key"] is None for row in figures["bad_rows"]):
        yield f"The figures leave out {counted(lost, 'bad row')} whose task is unknown, so they may be too high."
    if failed := len(figures["bad_rows"]) - lost:
        yield f"The figures count {counted(failed, 'bad row')} without a completion as not passed."
    if accidents := sum(figures["kinds"].get(kind, 0) for kind in ACCIDENTS):
        yield f"TIMEOUT or ERROR, in {counted(accidents, 'sample')}, counts as not passed. Another run tries again."
    if untimed := figures["untimed"]:
        yield f"fast_P counts {counted(untimed, 'sample')} that passed as slow, since no speed-up could be measured."
