"""A program's text as Python would read it, without the syntax that changes a scope even where it is never reached."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from pathlib import Path

from tfe_trl.answer.binding.places import Place, Refusal, Unreadable
from tfe_trl.answer.kernel.refusals import InvalidKernel
from tfe_trl.answer.kernel.source import parse
from tfe_trl.answer.program.scopes import TopLevel
from tfe_trl.answer.program.steps import invalid, refusing_at
from tfe_trl.answer.python_text import with_plain_newlines
from tfe_trl.answer.rebinding import names_in
from tfe_trl.verdicts import Kind

_CODING = re.compile(r"(?:.*\n)??[ \t\f]*#.*?coding[:=][ \t]*(?!utf-?8\b(?!-))[-\w.]", re.IGNORECASE)
_INDENTED = re.compile(r"(?:[ \t]*+(?:#.*)?\n)*+[ \t]")
_REFUSED = {
    ast.NamedExpr: "`:=`",
    ast.Nonlocal: "`nonlocal`",
    **dict.fromkeys([ast.Yield, ast.YieldFrom], "`yield`"),
    **dict.fromkeys([ast.Await, ast.AsyncFunctionDef], "`async`"),
}


def parsed(text: str) -> TopLevel:
    """Raises `Refusal`."""
    text = with_plain_newlines(text.removeprefix("\ufeff"))
    top = _compiled(textwrap.dedent(text) if _INDENTED.match(text) else text)
    if _CODING.match(text):  # a file would then hold other code than this text
        raise Refusal(Kind.UNSUPPORTED, "A program must be UTF-8, and its coding line says otherwise.")
    nodes = list(ast.walk(top.module.tree))
    allowed: set[ast.AST] = {node.left for node in nodes if isinstance(node, ast.Compare) and _asks_for_main(node)}
    allowed.update(part for node in nodes if isinstance(node, ast.FunctionDef) for part in _globals_of(node))
    for node in nodes:
        if reason := objection(node, allowed):
            with refusing_at(top.module.place(getattr(node, "lineno", 1))):
                raise Unreadable(reason)
    return top


def _compiled(text: str) -> TopLevel:
    try:
        parse(text)  # for its limits
        with warnings.catch_warnings(action="ignore"):
            compile(text, "<program>", "exec", dont_inherit=True)  # for the errors that parsing leaves
        return TopLevel(text)
    except InvalidKernel as error:
        message, line = str(error), error.line
    except SyntaxError as error:
        message, line = f"The source is not Python: {error.msg}.", error.lineno
    except (RecursionError, MemoryError, ValueError):
        message, line = "The code is nested too deeply.", None
    raise invalid(message, Place(Path("<program>"), line, "") if line else None)


def _asks_for_main(test: ast.Compare) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq() | ast.NotEq()], [ast.Constant("__main__")]):
            return True
    return False


def _globals_of(function: ast.FunctionDef) -> list[ast.AST]:
    """The function is refused for these if it is called."""
    return [node for node in function.body if isinstance(node, ast.Global)]


def objection(node: ast.AST, allowed: set[ast.AST]) -> str | None:
    match node:
        case ast.Name("__name__") if node not in allowed:
            return '`__name__` may only be compared with "__main__"'
        case ast.arg(name) if name.startswith("__") and name.strip("_"):  # in a class, Python would rename it
            return f"the name `{name}` starts with two underscores"
        case ast.Name(name) if name.startswith("__") and not name.endswith("__"):
            return f"the name `{name}` starts with two underscores"
        case ast.FunctionDef() | ast.ClassDef() if getattr(node, "type_params", ()):
            return "it uses type parameters"
        case ast.Global() if node not in allowed:
            return "it uses `global`"
        case ast.ListComp(_, loops) | ast.GeneratorExp(_, loops):
            seen: set[str] = set()  # all its loops share one scope, but for what the first runs over
            for loop in loops:
                seen |= names_in(loop.iter) if loop is not loops[0] else set()
                if clash := seen & names_in(loop.target):
                    return f"a comprehension uses `{min(clash)}` before one of its loops binds it"
                seen = seen.union(*map(names_in, [loop.target, *loop.ifs]))
    return f"it uses {_REFUSED[type(node)]}" if type(node) in _REFUSED else None
