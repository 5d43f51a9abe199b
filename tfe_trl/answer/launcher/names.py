"""The names of a library's files. Each is worked out when it is first reached, as importing its file would leave it."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from tfe_trl.answer.binding.modules import (
    Assigned,
    ClassStatement,
    Definition,
    Either,
    Function,
    Import,
    Module,
    Table,
    definition,
)
from tfe_trl.answer.binding.names import Undefined, is_missing
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Library, Lookup
from tfe_trl.answer.launcher.surroundings import AUTOGRAD_FUNCTION
from tfe_trl.answer.launcher.values import AutogradFunction
from tfe_trl.answer.program.launching import ProgramNames
from tfe_trl.answer.python_text import dotted
from tfe_trl.answer.rebinding import bound_names, names_in

_CHANGES_A_CALL = ("apply", "setup_context", "__init_subclass__", "__getattribute__")


class _Importer(Protocol):
    def importing(self, module: Module, line: int) -> Any: ...
    def defined(self, function: Function) -> Any: ...


class PackageNames(ProgramNames):
    importer: _Importer

    def __init__(self, answers: Mapping[Hashable, bool]) -> None:
        super().__init__(answers)
        self.reached: dict[tuple[Module, str], Any] = {}
        self._running: dict[Module, Table] = {}  # the names so far of each file whose top level is at work

    def open(self, module: Module) -> None:
        """So that a file which imports this one finds the same functions."""
        file = module.path.resolve()
        self._modules[file.parent if file.stem == "__init__" else file.with_suffix("")] = module

    def file(self, stem: Path) -> Module | None:
        return self._module(stem)

    def lookup(self, module: Module, table: Table) -> Lookup:
        """A function reads its file's names when it is called, which may be before the file has ended."""

        def meaning(name: str) -> Any:
            if name == "__name__":
                return module.import_path
            if is_missing(found := self._meaning(name, module, self._running.get(module, module.table))):
                raise Undefined(name)
            return found

        return meaning

    @contextmanager
    def at(self, module: Module, table: Table, line: int) -> Iterator[None]:
        outer, self._running = self._running, self._running | {module: table}
        try:
            with self.importer.importing(module, line):
                yield
        finally:
            self._running = outer

    def _evaluated(self, node: ast.expr, module: Module, table: Table) -> Any:
        with self.at(module, table, getattr(node, "lineno", 1)):
            return super()._evaluated(node, module, table)

    def _meaning(self, name: str, module: Module, table: Table) -> Any:
        found = super()._meaning(name, module, table)
        if isinstance(found, AutogradFunction):
            module.check_attributes_unchanged(name)
        if name.isidentifier() and definition(table, name):
            self.reached[module, name] = None if any(found is x for x in self.by_import_path.values()) else found
        return found

    def _worked_out(self, made: Definition, name: str, module: Module) -> Any:
        if isinstance(made, Function):
            return self.defined(made)
        if isinstance(made, ClassStatement):
            return self._autograd_function(made.node, module, made.table)
        if isinstance(made, Assigned) and isinstance(made.value, ast.Attribute):
            owner = self._evaluated(made.value.value, module, made.table) if dotted(made.value)[0] else None
            if isinstance(owner, Library) and is_missing(lacking := owner.member(made.value.attr)):
                return lacking  # as in the arm of an `if` that is for another release
        return super()._worked_out(made, name, module)

    def imported(self, source: Import, module: Module) -> Any:
        return self._worked_out(source, "", module)

    def defined(self, function: Function) -> Any:
        with self.at(function.module, function.table, function.node.lineno):
            return self.importer.defined(function)

    def _autograd_function(self, node: ast.ClassDef, module: Module, table: Table) -> AutogradFunction:
        bases = [self._evaluated(base, module, table) for base in node.bases]
        bound = [name for statement in node.body for name, _ in bound_names(statement)]
        forward = next((x for x in node.body if isinstance(x, ast.FunctionDef) and x.name == "forward"), None)
        if bases != [AUTOGRAD_FUNCTION] or node.keywords or node.decorator_list or not forward:
            raise Unreadable(f"`{node.name}` is a class, and no plain `torch.autograd.Function`")
        used = set().union(*map(names_in, [*forward.decorator_list, *forward.args.defaults]))
        if bound.count("forward") > 1 or not set(bound).isdisjoint([*_CHANGES_A_CALL, *used]):
            raise Unreadable(f"the body of `{node.name}` changes how its `forward` is called")
        return AutogradFunction(forward, module, table)

    def _wrapped(self, call: ast.expr, module: Module, table: Table) -> None:
        """Here a decorator is a value like any other."""

    def _is_surely(self, kept: Any, other: Any, either: Either) -> bool:
        """Host code may ask whether an import worked. What the installed Triton has, it has there too."""
        return isinstance(other, Library) or (isinstance(kept, Library) and isinstance(either.statement, ast.Try))
