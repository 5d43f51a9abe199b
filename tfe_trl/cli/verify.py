"""`tfe-trl verify`: one file's verdict, for a person or a program."""

from __future__ import annotations

import ast
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfe_trl.cli.text import printable
from tfe_trl.errors import TfeError
from tfe_trl.spec.model import KERNEL_NAME, Spec

if TYPE_CHECKING:
    from tfe_trl.gym import StepResult

EXIT_STATUS = {"PASS": 0, "FAILED": 1, "UNKNOWN": 3}
_COLOURS = {"PASS": "green", "FAILED": "red", "UNKNOWN": "yellow"}


def verify(
    file: Annotated[Path, typer.Argument(help="Python source that defines `kernel`. It is read, never run.")],
    key: Annotated[str | None, typer.Option(help="The task. Default: the key in the file's @tfe.implements.")] = None,
    level: Annotated[str, typer.Option(help="quick, or proof to have Lean check it too.")] = "quick",
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
    script: Annotated[Path | None, typer.Option(help="Save the counterexample as a script for a GPU.")] = None,
) -> None:
    """Verify a kernel. Exits with 0 for PASS, 1 for FAILED, 3 for UNKNOWN and 2 for a mistake in the command."""
    from tfe_trl import gym

    source = _read(file)
    if script is not None and script.exists() and script.samefile(file):
        raise TfeError(f"--script would overwrite {file}; give another name.")
    env = gym.make(key or _annotated_key(source, file), level=level)
    result = env._judge(source)  # a file is all source, with no fences or thinking to look through
    if as_json:
        typer.echo(json.dumps(result.raw, indent=2))
    else:
        _describe(result)
    if script is not None:
        _save_script(script, source, env.reset().spec, result)
    raise typer.Exit(EXIT_STATUS[result.verdict])


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TfeError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TfeError(f"Cannot read {file}: it is not UTF-8 text.") from None


def _annotated_key(source: str, file: Path) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # a SyntaxWarning would print the file's text as it is
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise TfeError(f"{file} is not valid Python, so it names no task; give --key to see why.") from None
    kernels = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == KERNEL_NAME]
    for decorator in kernels[-1].decorator_list if kernels else []:
        match decorator:
            case ast.Call(func=ast.Attribute(attr="implements") | ast.Name(id="implements")):
                for value in decorator.args[:1] + [word.value for word in decorator.keywords if word.arg == "key"]:
                    if isinstance(value, ast.Constant) and isinstance(value.value, str):
                        return value.value
    raise TfeError(f'{file} names no task; give --key, or put @tfe.implements("KEY") above `def {KERNEL_NAME}`.')


def _describe(result: StepResult) -> None:
    heading = typer.style(f"{result.verdict} {result.kind}", fg=_COLOURS[result.verdict], bold=True)
    typer.echo(f"{heading}  {printable(result.raw['key'])}")
    typer.echo(printable(result.message))
    if certificate := result.raw["certificate"]:
        typer.echo(f"Certificate: {printable(certificate)}")
    if result.counterexample is not None:
        typer.echo("\nCounterexample")
        for label, value in _facts(result.counterexample, result.holds_when).items():
            typer.echo(printable(f"  {label:<11}{value}"))


def _facts(counterexample: dict[str, Any], holds_when: str | None) -> dict[str, Any]:
    tensor, index, inputs = (counterexample.get(name) for name in ("tensor", "index", "inputs"))
    facts = {
        "shape": ", ".join(f"{name} = {size}" for name, size in counterexample["shape"].items()),
        "inputs": inputs if inputs is None or isinstance(inputs, str) else json.dumps(inputs),
        "at": f"{tensor}{list(index)}" if tensor and isinstance(index, list) else tensor,
        "expected": counterexample.get("expected"),
        "actual": counterexample.get("actual"),
        "fails when": holds_when,
    }
    return {label: value for label, value in facts.items() if value is not None}


def _save_script(script: Path, source: str, spec: Spec, result: StepResult) -> None:
    if result.counterexample is None:
        typer.echo(f"There is no counterexample, so {script} was not written.", err=True)
        return

    from tfe_trl.kernel.source import read_kernel
    from tfe_trl.verify.concrete.script import counterexample_script

    text = counterexample_script(read_kernel(source, spec).text, spec, result.counterexample)
    try:
        script.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TfeError(f"Cannot write {script}: {error.strerror}.") from None
    typer.echo(f"Saved the counterexample as {script}.", err=True)
