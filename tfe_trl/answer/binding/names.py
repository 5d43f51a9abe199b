"""What a name means in a file, through its imports of the files beside it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from tfe_trl.answer.binding import arithmetic, modules, wrappers
from tfe_trl.answer.binding.expressions import Evaluator
from tfe_trl.answer.binding.modules import Definition, Either, Function, Import, Module, Table, read_source
from tfe_trl.answer.binding.places import Place, Refusal, Unreadable
from tfe_trl.answer.known_values import Closure, Config, Constexpr, Foreign, Library, Lookup, Members, is_literal, plain
from tfe_trl.answer.rebinding import sole_result
from tfe_trl.spec import allowed
from tfe_trl.verdicts import Kind

MOST_READINGS = 16

_Result = TypeVar("_Result")
_Names = TypeVar("_Names", bound="Names")
_ABSENT: Any = object()
_IMPLICIT = {
    **{name: Library(path) for name, path in allowed.IMPLICIT_IMPORTS.items()},
    "tfe": Foreign("tfe_trl"),
    "implements": Foreign("tfe_trl.implements"),
}


class Undefined(Unreadable):
    def __init__(self, name: str) -> None:
        super().__init__(f"`{name}` is not defined")
        self.name = name


class _Fork(Exception):
    def __init__(self, question: Hashable, place: Place) -> None:
        self.question, self.place = question, place


@dataclass(frozen=True)
class Sibling(Members):
    """A module or a package in the same tree as the file."""

    stem: Path  # its folder, or its file without `.py`
    names: Names

    def member(self, name: str) -> Any:
        if (found := self.names.member(self.stem, name)) is _ABSENT:
            raise Unreadable(f"`{name}` is not defined in {self.stem.name}")
        return found


class Names:
    """With `answers`, one reading of the files: an arm for each `if` or `try` that only running them would decide."""

    follows_fills = False  # only then can a tensor be known to hold the zeros that an autotuner would give it
    by_import_path: Mapping[str, Any] = wrappers.BY_IMPORT_PATH  # what is known without being read
    harmless_options: Mapping[str, Callable[[Any], bool]] = wrappers.HARMLESS_OPTIONS

    def __init__(self, answers: Mapping[Hashable, bool] | None = None) -> None:
        self._answers = answers
        self._modules: dict[Path, Module | None] = {}
        self._known: dict[tuple[Definition, str], Any] = {}
        self._importing: set[tuple[Path, str]] = set()
        self.evaluator = Evaluator()
        self.signatures: dict[
            Function, Any
        ] = {}  # of the kernels whose decorators were worked out as they were defined
        self.constants: dict[tuple[Function, str], dict[str, Any]] = {}  # that each parameter has been launched with
        self.may_be_none: list[Any] = []  # what a name was taken to mean, although it is None on another path

    def lookup(self, module: Module, table: Table) -> Lookup:
        def meaning(name: str) -> Any:
            found = self._meaning(name, module, table)
            if found is _ABSENT and name not in _IMPLICIT:
                raise Undefined(name)
            return _IMPLICIT[name] if found is _ABSENT else found

        return meaning

    def at_definition(self, node: ast.expr, function: Function) -> Any:
        """The value of a decorator's argument, a default or an annotation."""
        return self._evaluated(node, function.module, function.table)

    def _evaluated(self, node: ast.expr, module: Module, table: Table) -> Any:
        return self.evaluator.value(node, self.lookup(module, table))

    def in_kernel(self, module: Module) -> Lookup:
        """For the body of a jit function, which is compiled once the whole file has run."""
        return self.lookup(module, module.table)

    def member(self, stem: Path, name: str) -> Any:
        module, found = self._module(stem), _ABSENT
        if module and modules.definition(module.table, name) and (stem, name) not in self._importing:
            self._importing.add((stem, name))  # a package may import its own submodule
            try:
                found = self._meaning(name, module, module.table)
            finally:
                self._importing.remove((stem, name))
        return Sibling(stem / name, self) if found is _ABSENT and _is_module(stem / name) else found

    def _meaning(self, name: str, module: Module, table: Table) -> Any:
        definition = modules.definition(table, name)
        if definition and self.by_import_path and (path := f"{module.import_path}.{name}") in self.by_import_path:
            return self.by_import_path[path]
        found = self._resolved(definition, name, module)
        if isinstance(found, Function) and found.wrappers:
            module.check_attributes_unchanged(name)
        module.check_unchanged(name, *[f"{name}[]"] * isinstance(found, tuple | dict | Config | Constexpr))
        return found

    def _resolved(self, definition: Definition | None, name: str, module: Module) -> Any:
        if definition is None:
            return Library(name) if hasattr(builtins, name) and not name.startswith("_") else _ABSENT
        if (definition, name) not in self._known:
            self._known[definition, name] = self._worked_out(definition, name, module)
        return self._known[definition, name]

    def _worked_out(self, definition: Definition, name: str, module: Module) -> Any:
        match definition:
            case Function(node):
                result = sole_result(node)
                return Closure(node.args, result, self.lookup(module, module.table)) if result else definition
            case modules.Known(value):
                return value
            case modules.Assigned(value, table):
                return self._wrapped(value, module, table) or self._evaluated(value, module, table)
            case Import(_, member):
                source = self._imported(definition, module)
                found = source if member is None else source.member(member)
                return self.by_import_path.get(found.path, found) if isinstance(found, Foreign) else found
            case modules.StarImport(source, before):
                found = self._starred(self._imported(source, module), name)
                return self._resolved(modules.definition(before, name), name, module) if found is _ABSENT else found
            case Either():
                return self._either(definition, name, module)
            case modules.Opaque(line):
                raise Unreadable(f"only running line {line} of {module.path.name} would tell what `{name}` is")

    def _wrapped(self, call: ast.expr, module: Module, table: Table) -> Function | None:
        """`triton.jit(f, ...)` or `decorator(...)(f)`. Its signature says whether that is a kernel's decorator."""
        match call:
            case ast.Call(ast.Call() as decorator, [inner], []):
                pass
            case ast.Call(jit, [inner], options) if self._evaluated(jit, module, table) == Library("triton.jit"):
                decorator = ast.copy_location(ast.Call(jit, [], options), call)
            case _:
                return None
        found = self._wrapped(inner, module, table) or self._evaluated(inner, module, table)
        if not isinstance(found, Function) and isinstance(inner, ast.Name):  # it may only return an expression
            found = modules.definition(table, inner.id)
        if not isinstance(found, Function) or found.module is not module:
            return None
        return replace(found, wrappers=((decorator, table), *found.wrappers))

    def _is_surely(self, kept: Any, other: Any, either: Either) -> bool:
        """Whether to take the one arm that binds a name to something. With the other, no kernel would compile."""
        return True

    def _either(self, either: Either, name: str, module: Module) -> Any:
        statement, arms = either.statement, (either.first, either.second)
        if isinstance(statement, ast.If):
            try:
                test = self._evaluated(statement.test, module, either.table)
                arms = (arms[not arithmetic.truth(plain(test))],) * 2
            except (Unreadable, Refusal):
                pass
        first, second = (self._resolved(arm, name, module) for arm in arms)
        for kept, other in ((first, second), (second, first)):
            if not self._is_surely(kept, other, either):
                continue
            if is_missing(other):
                return other if kept is _ABSENT else kept
            if other is None and isinstance(kept, Members | Function) and not is_literal(plain(kept)):
                self.may_be_none.append(kept)
                return kept
        if _spelled(first) == _spelled(second):
            return first
        place = module.place(statement.lineno)
        if self._answers is None:
            raise Unreadable(f"`{name}` depends on how line {place.line} of {place.path.name} turns out")
        question = (module.path.resolve(), statement.lineno, statement.col_offset)
        if not isinstance(statement, ast.If):  # a `try` may stop anywhere, so each of its choices is a free one
            question += (name, _depth(either), _depth(either.first))  # type: ignore[assignment]
        if question not in self._answers:
            raise _Fork(question, place)
        return first if self._answers[question] else second

    def _starred(self, source: Members, name: str) -> Any:
        if not isinstance(source, Sibling):
            raise Unreadable(f"`{name}` may come from an `import *` of a package that is not read")
        module = self._module(source.stem)
        if module is None:
            return _ABSENT
        exported = self._meaning("__all__", module, module.table) if "__all__" in module.table else _ABSENT
        is_public = name in exported if isinstance(exported, tuple) else not name.startswith("_")
        found = self.member(source.stem, name) if is_public else _ABSENT
        return _ABSENT if found == Library(name) else found

    def _imported(self, source: Import, module: Module) -> Members:
        parts, folder = source.module.split(".") if source.module else [], module.path.resolve().parent
        if source.level:
            roots = [folder, *folder.parents][source.level - 1 : source.level]
        elif parts[0] in ("triton", "math"):
            return Library(source.module)
        else:  # beside a script, or in the package that holds the file
            roots = [] if (folder / "__init__.py").is_file() else [folder]
            roots += [above.parent for above in (folder, *folder.parents) if above.name == parts[0]]
        stems = [root.joinpath(*parts) for root in roots if parts[:1] != ["tfe_trl"]]
        return next((Sibling(stem, self) for stem in stems if _is_module(stem)), None) or Foreign(source.module)

    def _module(self, stem: Path) -> Module | None:
        """None for a folder without `__init__.py`."""
        if stem not in self._modules:
            file = next((path for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()), None)
            try:
                self._modules[stem] = Module(file, read_source(file)) if file else None
            except (OSError, ValueError) as error:
                raise Unreadable(f"{file} cannot be read as Python: {error}") from None
        return self._modules[stem]


