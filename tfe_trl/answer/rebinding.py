"""How code binds a name, and how it can give it another value than the one that it had where it was written."""

from __future__ import annotations

import ast
import symtable
from collections.abc import Iterator

_MUTATORS = frozenset("append extend insert pop popitem remove clear update setdefault sort reverse".split())


def bound_names(top: ast.AST) -> Iterator[tuple[str, int]]:
    """Every name that `top` may bind in the scope where it stands, with its line."""
    pending = [top]
    while pending:
        parts = list(ast.iter_child_nodes(node := pending.pop()))
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name, node.lineno
                parts = []
            case ast.comprehension(_, source, conditions):  # its variable is its own
                parts = [source, *conditions]
            case ast.Name(name, ast.Store() | ast.Del()) | ast.ExceptHandler(_, str(name)) | ast.MatchAs(_, str(name)):
                yield name, node.lineno
            case ast.MatchStar(str(name)) | ast.MatchMapping(_, _, str(name)):
                yield name, node.lineno
            case ast.alias(name, alias):
                yield alias or name.split(".")[0], node.lineno
        pending += reversed(parts)


def changes(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """The names and dotted paths that some code, anywhere in the file, rebinds or alters, each with a line.

    `name[]` stands for any part of what `name` holds.
    """
    for node in ast.walk(tree):
        match node:
            case ast.Global(names):
                yield from ((name, node.lineno) for name in names)
            case ast.Attribute(_, _, ast.Store() | ast.Del()):
                yield from _altered(node)
            case ast.Subscript(value, _, ast.Store() | ast.Del()):
                yield from _altered(value)
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in _MUTATORS:
                yield f"{name}[]", node.lineno
            case ast.Call(ast.Attribute(value, method)) if method in _MUTATORS:
                yield from _altered(value)


def _altered(node: ast.expr) -> Iterator[tuple[str, int]]:
    yield ast.unparse(node), node.lineno
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield f"{node.id}[]", node.lineno


def sole_result(function: ast.FunctionDef) -> ast.expr | None:
    """Of a plain Python function that only returns an expression."""
    match function.decorator_list, function.body[ast.get_docstring(function) is not None :]:
        case [], [ast.Return(value)]:
            return value
    return None


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def outer_names(function: ast.FunctionDef) -> set[str]:
    """Those that Python would look up around it, its decorators' and annotations' among them."""
    names, tables = set[str](), [symtable.symtable(ast.unparse(function), "<answer>", "exec")]
    while tables:
        names |= {each.get_name() for each in tables[-1].get_symbols() if each.is_global() and each.is_referenced()}
        tables += tables.pop().get_children()
    return names


def read_later(node: ast.AST) -> Iterator[str]:
    """The file's names in each lambda and one-expression function that a statement makes."""
    parts: list[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Lambda | ast.FunctionDef):
        result = node.body if isinstance(node, ast.Lambda) else sole_result(node)
        yield from names_in(result) - {parameter.arg for parameter in node.args.args} if result else ()
        parts = [*getattr(node, "decorator_list", ()), node.args]
    for part in parts:
        yield from read_later(part)
