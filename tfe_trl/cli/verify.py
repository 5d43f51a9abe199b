"""`tfe-trl verify`: the verdict on each kernel of some files, for a person or a program."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tfe_trl.answer.binding.annotations import Options
from tfe_trl.answer.kernel.source import cleaned
from tfe_trl.checking.kernel_files import Checked, check_files, gravest, overall
from tfe_trl.errors import TfeError
from tfe_trl.printable import printable
from tfe_trl.runs.journal.reader import counted
from tfe_trl.verdicts import Kind, Verdict
from tfe_trl.workers.report import gravity

EXIT_STATUS, MISTAKE = {"PASS": 0, "FAILED": 1, "UNKNOWN": 3}, 2
_COLOURS = {"PASS": "green", "FAILED": "red", "UNKNOWN": "yellow"}
_LONGEST_SCRIPT = 2**24
_MARK = b"# `tfe-trl verify --script` may replace this file until it is edited. "


def verify(
    files: Annotated[list[Path], typer.Argument(help="Python source with Triton kernels. It is read, never run.")],
    key: Annotated[str | None, typer.Option(help="The task. Default: the key in the file's @tfe.implements.")] = None,
    level: Annotated[str, typer.Option(help="quick, or proof to have Lean check it too.")] = "quick",
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
    script: Annotated[Path | None, typer.Option(help="Save the counterexample as a script for a GPU.")] = None,
    kernel: Annotated[str | None, typer.Option(help="The function to check. Default: every annotated one.")] = None,
    grid: Annotated[str | None, typer.Option(help="Its grid, such as '(M,)'. Default: the task's.")] = None,
    args: Annotated[str | None, typer.Option(help="Its arguments, such as 'X, X.stride(0), Y, BLOCK=512'.")] = None,
    form: Annotated[str | None, typer.Option(help="kernel or program. Default: as the task and the file show.")] = None,
    launcher: Annotated[str | None, typer.Option(help="A library's function to check, with all it launches.")] = None,
    returns: Annotated[str | None, typer.Option(help="Which of its results are outputs, such as 'Y, _'.")] = None,
) -> None:
    """Verify kernels. Exits with 2 for any mistake, else 1 if one is FAILED, 3 if one is UNKNOWN, and 0 for PASS."""
    if script is not None:
        _check_replaceable(script)
    options = Options(None, kernel, grid, args, launcher, returns)
    results = check_files(files, key or None, options, level, _warn, form)
    if len(files) == 1 and isinstance(results[0], TfeError):
        raise results[0]
    found = dict(zip(map(str, files), results, strict=True))
    mistakes = {file: str(error) for file, error in found.items() if isinstance(error, TfeError)}
    checked = [(file, each) for file, kernels in found.items() if isinstance(kernels, list) for each in kernels]
    for file, mistake in mistakes.items():
        typer.echo(printable(f"Error: {mistake if mistake.startswith(file) else f'{file}: {mistake}'}"), err=True)
    if as_json:
        typer.echo(json.dumps(_as_data(found, is_several=len(files) > 1), indent=2))
    else:
        typer.echo(_as_text(checked, len(mistakes), is_several=len(files) > 1))
    if checked:
        worst = gravest([each for _, each in checked])
        if script is not None:
            _save_script(script, worst)
    raise typer.Exit(MISTAKE if mistakes else EXIT_STATUS[worst.result.verdict])


def _warn(message: str) -> None:
    typer.echo(f"Warning: {printable(message)}", err=True)


def _as_data(found: dict[str, list[Checked] | TfeError], is_several: bool) -> dict[str, Any]:
    """The gravest file's, so that a program which reads only the top level never overlooks a fault."""
    files = [
        ({"file": file} if is_several else {}) | (overall(each).raw if isinstance(each, list) else {"error": str(each)})
        for file, each in found.items()
    ]
    worst = min(files, key=lambda data: -1 if "error" in data else gravity(Kind(data["kind"])))
    return worst | {"files": files} if is_several else worst


