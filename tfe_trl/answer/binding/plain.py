"""Where a file means another kernel than the one that was verified.

A policy's kernel runs as it was cleaned, so its reader may drop what it does not follow. A user's runs as written.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfe_trl.answer.binding.assembly import variables
from tfe_trl.answer.binding.jit import check_text
from tfe_trl.answer.binding.modules import EVERY_OTHER, Function, Module, bound_by
from tfe_trl.answer.binding.names import Names
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.signature import UnknownType, read_parameters
from tfe_trl.answer.binding.tensors import DTYPES
from tfe_trl.answer.kernel.top_level import ONLY_RUNNING
from tfe_trl.spec import allowed
from tfe_trl.spec.problem import KERNEL_NAME, Problem


def doubt(module: Module, spec: Problem) -> tuple[str, int] | None:
    """A message and its line, for a file whose `kernel` has passed."""
    followed: dict[str, list[ast.stmt]] = {}
    dropped: dict[str, int] = {}
    for statement in module.tree.body:
        for name in bound_by(statement):
            if name == EVERY_OTHER:
                dropped |= dict.fromkeys(followed, statement.lineno)
            elif _is_followed(statement, name):
                followed.setdefault(name, []).append(statement)
            else:
                dropped[name] = statement.lineno
    for path in _reached(followed):
        line = module.changed.get(path)
        if path not in allowed.IMPORTS:  # these are often imported under a condition, and their settings changed
            line = line or dropped.get(path) or module.changed.get(f"{path}[]")
        if line:
            return ONLY_RUNNING.format(path), line
        for function in (x for x in followed.get(path, ()) if isinstance(x, ast.FunctionDef) and x.decorator_list):
            try:
                check_text(function, module)
            except Unreadable as error:
                return f"{error}.", function.lineno
    kernel = next((each for each in module.functions if each.node is followed[KERNEL_NAME][-1]), None)
    return _retyped(kernel, spec) if kernel else None


def _is_followed(statement: ast.stmt, name: str) -> bool:
    """By `Scope`, which reads the top level of a completion."""
    match statement:
        case ast.Try(body):
            return any(isinstance(x, ast.Import | ast.ImportFrom) and name in bound_by(x) for x in body)
        case ast.ImportFrom(level=level):
            return level == 0
    return isinstance(statement, ast.Import | ast.FunctionDef | ast.Assign | ast.AnnAssign | ast.AugAssign)


def _reached(followed: dict[str, list[ast.stmt]]) -> list[str]:
    """The names and dotted paths that the kernel depends on."""
    paths = [KERNEL_NAME]
    for path in paths:  # which grows
        for statement in followed.get(path, ()):
            paths += [read for read in dict.fromkeys(_read(statement)) if read not in paths]
    return paths


def _read(statement: ast.stmt) -> Iterator[str]:
    own = variables(statement) if isinstance(statement, ast.FunctionDef) else set()
    for node in () if isinstance(statement, ast.Try) else ast.walk(statement):
        if isinstance(node, ast.Name | ast.Attribute) and (path := ast.unparse(node)).partition(".")[0] not in own:
            yield path


def _retyped(kernel: Function, spec: Problem) -> tuple[str, int] | None:
    """The JIT obeys a parameter's annotation, where the cleaned kernel has the task's type."""
    types = {name: [DTYPES[tensor.dtype]] for name, tensor in spec.tensors.items()}
    types |= {name: ["float32"] for name in spec.scalars} | {name: ["int32", "int64"] for name in spec.offered.sizes}
    try:
        parameters = read_parameters(kernel, Names())
    except Unreadable as error:  # any other fault is the cleaner's to report
        return (f"The kernel cannot be read: {error}.", kernel.node.lineno) if isinstance(error, UnknownType) else None
    for name, parameter in parameters.items():
        if name in types and parameter.dtype not in (None, *types[name]):
            message = f"`{name}` is annotated as {parameter.dtype}, but the task's is {types[name][0]}."
            return message, kernel.node.lineno
    return None
