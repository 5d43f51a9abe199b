"""The commands that turn models into tasks: pull, add, tasks, show and dataset."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from tfe_trl.cli import listing
from tfe_trl.errors import TfeError
from tfe_trl.printable import printable
from tfe_trl.project import lock_path
from tfe_trl.spec.lock import read_lock
from tfe_trl.spec.lookup import get
from tfe_trl.spec.prompt import describe

MOST_LISTED_MODELS = 3  # in full, on a terminal

Several = list[str] | None


def pull(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="A name on the Hugging Face Hub, a local folder or a config .json."),
    ],
    config: Annotated[
        list[Path] | None, typer.Option(help="Read this config.json instead of the model's own; one for each model.")
    ] = None,
    dtype: Annotated[Several, typer.Option(help="bf16, fp16 or fp32; may be repeated.")] = None,
    domain: Annotated[
        Several, typer.Option(metavar="M=LO..HI[@TIMED]", help="The sizes of a free dimension; M=default resets it.")
    ] = None,
    ranges: Annotated[
        Several,
        typer.Option("--range", metavar="X=LO..HI", help="The values of each input of this name; X=default resets it."),
    ] = None,
) -> None:
    """Trace models and lock their specs in tfe.lock. No weights are read.

    A model keeps the dtypes, domains and ranges that it is locked with, unless others are given.
    """
    from tfe_trl.datasets_builder.huggingface.pull import pull_all

    if config and len(config) != len(models) > 1:
        raise TfeError(f"There are {len(models)} models and {len(config)} --config: give one for each model, or none.")
    files = config[-len(models) :] if config else [None] * len(models)  # one model takes the last --config
    settings = (_names(values) or () for values in (dtype, domain, ranges))
    every = pull_all(list(zip(models, files, strict=True)), *settings)
    for pulled in every:
        typer.echo(f"Locked {pulled.model}@{pulled.version} in {pulled.lock}")
        typer.echo(listing.in_full(pulled.release) if len(every) == 1 else listing.totals(pulled.release))
        if pulled.replaces:
            typer.echo(
                f"  Some specs differ from {pulled.replaces}, which stays in the lock as it is. "
                f"Keys without a version, and new datasets, now mean {pulled.version}."
            )
        if pulled.adds_roundings:
            typer.echo(f"  {pulled.replaces} does not say which steps the model rounds, so it pays fewer kernels.")
    if len(every) > 1:
        typer.echo("`tfe-trl tasks MODEL` lists a model's tasks, and what none covers.")


def add(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Files with Model, get_inputs and get_init_inputs, or folders."),
    ],
    name: Annotated[str, typer.Option(help="The first part of each key, NAME@VERSION:STEM.")] = "local",
    library: Annotated[
        Several, typer.Option(metavar="OPS|all", help="The aten operations that an answer may leave to torch.")
    ] = None,
    tf32: Annotated[
        bool, typer.Option("--tf32", help="Let dots and convolutions round their operands to tf32.")
    ] = False,
) -> None:
    """Lock your own PyTorch code as tasks, and print their keys. The files are run.

    A file that gives no task is named with its reason, and stops no other. The status is then 1.
    """
    from tfe_trl.datasets_builder.added.adding import add_files

    refused = []

    def refuse(path: Path, why: str) -> None:
        refused.append(path)
        print(printable(f"No task for {path}: {why}."), file=sys.stderr)

    for spec in add_files(paths, name, library, tf32, refuse):
        typer.echo(spec.key)
    raise typer.Exit(int(bool(refused)))


def tasks(
    models: Annotated[Several, typer.Argument(metavar="[MODEL[@VERSION]]...", help="List only these.")] = None,
    summary: Annotated[
        bool | None,
        typer.Option("--summary/--full", help="One line a model: the default on a terminal, if there are many."),
    ] = None,
) -> None:
    """List the locked tasks with the modules that each covers, and the modules that none covers, with the reason."""
    lock = read_lock(lock_path())
    chosen = listing.versions_of(lock, models or list(lock))
    if summary or (summary is None and not models and len(lock) > MOST_LISTED_MODELS and sys.stdout.isatty()):
        typer.echo(listing.overview(lock, chosen))
        if summary is None:
            typer.echo("`tfe-trl tasks MODEL` lists one model's tasks, and --full lists all.")
        return
    for model, version in chosen:
        typer.echo(listing.in_full(lock[model][version]))


def show(
    key: Annotated[str, typer.Argument(help="MODEL@VERSION:node; the version may be left out.")],
    form: Annotated[str | None, typer.Option(metavar="kernel|program", help="What an answer is.")] = None,
) -> None:
    """Print a task: its definition, tensors, domain, launch and signature."""
    spec = get(key)
    typer.echo(printable(describe(spec, form)))
    if spec.module and spec.formula.rpartition("\n")[2] not in spec.module.source:
        typer.echo(f"Formula, as traced:\n{spec.formula}")


def dataset(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
    key: Annotated[Several, typer.Option(help="Write only this task; may be repeated.")] = None,
    family: Annotated[Several, typer.Option(help="Write only this family, such as norm; may be repeated.")] = None,
    difficulty: Annotated[Several, typer.Option(help="Write only easy, medium or hard; may be repeated.")] = None,
    dtype: Annotated[Several, typer.Option(help="Write only bf16, fp16 or fp32; may be repeated.")] = None,
    merge_duplicates: Annotated[
        bool, typer.Option("--merge-duplicates", help="Give one row to tasks that differ only in their keys.")
    ] = False,
    test_fraction: Annotated[float, typer.Option(help="Hold about this share of the graphs out, as `test`.")] = 0.0,
    warm_start: Annotated[
        bool, typer.Option("--warm-start", help="Add several verified kernels a task, for SFTTrainer.")
    ] = False,
    form: Annotated[
        str | None, typer.Option(metavar="kernel|program", help="What an answer is. An added task takes only programs.")
    ] = None,
) -> None:
    """Write the locked tasks for datasets.load_dataset(DIR), each pulled one with a verified baseline kernel."""
    from tfe_trl.datasets_builder.dataset import write_dataset
    from tfe_trl.datasets_builder.dataset.selection import select

    filters = _names(family), _names(difficulty), _names(dtype)
    chosen = select(read_lock(lock_path()), key or None, *filters, merge=merge_duplicates, form=form)
    splits = write_dataset(folder, chosen, test_fraction, warm_start, need_all=bool(key))
    written = [task for part in splits.values() for task in part]
    typer.echo(f"Wrote {len(written)} tasks to {folder}")
    for name, part in splits.items() if test_fraction else ():
        typer.echo(f"  {name}: {len(part)} tasks, {len({task.graph for task in part})} graphs")
    if merged := sum(len(task.sources) - 1 for task in written):
        typer.echo(f"  merged into them: {merged} duplicates")
    if repeats := len(written) - len({task.identity for task in written}):
        typer.echo(f"  duplicates among them: {repeats}; --merge-duplicates writes each task once")
    if missing := len(chosen) - len(written):
        typer.echo(f"  left out for lack of a verified kernel: {missing}; {folder / 'README.md'} lists them")


def _names(values: Several) -> Several:
    """An option may be repeated, or hold a list with commas."""
    return [name for value in values for name in value.split(",")] if values else None
