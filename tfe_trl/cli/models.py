"""The commands that turn models into tasks: pull, tasks, show and dataset."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tfe_trl.spec.lock import Release, read_lock
from tfe_trl.spec.lookup import get, layer_ranges
from tfe_trl.spec.project import lock_path
from tfe_trl.spec.prompt import describe


def pull(
    model: Annotated[str, typer.Argument(help="A model on the Hugging Face Hub, or its local folder.")],
    config: Annotated[Path | None, typer.Option(help="Read this config.json instead of the model's own.")] = None,
) -> None:
    """Trace a model's modules and lock their specs in tfe.lock. No weights are read."""
    from tfe_trl.datasets_builder.pull import pull as pull_model

    pulled = pull_model(model, config)
    typer.echo(f"Locked {pulled.model}@{pulled.version} in {pulled.lock}")
    _list(pulled.release)


def tasks() -> None:
    """List the locked tasks, and the nodes that have none."""
    for versions in read_lock(lock_path()).values():
        for release in versions.values():
            _list(release)


def show(key: Annotated[str, typer.Argument(help="MODEL@VERSION:node; the version may be left out.")]) -> None:
    """Print a task: its definition, tensors, domain, launch and signature."""
    typer.echo(describe(get(key)))


def dataset(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
    key: Annotated[list[str] | None, typer.Option(help="Write only this task; may be repeated.")] = None,
) -> None:
    """Write the locked tasks, each with a verified baseline kernel, for datasets.load_dataset(DIR)."""
    from tfe_trl.datasets_builder.dataset import build_dataset

    keys = build_dataset(folder, key or None)
    typer.echo(f"Wrote {len(keys)} tasks to {folder}")


def _list(release: Release) -> None:
    width = max((len(node.spec.key) for node in release.nodes.values()), default=0)
    for node in release.nodes.values():
        layers = f"layers {layer_ranges(node.layers)}" if node.layers else ""
        typer.echo(f"{node.spec.key:{width}}  {node.spec.family:10}  {layers}".rstrip())
    for name, why in release.skipped.items():
        typer.echo(f"  no task for {name}: {why}")
