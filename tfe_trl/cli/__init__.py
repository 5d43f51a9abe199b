"""The `tfe-trl` command."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

import typer

from tfe_trl.cli import doctor, lemmas, models, runs, verify
from tfe_trl.cli.text import printable
from tfe_trl.errors import TfeError

USAGE_ERROR = 2

app = typer.Typer(
    help="Turn a model's layers into Triton tasks, and verify kernels for them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # keys such as layers[*] would be read as markup
)
_COMMANDS: list[Callable[..., None]] = [
    models.pull, models.tasks, models.show, models.dataset, verify.verify, lemmas.lemmas,
    runs.runs, runs.report, runs.export, doctor.doctor,
]  # fmt: skip
for command in _COMMANDS:
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="tfe-trl")
    except (TfeError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(USAGE_ERROR)
    except Exception:  # Python's own status for this, 1, would read as FAILED
        print(printable(traceback.format_exc()), file=sys.stderr)
        sys.exit(USAGE_ERROR)
