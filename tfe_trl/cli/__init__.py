"""The `tfe-trl` command."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from tfe_trl.cli import doctor, evaluate, lemma_hub, models, runs, verify
from tfe_trl.errors import TfeError
from tfe_trl.printable import printable
from tfe_trl.project import cache_folder
from tfe_trl.runs.journal import shelf

app = typer.Typer(
    help="Turn a model's layers into Triton tasks, and verify kernels for them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # keys such as layers[*] would be read as markup
)
_COMMANDS: list[Callable[..., None]] = [
    models.pull, models.add, models.tasks, models.show, models.dataset, verify.verify, lemma_hub.lemmas,
    runs.runs, runs.report, runs.export, doctor.doctor,
]  # fmt: skip
for command in _COMMANDS:
    app.command()(command)
app.command("eval")(evaluate.evaluate)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"tfe-trl {version('tfe-trl')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    shelf.rescue(cache_folder())


def main() -> None:
    try:
        app(prog_name="tfe-trl")
    except (TfeError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(verify.MISTAKE)
    except Exception:  # Python's own status for this, 1, would read as FAILED
        print(printable(traceback.format_exc()), file=sys.stderr)
        sys.exit(verify.MISTAKE)
