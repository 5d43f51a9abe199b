"""`tfe-trl lemmas`: what is in the Lemma Hub."""

from __future__ import annotations

import textwrap
from typing import Annotated

import typer

from tfe_trl.spec.project import cache_folder

_STATEMENT_WIDTH = 100


def lemmas(
    prune: Annotated[bool, typer.Option("--prune", help="Drop all but your own lemmas that have been reused.")] = False,
) -> None:
    """List the lemmas that the proof level has stored, those that saved most first."""
    from tfe_trl.proof.library import find_library
    from tfe_trl.store.hub import Hub
    from tfe_trl.store.seal import user_seal

    hub = Hub(cache_folder(), find_library().version, user_seal())
    if prune:
        typer.echo(f"Dropped: {hub.prune()}")
    entries = sorted(hub.entries(), key=lambda pair: (pair[1] * pair[0].seconds, pair[0].seconds), reverse=True)
    if not entries:
        typer.echo('There are no lemmas. Kernels that are PROVED at level="proof" add them.')
        return
    typer.echo(f"{'hits':>6}  {'seconds':>7}  statement")
    for entry, hits in entries:
        typer.echo(f"{hits:>6}  {entry.seconds:>7.3f}  {_shortened(entry.lemma.statement)}")
    saved = sum(entry.seconds * hits for entry, hits in entries)
    typer.echo(f"Lemmas: {len(entries)}, hits: {sum(hits for _, hits in entries)}, saved: {saved:.1f} s, in {hub.path}")


def _shortened(statement: str) -> str:
    """From the end, where the conclusion is."""
    return textwrap.shorten(statement[::-1], _STATEMENT_WIDTH, placeholder=" …")[::-1]
