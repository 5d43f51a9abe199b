"""Whether code that a launcher does not reach, anywhere in its package, may change a name that it does reach."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfe_trl.answer.binding.modules import Function, Module, parse, read_source
from tfe_trl.answer.binding.names import Sibling
from tfe_trl.answer.binding.places import Place, Refusal
from tfe_trl.answer.known_values import Config, Constexpr
from tfe_trl.answer.launcher.values import AutogradFunction, is_a_container, parts_of
from tfe_trl.answer.python_text import dotted, lines_of
from tfe_trl.answer.rebinding import names_in
from tfe_trl.verdicts import Kind

_READING_METHODS = ("get", "items", "keys", "values", "index", "count", "copy")
_READING_FUNCTIONS = ("len", "min", "max", "sum", "list", "tuple", "dict", "sorted", "reversed", "enumerate", "zip")
_USES = ("apply", "forward", "backward", "value", "warmup", "best_config", "__name__")
_TRITONS = ("autotune", "heuristics", "Config")


def package_of(file: Path) -> Path:
    """The outermost package that holds it, or else its folder."""
    folder = file.resolve().parent
    while (folder / "__init__.py").is_file() and (folder.parent / "__init__.py").is_file():
        folder = folder.parent
    return folder


def files_with(package: Path, pattern: str) -> Iterator[tuple[Path, ast.Module]]:
    """A file that is not Python cannot have run."""
    files = package.rglob("*.py") if (package / "__init__.py").is_file() else package.glob("*.py")
    for file in sorted(files):
        try:
            if file.is_file() and re.search(pattern, text := read_source(file), re.MULTILINE):
                yield file, _parsed(text)
        except (OSError, ValueError):
            continue


@lru_cache(maxsize=64)
def _parsed(text: str) -> Any:
    return parse(text)


def check_unchanged(reached: Mapping[tuple[Module, str], Any], start: Module) -> None:
    """By name alone, so it may refuse a change of something else. Raises `Refusal`."""
    reached = {(module, name): x for (module, name), x in reached.items() if not isinstance(x, Sibling)}
    for module in dict.fromkeys(module for module, _ in reached):
        for opening in _openings(module.tree):
            raise _refusal("any name of this file", module.place(opening.lineno))
        own = {name: value for (owner, name), value in reached.items() if owner is module}
        for name, node in _changes(module.tree, own, are_own=True):
            raise _refusal(f"`{name}`", module.place(node.lineno))
    by_name = [(name, value) for (_, name), value in reached.items()]
    every = dict(sorted(by_name, key=lambda pair: (_has_parts(pair[1]), is_a_container(pair[1]))))  # the strictest
    for file, tree in files_with(package_of(start.path), _mentions(every)) if start.path.is_file() else ():
        for name, node in _changes(tree, every, are_own=False):
            raise _refusal(f"`{name}`", _place(file, node.lineno))


def check_unset(variables: Iterable[str], start: Module) -> None:
    """That the package sets none of these environment variables itself. Raises `Refusal`."""
    for name in sorted(variables):
        named = rf"\s*[\"']?{re.escape(name)}\b[\"']?\s*"
        pattern = rf"environ\[{named}\]\s*\+?=(?!=)|(?:setdefault|putenv)\({named}|environ\.update\([^)]*{named}"
        for file, _ in files_with(package_of(start.path), pattern) if start.path.is_file() else ():
            before = re.split(pattern, read_source(file), maxsplit=1)[0]
            raise _refusal(f"the environment variable `{name}`", _place(file, before.count("\n") + 1))


def _place(file: Path, line: int) -> Place:
    return Place(file, line, lines_of(read_source(file))[line - 1].strip())


def _mentions(values: Mapping[str, Any]) -> str:
    """A pattern that any change of them has, so that few files need be parsed."""

    def any_of(test: Callable[[Any], bool]) -> str:
        return f"(?:{'|'.join(name for name, value in values.items() if test(value)) or '(?!)'})"

    names, with_parts = any_of(lambda _: True), any_of(_has_parts)
    stores = [rf"\.{names}\s*(?:[,:)\]][^\n]*|[-+*/|&]*)=(?!=)", rf"setattr\([^)]*\b{names}\b"]
    return "|".join(
        [*stores, rf"{with_parts}(?:\.| as )|^(?!from|import)\S.*{with_parts}\b", rf"{any_of(is_a_container)}\b"]
    )


def _refusal(what: str, place: Place) -> Refusal:
    return Refusal(Kind.UNSUPPORTED, f"Code that the launcher does not reach may change {what}.", place)


def _openings(tree: ast.Module) -> Iterator[ast.expr]:
    """Where a file gets at all its names at once."""
    for node in ast.walk(tree):
        match node:
            case ast.Name("globals" | "exec") | ast.Call(ast.Name("vars"), []):
                yield node
            case ast.Subscript(ast.Attribute(_, "modules"), ast.Name("__name__")):
                yield node


def _changes(tree: ast.Module, values: Mapping[str, Any], are_own: bool) -> Iterator[tuple[str, ast.expr]]:
    """Of the file's own names, or else of those that it imports."""
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    aliases = [node for node in parents if isinstance(node, ast.alias)]
    imported = {alias.asname or alias.name.partition(".")[0]: alias.name for alias in aliases}
    meant = {name: name for name in values if are_own or "*" in imported} | ({} if are_own else imported)
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(second)], ast.Name(first)) if first in meant:
                meant.setdefault(second, meant[first])
    for assignment in (node for node in parents if are_own and isinstance(node, ast.Assign)):
        together = set().union(*map(names_in, assignment.targets))  # they may be given one object
        for name in (name for name in together if is_a_container(values.get(name))):
            meant |= dict.fromkeys(together - values.keys(), name)
    for node in parents:
        match node:
            case ast.Name(name, ast.Load()):
                name = meant.get(name, "")
            case ast.AugAssign(ast.Name(name) as target) if not are_own:
                yield from [(meant[name], target)] if is_a_container(values.get(meant.get(name, ""))) else ()
                continue
            case ast.Attribute(_, name) if not are_own and dotted(node)[0] in imported:
                yield from [(name, node)] if name in values and not isinstance(node.ctx, ast.Load) else ()
            case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _]) if dotted(owner)[0] in imported:
                yield from [(name, node)] if name in values else ()
                continue
            case _:
                continue
        value = values.get(name)
        if _has_parts(value) and not (_only_reads if is_a_container(value) else _only_uses)(node, value, parents):
            yield name, node


