"""The commands that read a training run: runs, report and export."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfe_trl.cli.text import printable
from tfe_trl.errors import TfeError
from tfe_trl.reward.journal import files
from tfe_trl.reward.journal.reader import Kernel, counted, find_run, read_run
from tfe_trl.spec.files import write_atomically
from tfe_trl.spec.lock import read_lock
from tfe_trl.spec.lookup import get
from tfe_trl.spec.project import LOCK_NAME, cache_folder, find_project

if TYPE_CHECKING:
    from tfe_trl.reward.export.choosing import Choice

SOME_NOT_PROVED = 3  # as for UNKNOWN

_Run = Annotated[str | None, typer.Option(help="A name from `tfe-trl runs`, or a run's file. Default: the latest.")]


def runs() -> None:
    """List the recorded runs, the latest first."""
    found = files.run_files(cache_folder())
    for file in found:
        try:
            run = read_run(file)
        except TfeError:
            typer.echo(f"{printable(file.stem)}  cannot be read")
        else:
            typer.echo(f"{printable(run.name)}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(run.written))}  {run}")
    if not found:
        typer.echo("There are no runs. tfe.KernelReward records each training run.")


def report(
    file: Annotated[Path, typer.Argument(help="The page to write.")] = Path("tfe-report.html"), run: _Run = None
) -> None:
    """Write one HTML page about a run: its verdicts, speed-ups, commonest failures and savings."""
    from tfe_trl.cli.report import MARK, page

    recorded = read_run(find_run(cache_folder(), run))
    if file.exists() and not (file.is_file() and MARK.encode() in file.read_bytes()):
        raise TfeError(f"{file} exists and is not a report; give another name.")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, page(recorded).encode())
    typer.echo(printable(f"Wrote run {recorded.name} ({recorded}) to {file}"))


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    run: _Run = None,
    key: Annotated[list[str] | None, typer.Option(help="Export only this task; may be repeated.")] = None,
) -> None:
    """Prove each task's fastest kernel in Lean, and write it with a launcher and its certificate.

    Exits with 3 if a task has verified kernels and none of them could be proved.
    """
    from tfe_trl.reward.export import choosing
    from tfe_trl.reward.export.folder import export as write

    cache, project = cache_folder(), find_project()
    recorded = read_run(find_run(cache, run))
    lock = read_lock(project / LOCK_NAME) if project and (project / LOCK_NAME).exists() else {}
    choices = choosing.choices(recorded, lock)
    if not choices:
        raise TfeError(f"Run {recorded.name} ({recorded}) has no verified kernel to export.")
    unsolved = len(recorded.tasks) - len(choices)
    if key:
        choices, unsolved = _only(choices, key), 0
    typer.echo(printable(f"Proving the fastest kernels of run {recorded.name}: {recorded}."))
    for choice, package in write(folder, recorded.name, choices, cache):
        typer.echo(printable(_outcome(choice, package and folder / package)))
    exported = sum(choice.proved is not None for choice in choices)
    typer.echo(f"Exported {exported} of {counted(len(choices), 'task')} to {folder}.")
    if unsolved:
        typer.echo(f"The run has no verified kernel for {counted(unsolved, 'other task')}.")
    if exported < len(choices):
        raise typer.Exit(SOME_NOT_PROVED)


def _only(choices: list[Choice], keys: list[str]) -> list[Choice]:
    known = {choice.key for choice in choices}
    wanted = {key if key in known else get(key).key for key in keys}  # only the lock knows abbreviations
    if missing := sorted(wanted - known):
        raise TfeError(f"The run has no verified kernel for {missing[0]}; `tfe-trl report` shows its tasks.")
    return [choice for choice in choices if choice.key in wanted]


def _outcome(choice: Choice, package: Path | str | None) -> str:
    lines = [f"{'PROVED' if choice.proved else 'NOT EXPORTED'}  {choice.key}"]
    if choice.objection:
        lines.append(choice.objection)
    for kernel, report in choice.passed_over:
        reason = report.message.partition("\n")[0]
        lines.append(f"passed over {_described(kernel)}, which is {report.verdict} {report.kind}: {reason}")
    if choice.proved:
        lines.append(f"wrote {_described(choice.proved.kernel)} to {package}")
        if not choice.is_locked:
            lines.append(f"its spec is the run's own: there is no {LOCK_NAME} with this key to compare it with")
    return "\n  ".join(lines)


def _described(kernel: Kernel) -> str:
    latency = "not timed" if kernel.latency_us is None else f"{kernel.latency_us:,.1f} µs"
    return f"the kernel of step {kernel.step:,} ({latency}{f' on {kernel.card}' if kernel.card else ''})"
