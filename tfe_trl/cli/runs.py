"""The commands that read a training run: runs, report and export."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from tfe_trl.errors import TfeError
from tfe_trl.printable import printable
from tfe_trl.project import LOCK_NAME, cache_folder, find_project
from tfe_trl.runs.export import choosing, importing
from tfe_trl.runs.export.choosing import Choice
from tfe_trl.runs.export.packages import Entry, Export
from tfe_trl.runs.journal import files, shelf
from tfe_trl.runs.journal.reader import Run, counted, find_run, read_run
from tfe_trl.runs.journal.records import Kernel
from tfe_trl.runs.report import MARK, page
from tfe_trl.spec.lock import read_lock
from tfe_trl.spec.lookup import get
from tfe_trl.writing import write_with_folders

SOME_NOT_PROVED = 3  # as for UNKNOWN
SILENT_SECONDS = 15.0

_Run = Annotated[str | None, typer.Option(help="A name from `tfe-trl runs`, or a run's file. Default: the latest.")]


def runs(
    delete: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Delete this run and its kernels; may be repeated.")
    ] = None,
) -> None:
    """List the recorded runs, the latest first. Nothing but --delete ever removes one."""
    cache = cache_folder()
    found = shelf.runs(cache)
    if delete:
        if unknown := [name for name in delete if name not in found]:
            raise TfeError(f"There is no run {unknown[0]!r}, so nothing was deleted; `tfe-trl runs` lists them.")
        for name in dict.fromkeys(delete):
            shelf.delete(cache, name)
            _say(f"Deleted run {name}.")
        return
    for name, paths in found.items():
        try:
            run = read_run(paths)
        except TfeError as error:
            _say(f"{name}  cannot be read\n  {error}")
        else:
            written = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.written))
            _say("\n  ".join([f"{name}  {written}  {run}", *run.damage]))
    if not found:
        _say(f"There are no runs in {files.runs_folder(cache)}. tfe.KernelReward records each training run.")


def report(
    file: Annotated[Path, typer.Argument(help="The page to write.")] = Path("tfe-report.html"), run: _Run = None
) -> None:
    """Write one HTML page about a run: its verdicts, speed-ups, commonest failures and savings."""
    recorded = _opened(find_run(cache_folder(), run))
    if file.exists() and not (file.is_file() and MARK.encode() in file.read_bytes()):
        raise TfeError(f"{file} exists and is not a report; give another name.")
    write_with_folders(file, page(recorded).encode())
    _say(f"Wrote run {recorded.name} ({recorded}) to {file}")


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an export to finish.")],
    run: _Run = None,
    key: Annotated[list[str] | None, typer.Option(help="Export only this task; may be repeated.")] = None,
    level: Annotated[str, typer.Option(help="proof, or quick to export without Lean and its certificates.")] = "proof",
) -> None:
    """Prove each task's fastest answer in Lean, and write it with a launcher and its certificate.

    Exits with 3 if a task has verified kernels and none of them could be proved.
    """
    cache, project = cache_folder(), find_project()
    paths = find_run(cache, run)
    recorded = _opened(paths)
    lock = read_lock(project / LOCK_NAME) if project and (project / LOCK_NAME).exists() else {}
    choices = choosing.choices(recorded, lock)
    if not choices:
        raise TfeError(f"Run {recorded.name} ({recorded}) has no verified kernel to export.")
    unsolved = len(recorded.tasks) - len(choices)
    if key:
        choices, unsolved = _only(choices, key), 0
    importing.check_name(folder)
    # A run that was given by its file may be of another project, whose alarms are beside its runs.
    alarmed_in = {cache, *(path.absolute().parents[1] for path in paths if path.absolute().parent.name == files.FOLDER)}
    target = Export(folder, recorded.name, alarmed_in, level)
    left = target.left_of(choices)
    _say(f"Proving the fastest kernels of run {recorded.name}: {recorded}.")
    if kept := len(choices) - len(left):
        _say(f"Keeping {counted(kept, 'task')} that {folder} already has.")
    with _signs_of_life():
        for choice, entry in target.add(left, lambda key, kernel: _say(f"Proving {key}: {_described(kernel)}")):
            _say(_outcome(choice, entry, folder))
    exported = kept + sum(choice.proved is not None for choice in left)
    _say(f"Exported {exported} of {counted(len(choices), 'task')} to {folder}.")
    if packages := target.packages():
        _say(f"To launch one: {importing.example(folder, packages[0])}")
    if unsolved:
        typer.echo(f"The run has no verified kernel for {counted(unsolved, 'other task')}.")
    if exported < len(choices):
        raise typer.Exit(SOME_NOT_PROVED)


def _say(text: str) -> None:
    typer.echo(printable(text))


def _opened(paths: list[Path]) -> Run:
    run = read_run(paths)
    for loss in run.damage:
        _say(loss)
    return run


@contextmanager
def _signs_of_life() -> Iterator[None]:
    """One proof can take minutes."""
    start, done = time.monotonic(), threading.Event()

    def tell() -> None:
        while not done.wait(SILENT_SECONDS):
            typer.echo(f"Still proving, after {time.monotonic() - start:,.0f} s.", err=True)

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    try:
        yield
    finally:
        done.set()
        teller.join()


def _only(choices: list[Choice], keys: list[str]) -> list[Choice]:
    known = {choice.key for choice in choices}
    wanted = {key if key in known else get(key).key for key in keys}  # only the lock knows abbreviations
    if missing := sorted(wanted - known):
        raise TfeError(f"The run has no verified kernel for {missing[0]}; `tfe-trl report` shows its tasks.")
    return [choice for choice in choices if choice.key in wanted]


def _outcome(choice: Choice, entry: Entry, folder: Path) -> str:
    lines = [f"{choice.proved.report.kind if choice.proved else 'NOT EXPORTED'}  {choice.key}"]
    if choice.objection:
        lines.append(choice.objection)
    for (kernel, _, report, _), noted in zip(choice.passed_over, entry["passed_over"], strict=True):
        reason = report.message.partition("\n")[0]
        lines.append(f"passed over {_described(kernel)}, which is {report.verdict} {report.kind}: {reason}")
        if noted["source"]:
            at_fault = f", and line {report.line} is at fault" if report.line else ""
            lines.append(f"  its text is in {folder / noted['source']}{at_fault}")
    if choice.proved:
        lines.append(f"wrote {_described(choice.proved.kernel)} to {folder / entry['package']}")
        if not choice.is_locked:
            lines.append(f"its spec is the run's own: there is no {LOCK_NAME} with this key to compare it with")
    return "\n  ".join(lines)


def _described(kernel: Kernel) -> str:
    latency = "not timed" if kernel.latency_us is None else f"{kernel.latency_us:,.1f} µs"
    card = f" on {kernel.card}" if kernel.card else ""
    return f"the {'program' if kernel.is_program else 'kernel'} of step {kernel.step:,} ({latency}{card})"
