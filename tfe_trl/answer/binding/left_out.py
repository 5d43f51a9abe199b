"""What Triton acts on in a jit function, though the verified text leaves it out: its name, annotations and messages."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from typing import Any

from tfe_trl.answer.binding.modules import Function
from tfe_trl.answer.binding.names import installed
from tfe_trl.answer.binding.places import Unreadable, as_unsupported
from tfe_trl.answer.known_values import Library, Lookup
from tfe_trl.answer.rebinding import names_in

LANGUAGE = Library("triton.language")
# ptxas reads these as words of its own, and Triton calls its shared memory by the last.
_TAKEN_IN_PTX = frozenset("_ A7 WARP_SZ function_name inlined_at global_smem".split())


def check_launched(kernel: Function) -> None:
    """It is verified as a helper of a kernel with another name. Raises `Refusal`."""
    name = kernel.node.name
    with as_unsupported(kernel.place):
        if not name.isascii() or name in _TAKEN_IN_PTX:
            raise Unreadable(f"a kernel that is launched cannot be called `{name}` in PTX")
        for node in ast.walk(kernel.node):
            if isinstance(node, ast.Return) and node.value and ast.unparse(node.value) != "None":
                raise Unreadable(f"`{name}` is launched, so it cannot return a value")


def check_statements(body: list[ast.stmt], function: Function) -> None:
    """Of a `body` that spells each name of a library as a cleaned kernel does. Raises `Refusal`."""
    for statement in (node for part in body for node in ast.walk(part) if isinstance(node, ast.stmt)):
        with as_unsupported(function.module.place(statement.lineno)):
            if reason := _objection(statement):
                raise Unreadable(reason)


def _objection(statement: ast.stmt) -> str | None:
    match statement:
        # Triton runs an annotation, obeys a bare one later, and works out the value twice unless it is a constant.
        case ast.AnnAssign(_, annotation, value) if value is None or ast.unparse(annotation) != "tl.constexpr":
            return "a kernel's variable may be annotated only as in `n: tl.constexpr = 1`"
        case ast.Assign([_, _, *_]):
            return "Triton takes no chain of assignments, even where it is not reached"
        case ast.Assert(_, message) if message and not _is_text(message):
            return "Triton works out the message of an `assert`, so it must be a plain string"
    calls = (x for part in ast.iter_child_nodes(statement) for x in ast.walk(part) if isinstance(x, ast.Call))
    for call in (call for call in calls if ast.unparse(call.func) == "tl.device_assert"):
        if any(isinstance(argument, ast.JoinedStr) for argument in call.args):
            return "Triton works out the message of a `tl.device_assert`, so it must be a plain string"
    return None


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def check_hashed_names(function: Function, variables: set[str], lookup: Lookup) -> None:
    """Triton hashes each name of the file that a function seems to use, reached or not, and fails on many."""
    node, of_file = function.node, function.module.table.keys()
    bound = {parameter.arg for parameter in node.args.args}
    early = {name for statement in node.body for name in _read_unbound(statement, bound)}
    for name in sorted(early & variables & of_file):
        raise Unreadable(f"`{name}` is a name of the file, and a variable that Triton may take for it")
    for name in sorted(names_in(node.returns) & of_file) if node.returns else ():
        if lookup(name) != LANGUAGE:
            raise Unreadable(f"Triton may fail to hash `{name}` in the annotation of what `{node.name}` returns")


def _read_unbound(node: ast.AST, bound: set[str]) -> Iterator[str]:
    """In the order of the text. The hash knows only of what a statement assigns, and not of a comprehension's names."""
    match node:
        case ast.Assign([target]) | ast.AnnAssign(target) | ast.For(target):
            bound |= names_in(target)
        case ast.Name(name, ast.Load()) if name not in bound:
            yield name
    for child in ast.iter_child_nodes(node):
        yield from _read_unbound(child, bound)


def check_hashed_value(path: str, value: Any) -> None:
    """For what a function reaches other than as a member of `triton.language`."""
    found = installed(value) if isinstance(value, Library) else None
    is_plain = (inspect.isfunction(found) or inspect.ismethod(found)) and not hasattr(found, "__triton_builtin__")
    if is_plain and found.__module__ != "triton.language.extra.libdevice":
        raise Unreadable(f"Triton fails to hash `{path}`, which is a plain function")
