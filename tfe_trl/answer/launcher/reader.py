"""The reader of a program's host code, grown to the Python that libraries write around their launches."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cmp_to_key, lru_cache, partial, reduce
from typing import Any

from tfe_trl.answer.binding import wrappers
from tfe_trl.answer.binding.annotations import is_annotation
from tfe_trl.answer.binding.arithmetic import compare
from tfe_trl.answer.binding.expressions import quoted, unwrapped
from tfe_trl.answer.binding.modules import Function, Import, Module
from tfe_trl.answer.binding.names import Names, Sibling, is_missing
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Foreign, Library, List, Lookup, is_literal, plain
from tfe_trl.answer.launcher import decorators, libraries, surroundings
from tfe_trl.answer.launcher.names import PackageNames
from tfe_trl.answer.launcher.values import (
    AutogradFunction,
    Managed,
    Pairs,
    Record,
    SavedForBackward,
    Version,
    dict_of,
    entries_of,
    found_in,
    is_a_container,
    method_of,
)
from tfe_trl.answer.program import values
from tfe_trl.answer.program.scopes import Scope
from tfe_trl.answer.program.statements import Exit, Reader
from tfe_trl.answer.program.steps import Stage, Trace, refusing_at
from tfe_trl.answer.program.syntax import objection
from tfe_trl.answer.program.torch_calls import NO_GRAD, ON_DEVICE
from tfe_trl.answer.program.values import Device, Native, NoEffect, Routine, items_of
from tfe_trl.answer.python_text import dotted
from tfe_trl.spec.problem import Problem
from tfe_trl.terms.term import Term

_COMPARISONS = {"lt": ast.Lt, "le": ast.LtE, "eq": ast.Eq, "ne": ast.NotEq, "ge": ast.GtE, "gt": ast.Gt}
_OPERATORS = {"add": ast.Add, "mul": ast.Mult}
_OF_A_CONTEXT = ("save_for_backward", "mark_non_differentiable", "set_materialize_grads")
_TYPES = {kind: Library(kind.__name__) for kind in (bool, int, float, str)} | {Term: Library("int")}
_STALE = NoEffect("a list or a dict that a closure has kept")
_TEXT = NoEffect("a string")  # that is made of values which are not known, as for a log


class LibraryReader(Reader):
    """Whatever would raise is refused. So a `try` whose body can be read has no use for its handlers."""

    names: PackageNames

    def __init__(self, task: Problem, trace: Trace, names: PackageNames) -> None:
        super().__init__(task, trace, names)
        self.written: dict[Routine, Function] = {}  # the functions of a top level, before their decorators
        self.variables: set[str] = set()  # of the environment, which were taken to be unset
        self._files: dict[ast.FunctionDef, Module] = {}
        self._file: Module | None = None  # of the statement at hand
        self._bodies: dict[Scope | None, list[Callable[[], None]]] = {}  # of a `with`, by its manager's scope
        self._scopes: set[Scope] = set()  # of the functions that the statement of a top level has called
        self._tries = 0  # that the statement at hand is in
        self._forwards: dict[AutogradFunction, Any] = {}
        self._functions = {**surroundings.FUNCTIONS, **decorators.of_host_code(self), **self._of_python()}
        paths = [*self._functions, *surroundings.CONSTANTS]
        paths += [x.path for x in (surroundings.AUTOGRAD_FUNCTION, surroundings.DISTRIBUTED_TENSOR)]
        self._existing = {path.rsplit(".", cut)[0] for path in paths for cut in range(path.count(".") + 1)}
        names.importer, names.harmless_options = self, wrappers.HARMLESS_OPTIONS
        names.by_import_path = {**wrappers.BY_IMPORT_PATH, **libraries.by_import_path(self, names)}

    def _of_python(self) -> dict[str, Callable[..., Any]]:
        node = ast.Name("operator")
        return {
            **{f"operator.{name}": partial(self._compare, op(), node=node) for name, op in _COMPARISONS.items()},
            **{f"operator.{name}": partial(self.binary, op(), node=node) for name, op in _OPERATORS.items()},
            "functools.reduce": lambda f, items, first, /: reduce(
                lambda *pair: self.call(f, pair, {}), items_of(items), first
            ),
            "getattr": lambda owner, name, default=None, /: self._member(owner, name),
            "hasattr": self._has,
            "sorted": self._sorted,
            "type": _type_of,
            **dict.fromkeys(("os.environ.get", "os.getenv"), self._unset),
        }

    def _sorted(self, source: Any, /, *, key: Any = None, reverse: Any = False) -> List:
        keyed = [(self.call(key, [item], {}) if key else item, item) for item in items_of(source)]
        if not all(isinstance(number, int | Term) for number, _ in keyed) or not isinstance(reverse, bool):
            raise Unreadable("`sorted` is known only by integers")
        in_order = cmp_to_key(lambda a, b: compare(ast.Gt(), a, b) - compare(ast.Lt(), a, b))
        return List(item for _, item in sorted(keyed, key=lambda pair: in_order(pair[0]), reverse=reverse))

    def _unset(self, key: Any, default: Any = None) -> Any:
        if not isinstance(key, str):
            raise Unreadable("the name of an environment variable is not known")
        self.variables.add(key)
        return default

    def exists(self, name: Library | Foreign) -> bool:
        return name.path in self._existing or wrappers.role(name) is not None or super().exists(name)

    def module_of(self, scope: Scope) -> Module:
        assert scope.function
        return self._files[scope.function]

    @contextmanager
    def importing(self, module: Module, line: int) -> Iterator[None]:
        """Code of a top level runs once, before any call."""
        outer, scopes = (self.trace.stage, self.trace.place, self._iterators, self._file), self._scopes
        self._scopes = set()
        self.trace.stage, self.trace.place, self._iterators, self._file = Stage.IMPORT, module.place(line), [], module
        try:
            with refusing_at(self.trace.place):
                yield
        finally:
            for scope in self._scopes:  # later statements may change what a closure holds, through another
                scope.values |= {name: _STALE for name, x in scope.values.items() if is_a_container(x)}
            self._scopes = scopes
            self.enter(outer[0])
            _, self.trace.place, self._iterators, self._file = outer

    def defined(self, function: Function) -> Any:
        lookup = self.names.lookup(function.module, function.table)
        self.written[routine := self._routine_of(function.node, lookup, function.module)] = function
        return self._decorated(routine, lookup, function.module)

    def _routine_of(self, node: ast.FunctionDef, lookup: Lookup, module: Module) -> Routine:
        self._files[node] = module
        return Routine(node.args, ast.Constant(None), lookup, self.defaults(node.args, lookup), node)

    def _decorated(self, routine: Routine, lookup: Lookup, module: Module) -> Any:
        assert routine.definition
        applied = []
        for node in routine.definition.decorator_list:
            if not (isinstance(node, ast.Call) and is_annotation(node, Names(), module)):
                with refusing_at(module.place(node.lineno)):
                    applied.append((self.value(node, lookup), module.place(node.lineno)))
        made: Any = routine
        for decorator, place in reversed(applied):
            with refusing_at(place):
                is_idle = decorator is NO_GRAD or decorator == Foreign(NO_GRAD.spelling)
                made = made if is_idle else self.call(decorator, [made], {})
        return made

    def run_body(self, routine: Routine, arguments: dict[str, Any]) -> Any:
        assert routine.definition
        is_generator = _check_syntax(routine.definition)
        if is_generator != (None in self._bodies):
            raise Unreadable(f"`{routine.definition.name}` must be a generator just if it is a context manager")
        return super().run_body(routine, arguments)

    def block(self, statements: Sequence[ast.stmt], scope: Scope) -> Exit | None:
        if None in self._bodies:  # the manager's first block
            self._bodies[scope] = self._bodies.pop(None)
        if self.trace.stage is Stage.IMPORT:
            self._scopes.add(scope)
        outer, self._file = self._file, self.module_of(scope)
        try:
            return super().block(statements, scope)
        finally:
            self._file = outer

    def _statement(self, statement: ast.stmt, scope: Scope) -> Exit | None:
        match statement:
            case ast.Try(body, _, otherwise, final):
                self._tries += 1
                try:
                    leaving = self.block(body, scope) or self.block(otherwise, scope)
                finally:
                    self._tries -= 1
                return self.block(final, scope) or leaving
            case ast.ImportFrom(source, aliases, level) if not self._tries:  # a `try` expects that it may fail
                for alias in aliases:
                    found = self.names.imported(Import(source or "", alias.name, level), self.module_of(scope))
                    scope.bind(alias.asname or alias.name, found)
            case ast.With(items, body):
                return self._within(items, body, scope)
            case ast.Expr(ast.Yield(None)) if self._bodies.get(scope):
                self._bodies[scope].pop()()
            case ast.Assert(ast.GeneratorExp(_, [loop, *_])):  # a generator is true, and nothing runs it
                self.iterated(self.value(loop.iter, scope.lookup), loop.iter)
            case ast.FunctionDef(name):
                module = self.module_of(scope)
                scope.bind(
                    name, self._decorated(self._routine_of(statement, scope.lookup, module), scope.lookup, module)
                )
            case _:
                return super()._statement(statement, scope)
        return None

    def _within(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt], scope: Scope) -> Exit | None:
        if not items:
            return self.block(body, scope)
        context = self.value(items[0].context_expr, scope.lookup)
        is_managed = isinstance(context, Managed) and isinstance(items[0].context_expr, ast.Call)  # it has one use
        if items[0].optional_vars or not (is_managed or context is NO_GRAD or context is ON_DEVICE):
            raise Unreadable(f"{quoted(items[0])} is not modelled as a context")
        if not is_managed:
            return self._within(items[1:], body, scope)
        exits: list[Exit | None] = []
        self._bodies[None] = [lambda: exits.append(self._within(items[1:], body, scope))]
        try:
            self.call(context.generator, context.arguments, context.named)
        finally:
            self._bodies.pop(None, None)
        if not exits:
            raise Unreadable(f"{quoted(items[0])} does not yield")
        return exits[0]

    def set_attribute(self, owner: Any, name: Any, value: Any) -> None:
        if not isinstance(owner, SavedForBackward):
            raise Unreadable("it changes something that may be shared, or outlive the call")
        owner.attributes[name] = value

    def _value(self, node: ast.expr, lookup: Lookup) -> Any:
        match node:
            case ast.Name(name) | ast.Subscript(ast.Name(name)) if lookup(name) is _STALE:
                raise Unreadable(f"`{name}` may have changed since its function returned")
            case ast.Lambda() | ast.ListComp() | ast.GeneratorExp():
                _check_syntax(node)
            case ast.Attribute() if self._file and isinstance(root := dotted(node)[0], str):
                if isinstance(lookup(root), Library | Foreign | Sibling):
                    self._file.check_unchanged(ast.unparse(node))
            case ast.Dict(keys, items) if all(keys):
                pairs = zip(filter(None, keys), items, strict=True)
                return dict_of([(self.value(key, lookup), self.value(item, lookup)) for key, item in pairs])
            case ast.DictComp(key, item, loops):
                return dict_of(list(self.value(ast.ListComp(ast.Tuple([key, item]), loops), lookup)))
            case ast.JoinedStr(parts):
                held = [self.value(x.value if isinstance(x, ast.FormattedValue) else x, lookup) for x in parts]
                is_plain = all(
                    x.conversion == -1 and not x.format_spec for x in parts if isinstance(x, ast.FormattedValue)
                )
                return "".join(map(str, held)) if is_plain and all(type(x) in (str, int) for x in held) else _TEXT
        return super()._value(node, lookup)

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        match owner:
            case Library(path) | Foreign(path) if f"{path}.{name}" in surroundings.CONSTANTS:
                return surroundings.CONSTANTS[f"{path}.{name}"]()
            case Sibling() | Record():
                return owner.member(name)
            case AutogradFunction() if name == "apply":
                return Native("apply", lambda *arguments: self.applied(owner, arguments, {}))
            case dict() | Pairs():
                return method_of(owner, name)
            case Device() if name == "index":
                return surroundings.DEVICE_INDEX if owner.is_indexed else None
            case Tensor() if name == "requires_grad":
                return False
            case str() if name in ("lower", "upper", "strip"):
                return Native(name, lambda: getattr(owner, name)())
            case str() if name == "split":
                return Native(name, lambda separator, /: List(owner.split(_text(separator))))
        return super().attribute(owner, name, node)

    def _member(self, owner: Any, name: Any) -> Any:
        """One that is known to be there."""
        if not isinstance(owner, Library | Foreign | Record) or not isinstance(name, str) or not name.isidentifier():
            raise Unreadable("`getattr` and `hasattr` are known only for torch and Triton")
        return self.value(ast.Attribute(ast.Name("<owner>"), name), lambda _: owner)

    def _has(self, owner: Any, name: Any, /) -> bool:
        if isinstance(owner, Library) and owner.path.startswith("triton.language") and isinstance(name, str):
            return not is_missing(owner.member(name))
        self._member(owner, name)
        return True

    def applied(self, function: AutogradFunction, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        if function not in self._forwards:
            self._forwards[function] = self.names.defined(Function(function.forward, function.module, function.table))
        context = SavedForBackward("`ctx`", {name: Native(name, surroundings.ignored) for name in _OF_A_CONTEXT})
        context.attributes["needs_input_grad"] = (False,) * (len(arguments) + len(named))
        return self.call(self._forwards[function], [context, *arguments], named)

    def iterated(self, value: Any, node: ast.expr) -> tuple[Any, ...]:
        return tuple(key for key, _ in entries_of(value)) if isinstance(value, dict | Pairs) else items_of(value)

    def _subscript(self, container: Any, index: Any, node: ast.expr) -> Any:
        if isinstance(container, Pairs) and (found := found_in(container, unwrapped(index))):
            return found[0]
        return super()._subscript(container, index, node)

    def _compare(self, op: ast.cmpop, a: Any, b: Any, node: ast.expr) -> Any:
        are_versions = isinstance(a, Version) and isinstance(b, Version) and not (a.is_local and b.is_local)
        if are_versions or all(type(x) is tuple and all(type(item) is int for item in x) for x in (a, b)):
            for name in (name for name, kind in _COMPARISONS.items() if isinstance(op, kind)):
                return getattr(operator, name)(a, b)
        if isinstance(op, ast.In | ast.NotIn) and isinstance(b, Pairs):
            return bool(found_in(b, unwrapped(a))) == isinstance(op, ast.In)
        if isinstance(op, ast.Is | ast.IsNot):
            is_there = isinstance(a, Native) or (isinstance(a, Library | Foreign) and a.path in self._existing)
            if b is None and (is_there or a is surroundings.DEVICE_INDEX) and a not in self.names.may_be_none:
                return isinstance(op, ast.IsNot)
            if a in _TYPES.values() and b in _TYPES.values():
                return (a == b) == isinstance(op, ast.Is)
            if isinstance(b, bool) and is_literal(a):
                return (a is b) == isinstance(op, ast.Is)
        return super()._compare(op, a, b, node)

    def call(self, callee: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        match callee, arguments:
            case Library() | Foreign(), _ if wrappers.role(callee):
                return decorators.of_a_kernel(self, callee, arguments, named)
            case Library(path) | Foreign(path), _ if path in self._functions:
                return Native(path, self._functions[path])(arguments, named)
            case Library("staticmethod"), [function] if self.trace.stage is Stage.IMPORT:
                return function
            case Library("isinstance"), [value, kinds] if not named:
                every = kinds if type(kinds) is tuple else (kinds,)
                return _is_instance(value, tuple(x for x in every if x != surroundings.DISTRIBUTED_TENSOR))
        return super().call(callee, arguments, named)


def _type_of(value: Any, /) -> Library:
    if type(value) not in _TYPES:
        raise Unreadable("`type` is known only of numbers and strings")
    return _TYPES[type(value)]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise Unreadable("a string is expected")
    return value


def _is_instance(value: Any, kinds: tuple[Any, ...]) -> bool:
    """No tensor here is distributed, and a dtype or a `ctx` is none of the types that can be asked about."""
    is_other = isinstance(value, SavedForBackward | Device) or values.dtype_of(plain(value))
    return values.is_instance(None if is_other else value, kinds)


@lru_cache(maxsize=1024)
def _check_syntax(code: ast.FunctionDef | ast.expr) -> bool:
    """Whether it is a generator. Refuses what changes a scope even where it is never reached."""
    pending, is_generator = list[ast.AST](code.body) if isinstance(code, ast.FunctionDef) else [code], False
    while pending:
        if isinstance(node := pending.pop(), ast.Yield) and isinstance(code, ast.FunctionDef):
            is_generator = True
        elif reason := objection(node, {node} if isinstance(node, ast.Name) and node.id == "__name__" else set()):
            raise Unreadable(reason)
        if isinstance(node, ast.FunctionDef) and any(isinstance(part, ast.Nonlocal) for part in ast.walk(node)):
            raise Unreadable("it uses `nonlocal`")
        inner = node.body if isinstance(node, ast.FunctionDef) else []  # which is checked if it is called
        pending += [part for part in ast.iter_child_nodes(node) if part not in inner]
    return is_generator
