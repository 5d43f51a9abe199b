"""What the top level of a Python file binds each name to, on every path through its `if`s and `try`s."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import decode_source
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

from tfe_trl.answer.binding.places import Place, Unreadable
from tfe_trl.answer.python_text import lines_of, quietly_parsed
from tfe_trl.answer.rebinding import bound_names, changes, names_in, read_later

Table: TypeAlias = "Mapping[str, Definition | None]"
EVERY_OTHER = "*"


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef
    module: Module
    table: Table = field(repr=False)  # when it was defined, which is when its decorators and defaults are evaluated
    # The decorators that were called on it later, outermost first, each with the names of that time.
    wrappers: tuple[tuple[ast.expr, Table], ...] = field(default=(), repr=False)

    @property
    def place(self) -> Place:
        return self.module.place(self.node.lineno)


@dataclass(frozen=True, eq=False)
class Import:
    module: str
    name: str | None = None  # as in `from module import name`
    level: int = 0


@dataclass(frozen=True, eq=False)
class Assigned:
    value: ast.expr
    table: Table


@dataclass(frozen=True, eq=False)
class StarImport:
    source: Import
    before: Table


@dataclass(frozen=True, eq=False)
class Either:
    statement: ast.If | ast.Try
    table: Table  # before the statement
    first: Definition | None
    second: Definition | None


@dataclass(frozen=True, eq=False)
class Opaque:
    line: int


@dataclass(frozen=True, eq=False)
class ClassStatement(Opaque):
    node: ast.ClassDef
    table: Table = field(repr=False)


@dataclass(frozen=True, eq=False)
class Known:
    """In a program, whose top level is worked out statement by statement."""

    value: Any


Definition = Function | Import | Assigned | StarImport | Either | Opaque | Known


def definition(table: Table, name: str) -> Definition | None:
    return table.get(name, table.get(EVERY_OTHER))


def read_source(file: Path) -> str:
    """The text as Python reads it, by its byte-order mark or coding line. Raises OSError or ValueError."""
    try:
        return decode_source(file.read_bytes())  # `tokenize.open` seeks, and so could not read a pipe
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise ValueError(f"it is not text in UTF-8, or in the encoding of its coding line ({error})") from None


def parse(source: str, mode: str = "exec") -> Any:
    """Raises ValueError, whatever is wrong with the text."""
    try:
        return quietly_parsed(source, mode)
    except SyntaxError as error:
        raise ValueError(error.msg + f" on line {error.lineno}" * (mode == "exec" and bool(error.lineno))) from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


class Module:
    def __init__(self, path: Path, source: str) -> None:
        """Raises ValueError if `source` is not Python."""
        self.path = path
        self.tree: ast.Module = parse(source)
        self.lines = lines_of(source)
        self.functions: list[Function] = []  # those of the top level
        self._bound: list[tuple[str, Definition]] = []
        self._read_later: set[str] = set()  # by a lambda or a function, whenever that is called
        self._captured: set[str] = set()  # by a decorator, which sees a list grow
        try:
            self.changed: dict[str, int] = {}
            self.table = self._top_level()
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    @cached_property
    def import_path(self) -> str:
        file = self.path.resolve()
        packages = takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents)
        return ".".join([*reversed([folder.name for folder in packages]), *[file.stem] * (file.stem != "__init__")])

    def place(self, line: int) -> Place:
        return Place(self.path, line, self.lines[line - 1].strip())

    def check_unchanged(self, *paths: str) -> None:
        for path in filter(self.changed.__contains__, paths):
            raise Unreadable(f"`{path.removesuffix('[]')}` is changed on line {self.changed[path]} of {self.path.name}")

    def check_attributes_unchanged(self, name: str) -> None:
        self.check_unchanged(*(path for path in self.changed if path.startswith(f"{name}.") and "__" not in path))

    def successors(self, function: Function) -> list[Definition]:
        """What the statements after a function bind its name to."""
        made = [each for name, each in self._bound if name == function.node.name]
        return made[made.index(function) + 1 :]

    def _top_level(self) -> Table:
        self.changed |= changes(self.tree)
        return self._run(self.tree.body, {})

    def _run(self, statements: Sequence[ast.stmt], table: Table) -> Table:
        for statement in statements:
            match statement:
                case ast.If(test, body, otherwise):
                    table = self._bind(table, bound_by(test))
                    table = _either(statement, table, self._run(body, table), self._run(otherwise, table))
                case ast.Try():
                    table = self._try(statement, table)
                case ast.ImportFrom(module, [ast.alias("*")], level):
                    self.changed |= dict.fromkeys(self._read_later, statement.lineno)
                    table = {EVERY_OTHER: StarImport(Import(module or "", None, level), table)}
                case _:
                    made = self._definitions(statement, table)
                    self._note_changes(statement, table, made)
                    table = self._bind(table, made)
        return table

    def _note_changes(self, statement: ast.stmt, before: Table, made: Mapping[str, Definition]) -> None:
        for name in self._read_later.intersection(made):
            old, new = definition(before, name), made[name]
            is_repeat = isinstance(old, Import) and isinstance(new, Import) and vars(old) == vars(new)
            if (old or hasattr(builtins, name)) and not is_repeat:
                self.changed[name] = statement.lineno
        if isinstance(statement, ast.AugAssign):
            self.changed |= {f"{name}[]": statement.lineno for name in self._captured.intersection(made)}
        if isinstance(statement, ast.FunctionDef):
            self._captured.update(*map(names_in, statement.decorator_list))
        self._read_later.update(read_later(statement))

    def _bind(self, table: Table, definitions: Mapping[str, Definition]) -> Table:
        self._bound += definitions.items()
        return {**table, **definitions} if definitions else table

    def _try(self, statement: ast.Try, before: Table) -> Table:
        start, finished = len(self._bound), self._run(statement.body, before)
        # A handler may start after any part of the body. Only an import that stands alone binds all or nothing.
        match statement.body:
            case [ast.Import([alias]) | ast.ImportFrom(_, [alias])] if alias.name != EVERY_OTHER:
                stopped = before
            case _:
                stopped = _either(statement, before, before, finished)
                for name, made in self._bound[start:]:
                    stopped = _either(statement, before, stopped, {**stopped, name: made})
        table = self._run(statement.orelse, finished)
        for handler in statement.handlers:
            caught = self._bind(stopped, {handler.name: Opaque(handler.lineno)} if handler.name else {})
            table = _either(statement, before, table, self._run(handler.body, caught))
        return self._run(statement.finalbody, table)

    def _definitions(self, statement: ast.stmt, table: Table) -> dict[str, Definition]:
        match statement:
            case ast.FunctionDef(name):
                self.functions.append(Function(statement, self, table))
                return {name: self.functions[-1]}
            case ast.ClassDef(name):
                return {name: ClassStatement(statement.lineno, statement, table)}
            case ast.Import(aliases):
                paths = ((alias.asname, alias.name if alias.asname else alias.name.split(".")[0]) for alias in aliases)
                return {name or path: Import(path) for name, path in paths}
            case ast.ImportFrom(module, aliases, level):
                return {alias.asname or alias.name: Import(module or "", alias.name, level) for alias in aliases}
            case ast.Assign(targets, value):
                pairs = [pair for target in targets for pair in _unpacked(target, value)]
            case ast.AnnAssign(target, _, value):
                if value is None:
                    return {}
                pairs = list(_unpacked(target, value))
            case ast.AugAssign(ast.Name(name), op, value):
                pairs = [(name, ast.BinOp(ast.Name(name), op, value))]
            case _:
                pairs = []
        return bound_by(statement) | {name: Assigned(value, table) for name, value in pairs}


def _either(statement: ast.If | ast.Try, before: Table, first: Table, second: Table) -> Table:
    pairs = {name: (definition(first, name), definition(second, name)) for name in {**first, **second}}
    return {name: a if a is b else Either(statement, before, a, b) for name, (a, b) in pairs.items()}


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List) and not any(isinstance(item, ast.Starred) for item in target.elts):
        for place, item in enumerate(target.elts):
            yield from _unpacked(item, ast.Subscript(value, ast.Constant(place)))


def bound_by(node: ast.AST) -> dict[str, Definition]:
    return {name: Opaque(line) for name, line in bound_names(node)}