def in_each_reading(
    work: Callable[[_Names], _Result], names: Callable[[Mapping[Hashable, bool]], _Names]
) -> tuple[list[_Result], Place | None]:
    """What `work` gives on each path through the undecided statements that it meets, and the first of those."""
    pending: list[dict[Hashable, bool]] = [{}]
    results, first = list[_Result](), None
    while pending:
        answers = pending.pop()
        try:
            results.append(work(names(answers)))
        except _Fork as fork:
            first = first or fork.place
            pending += [answers | {fork.question: answer} for answer in (False, True)]
            if len(results) + len(pending) > MOST_READINGS:
                message = f"What the kernel uses can be defined in more than {MOST_READINGS} ways."
                raise Refusal(Kind.UNSUPPORTED, message, first) from None
    return results, first


def _depth(definition: Definition | None) -> int:
    return 1 + _depth(definition.first) + _depth(definition.second) if isinstance(definition, Either) else 0


def _is_module(stem: Path) -> bool:
    return stem.is_dir() or Path(f"{stem}.py").is_file()


def _spelled(value: Any) -> Any:
    """Equal only for what means the same: 1, 1.0 and True do not."""
    return value.spelling if isinstance(value, Library) else (value, repr(value))


def installed(value: Library) -> Any:
    """What it is in the installed Triton, or None."""
    if not value.path.startswith("triton.") or value.path.startswith("triton.runtime.driver"):
        return None
    found: Any = import_module("triton")
    for name in value.path.split(".")[1:]:
        found = getattr(found, name, None)
    return found


def is_missing(value: Any) -> bool:
    """Whether the installed Triton lacks it, so that importing it would fail."""
    if not isinstance(value, Library) or not value.path.startswith("triton."):
        return value is _ABSENT
    if value.path.startswith("triton.runtime.driver"):  # to look would start it
        return False
    owner: Any = import_module("triton")
    for name in value.path.split(".")[1:]:
        if not hasattr(owner, name):
            return not hasattr(owner, "__path__") or find_spec(f"{owner.__name__}.{name}") is None
        owner = getattr(owner, name)
    return False