def _has_parts(value: Any) -> bool:
    """Whether it can be changed in place."""
    return isinstance(value, Function | AutogradFunction | Constexpr) or is_a_container(value)


def _only_uses(node: ast.expr, value: Any, parents: Mapping[ast.AST, ast.AST]) -> bool:
    """Of a kernel, a class or a `tl.constexpr`. A top level that hands one to a mere statement does so to change it."""
    if isinstance(parent := parents[node], ast.Attribute):
        return parent.attr == "__doc__" or (parent.attr in _USES and isinstance(parent.ctx, ast.Load))
    if isinstance(parent, ast.Call) and ast.unparse(parent.func) == "setattr":
        return False
    around: list[ast.AST] = [parent]
    while around[-1] in parents:
        around.append(parents[around[-1]])
    statement = next(each for each in around if isinstance(each, ast.stmt))
    is_in_a_function = any(isinstance(each, ast.FunctionDef | ast.Lambda) for each in around)
    return is_in_a_function or isinstance(parent, ast.Subscript) or not isinstance(statement, ast.Expr | ast.For)


def _only_reads(node: ast.expr, value: Any, parents: Mapping[ast.AST, ast.AST]) -> bool:
    """A container may go only where nothing keeps it, or any container in it."""
    is_flat, parent = not isinstance(value, Config) and not any(map(is_a_container, parts_of(value))), parents[node]
    call = parents[parent] if isinstance(parent, ast.keyword | ast.List) else parent
    call = parents[call] if isinstance(call, ast.keyword) else call
    if isinstance(call, ast.Call) and node is not call.func and ast.unparse(call.func).endswith(_TRITONS):
        return True
    match parent:
        case ast.Compare() | ast.FormattedValue() | ast.Call(ast.Name("len")):
            return True
        case ast.Attribute(_, method):
            return is_flat and method in _READING_METHODS
        case ast.Call(ast.Name(function)):
            return is_flat and function in _READING_FUNCTIONS
        case (
            ast.Subscript(_, _, ast.Load())
            | ast.For()
            | ast.comprehension()
            | ast.Starred()
            | ast.BinOp()
            | ast.keyword(None)
        ):
            return is_flat
    return False
