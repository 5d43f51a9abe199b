"""The statements of host code, worked out in Python's order for one box of shapes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.expressions import quoted, unwrapped
from tfe_trl.answer.binding.modules import Module
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Foreign, Library, List, plain
from tfe_trl.answer.program import definitions, values, views
from tfe_trl.answer.program.expressions import HostEvaluator
from tfe_trl.answer.program.known_names import MODULES, is_known
from tfe_trl.answer.program.layers import MODULE_MEMBERS, modules_in
from tfe_trl.answer.program.scopes import Scope, TopLevel
from tfe_trl.answer.program.steps import Stage, invalid, refusing_at, tensors_among
from tfe_trl.answer.program.torch_calls import NO_GRAD, ON_DEVICE
from tfe_trl.answer.program.values import Class, Initial, Instance, Routine, items_of
from tfe_trl.answer.rebinding import bound_names


class Exit(Enum):
    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()


class Reader(HostEvaluator):
    top: TopLevel

    def read_top_level(self, top: TopLevel) -> None:
        self.top = top
        self.block(top.module.tree.body, top)

    def module_of(self, scope: Scope) -> Module:
        return self.top.module

    def run_body(self, routine: Routine, arguments: dict[str, Any]) -> Any:
        assert routine.definition
        scope = Scope(arguments, _locals(routine.definition), routine.lookup)
        scope.function = routine.definition
        self.block(routine.definition.body, scope)
        return scope.result

    def block(self, statements: Sequence[ast.stmt], scope: Scope) -> Exit | None:
        outer = self.trace.place
        for statement in statements:
            self.trace.place = self.module_of(scope).place(statement.lineno)
            with refusing_at(self.trace.place):
                self.step()
                leaving = self._statement(statement, scope)
            self.trace.place = outer
            if leaving:
                return leaving
        return None

    def _holds(self, test: ast.expr, scope: Scope) -> bool:
        if isinstance(found := plain(self.value(test, scope.lookup)), Tensor):
            raise invalid(f"{quoted(test)} reads a tensor's values on the host.")
        return arithmetic.truth(found)

    def _statement(self, statement: ast.stmt, scope: Scope) -> Exit | None:
        match statement:
            case ast.Return(value):
                scope.result = value and self.value(value, scope.lookup)
                return Exit.RETURN
            case ast.Break() | ast.Continue():
                return Exit.BREAK if isinstance(statement, ast.Break) else Exit.CONTINUE
            case ast.If(test, body, otherwise):
                return self.block(body if self._holds(test, scope) else otherwise, scope)
            case ast.For(target, source, body, []):
                for item in items_of(self.value(source, scope.lookup)):
                    self._assign(target, item, scope)
                    if (leaving := self.block(body, scope)) in (Exit.RETURN, Exit.BREAK):
                        return leaving if leaving is Exit.RETURN else None
            case ast.While(test, body, []):
                while self._holds(test, scope):
                    if (leaving := self.block(body, scope)) in (Exit.RETURN, Exit.BREAK):
                        return leaving if leaving is Exit.RETURN else None
            case ast.With([ast.withitem(context, None)], body):
                if (entered := self.value(context, scope.lookup)) is not NO_GRAD and entered is not ON_DEVICE:
                    raise Unreadable(f"{quoted(context)} is not modelled as a context")
                outer, self.is_without_grad = self.is_without_grad, self.is_without_grad or entered is NO_GRAD
                leaving, self.is_without_grad = self.block(body, scope), outer
                return leaving
            case _:
                self._simple(statement, scope)
        return None

    def _simple(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assert(test) if self._holds(test, scope):
                pass
            case ast.Assert() | ast.Raise():
                raise invalid("The program refuses a call that the task allows.")
            case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("super")) as parent, "__init__"), [], [])):
                self._initialise(parent, scope)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method), given, [])) if method in values.CHANGES:
                self._change(name, method, self._items(given, scope.lookup), scope)
            case ast.Delete([ast.Subscript(ast.Name(name), index)]):
                self._change(name, "pop", (self.index(index, scope.lookup),), scope)
            case ast.Expr(value):
                self.value(value, scope.lookup)
            case ast.Assign(targets, value):
                found = self.value(value, scope.lookup)
                for target in targets:
                    self._assign(target, found, scope)
                if len(targets) == 1 and isinstance(target, ast.Name) and _makes_anew(value, scope):
                    self.unshared[id(found)] = found
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                definitions.check_annotation(annotation, scope, self)
                self._assign(target, self.value(value, scope.lookup), scope)
            case ast.AugAssign(ast.Name(name), op, value):
                old, operand = scope.lookup(name), self.value(value, scope.lookup)
                if isinstance(old, List) and isinstance(op, ast.Add):
                    self._change(name, "extend", (operand,), scope)
                elif isinstance(old, List | Initial):
                    raise Unreadable(f"`{name}` is changed in place")
                else:
                    scope.bind(name, self.binary(op, old, operand, statement))
            case ast.Import(aliases):
                for alias in aliases:
                    named, package = _imported(alias.name, is_a_module=True), alias.name.partition(".")[0]
                    scope.bind(alias.asname or package, named if alias.asname else _imported(package))
            case ast.ImportFrom("__future__", [ast.alias("annotations", None)]):
                self.top.postpone_annotations()
            case ast.ImportFrom(str(module), aliases, 0) if aliases[0].name != "*" and module != "__future__":
                for alias in aliases:
                    scope.bind(alias.asname or alias.name, _imported(f"{module}.{alias.name}"))
            case ast.FunctionDef(name):
                scope.bind(name, definitions.function(statement, scope, self))
            case ast.ClassDef(name) if scope is self.top:
                scope.bind(name, definitions.module_class(statement, self))
            case _:
                raise Unreadable(f"this use of `{type(statement).__name__.lower()}` is not modelled")

    def _initialise(self, parent: ast.Call, scope: Scope) -> None:
        """`super().__init__()`, or with the class and the instance spelled out."""
        function = scope.function
        own = scope.lookup(function.args.args[0].arg) if function and function.args.args else None
        is_first = isinstance(own, Instance) and own.of and not own.is_initialised and not parent.keywords
        if is_first and scope.lookup("super") == Library("super"):
            assert isinstance(own, Instance) and own.of
            given = self._items(parent.args, scope.lookup)
            is_own = getattr(own.of.members["__init__"], "definition", None) is function
            if is_own and given in ((), (own.of, own)) and not own.attributes:
                own.is_initialised = True
                return
        raise Unreadable("`super().__init__()` must come once, before a constructor sets any attribute")

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope.bind(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, _shared_out(items_of(value), targets), strict=True):
                    self._assign(part.value if isinstance(part, ast.Starred) else part, item, scope)
            case ast.Attribute(owner, name):
                if isinstance(value, Initial) and value.role == "buffer":  # moving the module would part the two
                    raise Unreadable("a buffer is given a second name")
                self.set_attribute(self.value(owner, scope.lookup), name, value)
            case ast.Subscript(ast.Name(name), index) if isinstance(scope.values.get(name), dict | List):
                self._change(name, "set", (self.index(index, scope.lookup), value), scope)
            case ast.Subscript(owner, index):
                if isinstance(held := self.value(owner, scope.lookup), Tensor):
                    self.torch.assign(views.indexed(held, unwrapped(self.index(index, scope.lookup))), unwrapped(value))
                    return
                raise self._kept(value, isinstance(owner, ast.Attribute) or ast.unparse(owner) in self.top.values)
            case _:
                raise Unreadable(f"{quoted(target)} is changed in place")

    def _change(self, name: str, method: str, arguments: tuple[Any, ...], scope: Scope) -> None:
        if self.unshared.pop(id(scope.values.get(name)), None) is None:
            raise Unreadable(f"`{name}` is changed in place, and may be shared")
        scope.bind(name, new := values.changed(scope.values[name], method, arguments))
        self.unshared[id(new)] = new

    def set_attribute(self, owner: Any, name: Any, value: Any) -> None:
        if self.trace.stage is not Stage.CONSTRUCTOR:
            raise self._kept(value, isinstance(owner, Instance | Class))
        if not isinstance(owner, Instance) or owner.of is None or not isinstance(name, str):
            raise Unreadable("a constructor may set the attributes only of the program's own modules")
        is_taken = (
            name in MODULE_MEMBERS or name in owner.of.members or name in owner.registered or name.startswith("__")
        )
        if is_taken or not name.isidentifier() or isinstance(owner.attributes.get(name), Initial | Instance):
            raise Unreadable(f"the attribute `{name[:60]}` is replaced")
        if owner in modules_in(value):
            raise Unreadable("a module holds itself")
        owner.attributes[name] = value

    def _kept(self, value: Any, outlives_the_call: bool) -> Exception:
        if outlives_the_call and any(tensors_among(value)):
            return invalid("The program keeps a tensor between calls.")
        return Unreadable("it changes something that may be shared, or outlive the call")


@lru_cache(maxsize=256)
def _locals(function: ast.FunctionDef) -> frozenset[str]:
    names = frozenset(name for part in function.body for name, _ in bound_names(part))
    for node in (node for node in function.body if isinstance(node, ast.Global)):
        if kept := names.intersection(node.names):
            raise invalid(f"`{function.name}` keeps state between calls, in the global `{min(kept)}`.")
        raise Unreadable(f"`{function.name}` uses `global`")
    return names


def _makes_anew(value: ast.expr, scope: Scope) -> bool:
    """Whether it gives a list or a dict that nothing else holds."""
    match value:
        case ast.Call(ast.Name("list" | "dict" as name)):
            return bool(scope.lookup(name) == Library(name))
    return isinstance(value, ast.List | ast.ListComp | ast.Dict)


def _imported(path: str, is_a_module: bool = False) -> Library | Foreign:
    name = Library(path) if path.partition(".")[0] in ("triton", "math") else Foreign(path)
    if not (path in MODULES if is_a_module else is_known(name)):
        raise Unreadable(f"`{path}` is imported, and only running it would tell what it does")
    return name


def _shared_out(items: tuple[Any, ...], targets: Sequence[ast.expr]) -> tuple[Any, ...]:
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred) and (end := len(items) - len(targets) + at + 1) >= at:
            return (*items[:at], List(items[at:end]), *items[end:])
    if len(items) != len(targets):
        raise invalid(f"The host code would fail: {len(items)} values are unpacked into {len(targets)} names.")
    return items