def _as_text(checked: list[tuple[str, Checked]], mistakes: int, is_several: bool) -> str:
    blocks = [_described(each, f"{file}  " * is_several, is_named=len(checked) > 1) for file, each in checked]
    if is_several or len(checked) > 1:
        verdicts = [each.result.verdict for _, each in checked]
        counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in Verdict if verdict in verdicts)
        unchecked = f"; {counted(mistakes, 'file')} could not be checked" * (mistakes > 0)
        blocks.append(f"{len(checked)} checked{counts and ': '}{counts}{unchecked}")
    return "\n\n".join(blocks)


def _described(checked: Checked, prefix: str, is_named: bool) -> str:
    raw, binding = checked.result.raw, checked.result.raw.get("binding")
    lines = [prefix + raw["key"] + f"  {checked.name}" * (is_named or binding is not None), raw["message"]]
    launches = (binding or raw).get("launches", [raw]) if raw["verdict"] == "PASS" else [raw]
    lines += [f"Certificate: {launch['certificate']}" for launch in launches if launch["certificate"]]
    if binding and binding["launch"]:
        lines += _table("Binding", _binding_facts(binding))
    if "call" in raw:
        lines += ["", "Call", f"  {raw['call']}"]
    if "launches" in raw:
        lines += ["", "Steps", *map(_launch_line, raw["launches"])]
    if raw["counterexample"] is not None:
        lines += _table("Counterexample", _facts(raw["counterexample"], raw["holds_when"]))
    heading = typer.style(f"{raw['verdict']} {raw['kind']}", fg=_COLOURS[raw["verdict"]], bold=True)
    return f"{heading}  " + printable("\n".join(lines))


def _launch_line(launch: dict[str, Any]) -> str:
    steps = [f"  {step}" for step in launch["launch"].split("; ")]
    return "\n".join(steps if launch["when"] == "True" else [f"  when {launch['when']}:", *(f"  {x}" for x in steps)])


def _table(title: str, facts: dict[str, Any]) -> list[str]:
    return ["", title, *(f"  {label:<11}{value}" for label, value in facts.items() if value is not None)]


def _binding_facts(binding: dict[str, Any]) -> dict[str, Any]:
    when = binding["when"]
    return {
        "domain": ", ".join(f"{name} in {lo}..{hi}" for name, (lo, hi) in binding["domain"].items()),
        "launch": binding["launch"],
        "used when": None if when == "True" else f"{when} (one of {len(binding['launches'])} launches)",
        "scratch": f"{', '.join(binding['scratch'])} (no value is checked)" if binding["scratch"] else None,
    }


def _facts(counterexample: dict[str, Any], holds_when: str | None) -> dict[str, Any]:
    tensor, index, inputs = (counterexample.get(name) for name in ("tensor", "index", "inputs"))
    return {
        "shape": ", ".join(f"{name} = {size}" for name, size in counterexample["shape"].items()) or None,
        "inputs": inputs if inputs is None or isinstance(inputs, str) else json.dumps(inputs),
        "at": f"{tensor}{list(index)}" if tensor and isinstance(index, list) else tensor,
        "expected": counterexample.get("expected"),
        "actual": counterexample.get("actual"),
        "fails when": holds_when,
    }


def _marked(script: bytes) -> bytes:
    return script + _MARK + hashlib.sha256(script).hexdigest()[:16].encode() + b"\n"


def _check_replaceable(script: Path) -> None:
    """Nothing is lost with an empty file, or with a script that is still as it was written."""
    if not (script.is_file() or script.is_dir()):
        return
    try:
        with script.open("rb") as file:
            content = file.read(_LONGEST_SCRIPT)
    except OSError as error:
        raise TfeError(f"Cannot write {script}: {error.strerror}.") from None
    if content and content != _marked(content.rpartition(_MARK)[0]):
        raise TfeError(f"--script would overwrite {script}, which is not a script as it wrote it; give another name.")


def _save_script(script: Path, checked: Checked) -> None:
    from tfe_trl.verifier.refute.script import counterexample_script

    if (counterexample := checked.result.raw["counterexample"]) is None:
        typer.echo(f"There is no counterexample, so {script} was not written.", err=True)
        return
    text = counterexample_script(cleaned(checked.candidate), counterexample)
    _check_replaceable(script)  # again, since verifying may have taken minutes
    try:
        script.write_bytes(_marked(text.encode()))
    except OSError as error:
        raise TfeError(f"Cannot write {script}: {error.strerror}.") from None
    typer.echo(f"Saved the counterexample as {script}.", err=True)
