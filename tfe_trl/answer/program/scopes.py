"""The names of one call of a function, of a class's body, and of a program's top level."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tfe_trl.answer.binding.modules import Definition, Function, Import, Known, Module, Table
from tfe_trl.answer.binding.names import Undefined
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Foreign, Library, Lookup
from tfe_trl.answer.program.known_names import MODULES


class Scope:
    def __init__(self, values: dict[str, Any], local: Collection[str], outer: Lookup) -> None:
        self.values, self._local, self.outer = values, local, outer
        self.function: ast.FunctionDef | None = None
        self.result: Any = None

    def lookup(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":  # in a class, Python would rename it
            raise Unreadable(f"the name `{name}` starts with two underscores")
        if name in self.values:
            return self.values[name]
        if name in self._local:
            raise Undefined(name)
        return self.outer(name)

    def is_local(self, name: str) -> bool:
        return name in self.values or name in self._local

    def bind(self, name: str, value: Any) -> None:
        if name.startswith("__") and name.strip("_") and name != "__init__":
            raise Unreadable(f"the name `{name}` starts with two underscores")
        self.values[name] = value


class _Source(Module):
    def _top_level(self) -> Table:
        return {}


class TopLevel(Scope):
    """Its `module` shows the same names to the reader of kernels."""

    def __init__(self, source: str) -> None:
        super().__init__({}, (), _builtin)
        self.module: Module = _Source(Path("<program>"), source)
        self._table: dict[str, Definition] = {}
        self.module.table = self._table

    def bind(self, name: str, value: Any) -> None:
        is_repeat = isinstance(value, Library) and self.values.get(name) == value
        if name == "annotations":
            raise Unreadable("the name `annotations` is bound")
        old = self.values.get(name)  # a kernel reads these names when it is compiled, and not where it stands
        is_a_module = isinstance(old, Library | Foreign) and old.path in MODULES
        is_redefined = isinstance(value, Function) and value.node.name == name
        if (is_a_module and value != old) or (isinstance(old, Function) and not is_redefined):
            raise Unreadable(f"`{name}` names a module or a jit function, and is bound again")
        super().bind(name, value)
        if not is_repeat:
            self._table[name] = Known(value)

    def postpone_annotations(self) -> None:
        self._table["annotations"] = Import("__future__", "annotations")


def _builtin(name: str) -> Any:
    if name == "__name__":
        return "program"
    if not hasattr(builtins, name):
        raise Undefined(name)
    return Library(name)
