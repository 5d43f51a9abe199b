"""Locking a user's code as tasks."""

from __future__ import annotations

import inspect
import logging
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tfe_trl.datasets_builder.added.finiteness import why_not_finite
from tfe_trl.datasets_builder.added.problem_file import code_in
from tfe_trl.datasets_builder.added.task import Code, task_of
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.progress import progress
from tfe_trl.errors import TfeError
from tfe_trl.project import LOCK_NAME, find_project
from tfe_trl.spec.keys import Key, did_you_mean, is_model
from tfe_trl.spec.lock import Node, Release, add_releases, check_open_to_adding, read_lock
from tfe_trl.spec.problem import EVERY_CALL, Problem
from tfe_trl.terms.json_form import brief
from tfe_trl.terms.term import TermOp

logger = logging.getLogger(__name__)

_LONGEST_FORMULA = 2000  # characters, beside a source

Library = str | Sequence[str] | None


def add(
    key: str,
    code: Callable[..., Any],
    example_inputs: Sequence[Any] | torch.Tensor,
    *,
    dynamic_shapes: Any = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    timing_shapes: Sequence[Mapping[str, int]] | None = None,
    library: Library = None,
    tf32: bool = False,
) -> Problem:
    """Lock a module or a function as the task `NAME:task`, and return its spec. Raises TfeError if it cannot be one.

    Args:
        example_inputs: Its positional arguments. Tensors may be on the meta device; anything else is fixed.
        dynamic_shapes: As `torch.export` takes them. Every other size is fixed.
        ranges: The least and greatest value, by the name of an argument or a parameter.
        timing_shapes: Such as [{"M": 8}, {"M": 4096}]. By default, the examples' sizes and smaller, odd ones.
        library: The aten operations that an answer may leave to torch, or "all".
        tf32: Whether the operands of dots and convolutions may be rounded to tf32.

    Example:

        spec = tfe.spec.add(
            "mine:bias_gelu",
            lambda x, bias: torch.nn.functional.gelu(x + bias),
            (torch.randn(512, 768), torch.randn(768)),
            dynamic_shapes={"x": {0: torch.export.Dim("M", min=1, max=65536)}},
        )
    """
    parsed = Key.parse(key)
    if parsed.version:
        raise TfeError(f"The lock gives a task its version: write {parsed.model}:{parsed.node}.")
    examples = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else example_inputs
    if not callable(code) or isinstance(code, type) or not isinstance(examples, tuple | list):
        raise TfeError("`add` takes a key, an instance of a module or a function, and a tuple of example inputs.")
    lock, calls = _lock_for(parsed.model), _library(library)
    try:
        given = Code(code, examples, dynamic_shapes, ranges, _source(code), timing_shapes=timing_shapes)
        spec = task_of(key, given, calls, bool(tf32))
    except Untraceable as error:
        raise TfeError(f"{key} cannot be a task: {error}.") from None
    return _locked(lock, parsed.model, {parsed.node: _with_formula(spec)})[0]


def _with_formula(spec: Problem) -> Problem:
    """For the prompt, since the source may be unknown, and lacks the helpers and constants that it uses."""
    assert spec.module
    lines = textwrap.indent(f"As traced:\n{spec.formula}\n", "# ")
    if len(lines) > _LONGEST_FORMULA and spec.module.source:
        return spec
    return replace(spec, module=replace(spec.module, source=spec.module.source + lines))


def add_files(
    paths: Sequence[Path], name: str, library: Library, tf32: bool, refuse: Callable[[Path, str], None]
) -> list[Problem]:
    """Lock each problem file as `name:STEM`. One that gives no task is passed to `refuse`, and stops no other."""
    lock, calls, files = _lock_for(name), _library(library), problem_files(paths, refuse)
    specs: dict[str, Problem] = {}
    sources: dict[str, Path] = {}
    with progress("Adding", len(files)) as advance:
        for file in files:
            stem = re.sub(r"^-|[^A-Za-z0-9_-]", "_", file.stem)[:200]
            try:
                if stem in specs:
                    raise Untraceable(f"{sources[stem]} has the same key; add it under another --name")
                with code_in(file) as code:
                    specs[stem], sources[stem] = task_of(f"{name}:{stem}", code, calls, tf32), file
            except Untraceable as error:
                refuse(file, str(error))
            advance(1)
    return _locked(lock, name, specs) if specs else []


def problem_files(paths: Sequence[Path], refuse: Callable[[Path, str], None]) -> list[Path]:
    """In a folder, at any depth, only the files that speak of `get_inputs` are run."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path] if path.is_file() else [f for f in sorted(path.rglob("*.py")) if _is_problem(f, path)]
        if not found:
            refuse(path, "it holds no .py file with get_inputs" if path.exists() else "there is no such file")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def _is_problem(file: Path, folder: Path) -> bool:
    if any(part.startswith(".") for part in file.relative_to(folder).parts) or not file.is_file():
        return False
    with suppress(OSError):  # which running it will report
        return b"get_inputs" in file.read_bytes()
    return True


def _lock_for(name: str) -> Path:
    """What can be refused is refused before the slow part."""
    if not is_model(name):
        raise TfeError(f"{brief(name)} cannot name tasks: use letters, digits and any of _ . + / -.")
    path = (find_project() or Path.cwd()) / LOCK_NAME
    check_open_to_adding(name, read_lock(path, name).get(name, {}) if path.exists() else {})
    return path


def _locked(lock: Path, name: str, specs: Mapping[str, Problem]) -> list[Problem]:
    found = Release({node: Node(spec) for node, spec in specs.items()}, {})
    _, release = add_releases(lock, {name: found}, extend=True)[name]
    for spec in (release.nodes[node].spec for node in specs):
        if why := _why_unprovable(spec):
            logger.warning("No answer to %s can be proved right: %s.", spec.key, why)
    return [release.nodes[node].spec for node in specs]


def _why_unprovable(spec: Problem) -> str | None:
    if any(output.value.uses(TermOp.PRODOF) for output in spec.outputs.values()):
        return "the prover has no rule for a product along an axis yet"
    if why_not_finite(spec, may_vanish=False):
        return "it divides by a norm or a count that may be 0, so give it a range or an epsilon"
    return None


def _library(library: Library) -> tuple[str, ...]:
    listed = [library] if isinstance(library, str) else library or ()
    names = {
        re.sub(r"^(torch\.ops\.)?aten(\.|::)", "", x.strip()).partition(".")[0]
        for item in listed
        for x in str(item).split(",")
    }
    for name in sorted(names - {EVERY_CALL}):
        if not isinstance(getattr(torch.ops.aten, name, None), torch._ops.OpOverloadPacket):
            known = (
                op[6:].partition(".")[0] for op in torch._C._dispatch_get_all_op_names() if op.startswith("aten::")
            )
            raise TfeError(f"{brief(name)} is no aten operation{did_you_mean(name, known)}")
    return (EVERY_CALL,) if EVERY_CALL in names else tuple(sorted(names))


def _source(code: Callable[..., Any]) -> str:
    """For the prompt. A module is also shown as it prints, which gives its layers' settings."""
    is_module = isinstance(code, torch.nn.Module)
    text = ""
    with suppress(OSError, TypeError):
        if not (is_module and type(code).__module__.startswith("torch.")):
            text = textwrap.dedent(inspect.getsource(type(code) if is_module else code))
    return text + (textwrap.indent(f"{code}\n", "# ") if is_module else "")
