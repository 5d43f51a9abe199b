"""The bindings' evaluator, grown to the expressions of host code. What it does not know exactly, it refuses."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfe_trl.answer.binding.arithmetic import Quotient
from tfe_trl.answer.binding.expressions import Evaluator, bounded, quoted, unwrapped, within
from tfe_trl.answer.binding.modules import Function
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.shapes import settled
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Constexpr, Foreign, Library, List, Lookup, is_literal, plain
from tfe_trl.answer.program import layer_calls, layers, values, views
from tfe_trl.answer.program.known_names import is_known
from tfe_trl.answer.program.launching import OnGrid, ProgramNames, check_config, launched
from tfe_trl.answer.program.library.catalogue import OPERATORS
from tfe_trl.answer.program.steps import Stage, Trace, invalid
from tfe_trl.answer.program.torch_calls import Torch
from tfe_trl.answer.program.values import (
    Class,
    Device,
    Extremes,
    Initial,
    Instance,
    Lazy,
    Limits,
    Meta,
    Native,
    NoEffect,
    OtherMethod,
    Routine,
)
from tfe_trl.spec import limits
from tfe_trl.spec.problem import Problem
from tfe_trl.terms.term import Term

_LEFT, _RIGHT = ast.Name("left"), ast.Name("right")
_REFLECTED = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Pow)  # a `tl.constexpr` may be on their right
_TAKE_CONSTEXPRS = ("dict", "triton.Config", "triton.cdiv", "triton.next_power_of_2")
_TAKE_INDICES = ("int", "range", "len", "torch.empty", "torch.zeros", "torch.ones")


class HostEvaluator(Evaluator, ABC):
    """A list or a dict may change only while one name alone holds it, so the change is just a new binding."""

    def __init__(self, task: Problem, trace: Trace, names: ProgramNames | None = None) -> None:
        self.task, self.trace, self.names = task, trace, names or ProgramNames()
        self.names.evaluator = self
        self.parameters: Mapping[Initial, Tensor] = {}  # those of the module that are the task's
        self.submodules: set[Instance] = set()  # those that `eval()` reaches, and none that a list or a closure holds
        self.allocated: set[Initial] = set()  # by the constructor
        self.unshared: dict[int, Any] = {}  # by identity, those that nothing but indexing has read since they were made
        self.is_without_grad = False
        self._iterators: list[Lazy] = []
        self.torch, self._layers, self._depth = Torch(trace), layers.Layers(), 0

    @abstractmethod
    def run_body(self, routine: Routine, arguments: dict[str, Any]) -> Any: ...

    @abstractmethod
    def set_attribute(self, owner: Any, name: Any, value: Any) -> None: ...

    def enter(self, stage: Stage) -> None:
        """An iterator that outlived its stage would give each call other items."""
        self.trace.stage = stage
        for iterator in self._iterators:
            iterator.items = None

    def exists(self, name: Library | Foreign) -> bool:
        return is_known(name)

    def iterated(self, value: Any, node: ast.expr) -> tuple[Any, ...]:
        return values.items_of(value)

    def value(self, node: ast.expr, lookup: Lookup) -> Any:
        found = self._value(node, lookup)
        self.unshared.pop(id(found), None)
        if isinstance(found, Library | Foreign) and not self.exists(found):
            raise Unreadable(f"`{found.path}` is not modelled")
        if isinstance(found, OtherMethod):
            raise Unreadable(f"a tensor's `{found.name}` is not modelled")
        if isinstance(found, Lazy) and not found.is_range:
            self._iterators.append(found)
        if self.trace.stage is Stage.CONSTRUCTOR:
            self.allocated.update(layers.with_own_memory(found))
        is_kept = isinstance(found, Initial) and self.trace.stage is Stage.FORWARD
        if is_kept and found.role == "buffer" and not isinstance(node, ast.Attribute):  # moving a module replaces it
            raise Unreadable("a buffer is given a second name")
        return self._parameter(found, quoted(node)) if is_kept else found

    def _parameter(self, tensor: Initial, spelling: str) -> Tensor:
        if tensor.role is None:
            raise Unreadable(f"{spelling} is a tensor that is kept between calls, and no parameter")
        if tensor not in self.parameters:
            raise Unreadable(f"{spelling} matches no one parameter of the task, by name or by order and shape")
        return self.parameters[tensor]

    def _mode(self, module: Instance) -> bool | None:
        """Whether it is training, if that is known."""
        return self.task.module.training if self.task.module and module in self.submodules else None

    def _layer_call(self, layer: Instance, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        spelling, x = f"`nn.{layer.kind}`", arguments[0] if len(arguments) == 1 and not named else None
        if not isinstance(x, Tensor) or not (self.trace.library or layer.kind in layer_calls.WITHOUT_ARITHMETIC):
            raise self.trace.computing(spelling)
        if layer.kind in ("Identity", "Flatten"):
            return x if layer.kind == "Identity" else self.torch.member(x, "flatten")([], layer.attributes)
        name, own = layer_calls.as_function(layer, x, self._mode(layer))
        own = {n: self._parameter(y, f"its {n}") if isinstance(y, Initial) else y for n, y in own.items()}
        if name == "dropout":
            return self.torch.function("torch.nn.functional.dropout", [x], own)
        return self.torch.computed(f"F.{name}", spelling, [x], own)

    def _value(self, node: ast.expr, lookup: Lookup) -> Any:
        self.step()
        match node:
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner, lookup), name, node)
            case ast.Subscript(ast.Name(name), index) if id(held := lookup(name)) in self.unshared:
                return self._subscript(held, self.index(index, lookup), node)
            case ast.Subscript(container, index):
                return self._subscript(self.value(container, lookup), self.index(index, lookup), node)
            case ast.BinOp(left, op, right):
                return self.binary(op, self.value(left, lookup), self.value(right, lookup), node)
            case ast.UnaryOp(op, operand):
                if isinstance(found := self.value(operand, lookup), Tensor) and not isinstance(op, ast.Not):
                    return self.torch.computed("torch.neg" * isinstance(op, ast.USub), quoted(node), [found], {})
                return self._inherited(
                    ast.UnaryOp(op, _RIGHT), None, plain(found) if isinstance(op, ast.Not) else found
                )
            case ast.Compare(left, [ast.In() | ast.NotIn() as among], [ast.Set(items)]):
                a, members = self.value(left, lookup), self._items(items, lookup)
                if not _is_a_key((a, *members)):
                    raise Unreadable("only strings, numbers and tuples of them can be looked for in a set")
                return self._compare(among, a, members, node)
            case ast.Compare(left, ops, rights):
                a = self.value(left, lookup)
                for test, right in zip(ops, rights, strict=True):
                    if not plain(result := self._compare(test, a, a := self.value(right, lookup), node)):
                        break
                return result
            case ast.Lambda(parameters, body):
                return Routine(parameters, body, lookup, self.defaults(parameters, lookup))
            case ast.Call():
                return self._call(node, lookup)
            case ast.List():
                return List(super().value(node, lookup))
            case ast.ListComp():
                if any(isinstance(part, ast.Lambda) for part in ast.walk(node)):  # each would see the last trip's
                    raise Unreadable("a comprehension holds a lambda")
                return List(super().value(node, lookup))
        return super().value(node, lookup)

    def _inherited(self, node: ast.expr, left: Any, right: Any) -> Any:
        """A binding's meaning of an operator, on operands that are worked out."""
        return super().value(node, {_LEFT.id: left, _RIGHT.id: right}.__getitem__)

    def defaults(self, parameters: ast.arguments, lookup: Lookup) -> dict[str, Any]:
        positional = [*parameters.posonlyargs, *parameters.args]
        pairs = [*zip(positional[len(positional) - len(parameters.defaults) :], parameters.defaults, strict=True)]
        named = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
        return {name.arg: self.value(default, lookup) for name, default in [*pairs, *named] if default}

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        match owner:
            case _ if name.startswith("__"):
                pass
            case Tensor():
                return self.torch.member(owner, name)
            case Initial():
                return layers.member(owner, name, self.is_without_grad)
            case Extremes(extremes) if name == "values":
                return extremes
            case Limits(numbers) if name in numbers:
                return numbers[name]
            case int() | Term() if name == "bit_length" and (isinstance(owner, int) or owner.lo >= 0):
                return Native(name, lambda: settled(int(owner) if isinstance(owner, int) else owner, int.bit_length))
            case Device() if name == "type":
                return "cuda"
            case Instance(attributes=attributes) if name in attributes:
                return attributes[name]
            case Instance(Class(members=members)) if name in members:
                if isinstance(member := members[name], Routine) and not member.is_static:
                    return Native(name, lambda *given, **named: self.call(member, [owner, *given], named))
                return member
            case Instance() if name == "training" and self._mode(owner) is not None:
                return self._mode(owner)
            case Instance(Class()) if name in ("register_buffer", "register_parameter"):
                return Native(name, partial(self._register, owner, name.removeprefix("register_")))
            case Class(members=members) if name in members:
                return members[name]
            case Library() | Foreign():
                return owner.member(name)
            case Constexpr(value) if name == "value":
                return value
        raise Unreadable(f"{quoted(node)} is not modelled")

    def _register(self, owner: Instance, role: str, name: Any, tensor: Any) -> None:
        if role == "parameter" and tensor is not None and getattr(tensor, "role", None) != role:
            raise Unreadable("only an `nn.Parameter` can be registered as one")
        if isinstance(name, str) and name in owner.attributes:
            raise Unreadable(f"the attribute `{name[:60]}` is replaced")
        is_new = tensor is not None and role == "buffer"
        self.set_attribute(owner, name, self._layers.registered(tensor, role) if is_new else tensor)
        owner.registered.add(name)

    def index(self, node: ast.expr, lookup: Lookup) -> Any:
        match node:
            case ast.Slice(start, stop, step):
                return slice(
                    *(end and unwrapped(self.value(end, lookup), as_index=True) for end in (start, stop, step))
                )
            case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
                return tuple(self.index(item, lookup) for item in items)
            case ast.Constant(value) if value is ...:
                return value
        return self.value(node, lookup)

    def _subscript(self, container: Any, index: Any, node: ast.expr) -> Any:
        match container, unwrapped(index, as_index=not isinstance(container, Tensor)):
            case Function(), _:
                return OnGrid(container, index)
            case Tensor(), key:
                return views.indexed(container, key)
            case Extremes(extremes), int(0):
                return extremes
            case ((Meta(entries) | dict(entries)), str(key)) if key in entries:
                return entries[key]
            case tuple(), int(key) if -len(container) <= key < len(container):
                return container[key]
            case tuple(), slice(start=start, stop=stop, step=step) as part if step != 0:
                if all(isinstance(end, int | None) for end in (start, stop, step)):
                    return type(container)(container[part])
        raise Unreadable(f"{quoted(node)} has no known value")

    def binary(self, op: ast.operator, a: Any, b: Any, node: ast.AST) -> Any:
        if isinstance(op, ast.Div) and isinstance(b, Tensor) and not isinstance(a, Tensor):  # as `__rtruediv__` does
            inverse = self.torch.computed("torch.reciprocal", quoted(node), (b,), {})
            return self.torch.computed("torch.mul", quoted(node), unwrapped((inverse, a)), {})
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            name, is_in_place = OPERATORS.get(type(op), ""), isinstance(node, ast.AugAssign) and isinstance(a, Tensor)
            return self.torch.computed(
                f"Tensor.{name}_" if is_in_place else f"torch.{name}", quoted(node), unwrapped((a, b)), {}
            )
        for tensor, factor in ((a, b), (b, a)):  # as in `torch.randn(n) * 0.02`
            if isinstance(tensor, Initial) and isinstance(op, ast.Add | ast.Sub | ast.Mult | ast.Div):
                return layers.scaled(tensor, factor)
        if not isinstance(a, Constexpr) and not isinstance(op, _REFLECTED):
            unwrapped(b)
        match op, a, b:
            case ast.Add(), tuple(), tuple() if isinstance(a, List) == isinstance(b, List):
                return values.joined(a, b)
            case (ast.Mult(), tuple(items), int(times)) | (ast.Mult(), int(times), tuple(items)):
                if 0 <= times <= limits.MAX_SEQUENCE_LENGTH:
                    return bounded(type(items)(items * times))
            case _ if not isinstance(plain(a), tuple) and not isinstance(plain(b), tuple):
                return self._inherited(ast.BinOp(_LEFT, op, _RIGHT), a, b)
        raise Unreadable(f"{quoted(node)} has no known value")

    def _compare(self, op: ast.cmpop, a: Any, b: Any, node: ast.expr) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            return _identical(a, b) == isinstance(op, ast.Is)
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            raise self.trace.computing(quoted(node))
        if isinstance(op, ast.In | ast.NotIn):
            if isinstance(b, dict) and not _is_a_key(a):
                raise Unreadable("only strings, numbers and tuples of them can be looked for in a dict")
            members = tuple(b) if isinstance(b, dict) else values.items_of(b)
            return any(values.equal(a, member) for member in members) == isinstance(op, ast.In)
        if all(isinstance(plain(x), Term | Quotient) or type(plain(x)) in (int, float) for x in (a, b)):
            return self._inherited(ast.Compare(_LEFT, [op], [_RIGHT]), a, b)
        if not isinstance(op, ast.Eq | ast.NotEq) or isinstance(a, Constexpr) or isinstance(b, Constexpr):
            raise Unreadable("only numbers can be put in order, or compared as a `tl.constexpr`")
        return values.equal(a, b) == isinstance(op, ast.Eq)

    def _call(self, node: ast.Call, lookup: Lookup) -> Any:
        # Of a function that is not known, its call says more.
        callee = (self._value if isinstance(node.func, ast.Attribute) else self.value)(node.func, lookup)
        match node.args:
            case [ast.GeneratorExp(item, loops)] if isinstance(callee, Library) and callee.path in values.EAGER:
                with self.trace.without_steps("a generator"):
                    arguments: tuple[Any, ...] = (self.value(ast.ListComp(item, loops), lookup),)
            case _:
                arguments = self._items(node.args, lookup)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            given = self.value(keyword.value, lookup)
            entries = {keyword.arg: given} if keyword.arg else given
            if not isinstance(entries, dict) or entries.keys() & named.keys():
                raise Unreadable(f"{quoted(keyword)} is no dict of further arguments")
            named |= entries
        return self.call(callee, arguments, named)

    def call(self, callee: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        if isinstance(callee, Library | Foreign | partial):
            _check_constexprs(getattr(callee, "path", ""), arguments, named)
        match callee:
            case Routine() if any(isinstance(argument, Meta) for argument in arguments):
                with self.trace.without_steps("a grid or a heuristic"):
                    return self._routine(callee, arguments, named)
            case Routine():
                return self._routine(callee, arguments, named)
            case OnGrid():
                self.trace.add(launched(callee, arguments, named, self.task, self.names, self.trace.place))
                return NoEffect("a compiled kernel")
            case Class(members=members) if self.trace.stage is Stage.CONSTRUCTOR:
                made = Instance(callee, is_initialised="__init__" not in members)
                if "__init__" in members:
                    if not isinstance(members["__init__"], Routine) or members["__init__"].is_static:
                        raise Unreadable(f"the constructor of `{callee.name}` is no plain method")
                    if self.call(members["__init__"], [made, *arguments], named) is not None:
                        raise invalid(f"The host code would fail: the constructor of `{callee.name}` returns a value.")
                elif arguments or named:
                    raise invalid(f"`{callee.name}` has no constructor, but is given arguments.")
                if not made.is_initialised:
                    raise invalid(f"The constructor of `{callee.name}` does not call `super().__init__()`.")
                return made
            case Instance(None):
                return self._layer_call(callee, arguments, named)
            case Instance(Class(members=members)) if isinstance(members.get("forward"), Routine):
                return self.call(self.attribute(callee, "forward", _LEFT), arguments, named)
            case Library("isinstance") if len(arguments) == 2 and not named:
                return values.is_instance(*arguments)
            case Library("triton.Config"):
                check_config(arguments, named)
                return super().call(callee, arguments, named)
            case Library(path) if path in values.BUILTINS:
                return super().call(values.BUILTINS[path], arguments, named)
            case Foreign(path):
                arguments, named = plain(tuple(arguments)), {name: plain(value) for name, value in named.items()}
                is_built = self.trace.stage is Stage.CONSTRUCTOR
                built = self._layers.function(path, arguments, named) if is_built else None
                return self.torch.function(path, arguments, named) if built is None else built
            case Native():
                return callee(arguments, named)
            case Library() | partial():
                return super().call(callee, arguments, named)
        raise Unreadable("this call is not modelled")

    def _routine(self, routine: Routine, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        given = _bound(routine, arguments, named)
        if self._depth >= limits.MAX_CALL_DEPTH:
            raise Unreadable(f"calls are nested more than {limits.MAX_CALL_DEPTH} deep")
        self._depth += 1
        try:
            if routine.definition:
                return self.run_body(routine, given)
            return self.value(routine.body, within(given, routine.lookup))
        finally:
            self._depth -= 1


def _check_constexprs(path: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
    """A library's function gets the values of its arguments here, and in Python each `tl.constexpr` as it is."""
    is_rewrapped = path.endswith(".constexpr") and not any(isinstance(x, tuple) for x in arguments)
    if path.endswith(".constexpr") and not _is_a_constant(plain(tuple(arguments))):
        raise Unreadable("a `tl.constexpr` may hold only numbers, strings, Triton's dtypes and jit functions")
    if path not in _TAKE_CONSTEXPRS and not is_rewrapped:
        unwrapped(tuple(arguments), as_index=path in _TAKE_INDICES)
        unwrapped(tuple(named.values()))


def _is_a_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_a_constant, value))
    return is_literal(value) or isinstance(value, Term | Quotient | Function | Library)


def _is_a_key(value: Any) -> bool:
    if type(value) in (tuple, values.Shape):
        return all(map(_is_a_key, value))
    return isinstance(value, str | int | float | Term | Device | None) or bool(values.dtype_of(value))


def _identical(a: Any, b: Any) -> bool:
    if values.dtype_of(a) and values.dtype_of(b):
        return values.equal(a, b)
    # What a library's name or a tensor's unknown attribute holds may be None.
    if any(isinstance(x, Foreign | Library | Native | NoEffect) and not values.dtype_of(x) for x in (a, b)):
        raise Unreadable("`is` compares something whose value is not known")
    if a is not None and b is not None:
        raise Unreadable("`is` may only compare with None or a dtype")
    return a is b


def _bound(routine: Routine, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    signature = routine.parameters
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    by_name = [parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)]
    given = dict(zip(positional, arguments, strict=False))
    rest, others = tuple(arguments[len(positional) :]), {n: x for n, x in named.items() if n not in by_name}
    is_twice = any(name in given for name in named if name in by_name)
    given = {**routine.defaults, **given, **{name: named[name] for name in by_name if name in named}}
    is_extra = (rest and not signature.vararg) or (others and not signature.kwarg)
    if is_twice or is_extra or given.keys() != {*positional, *by_name}:
        name = routine.definition.name if routine.definition else "lambda"
        raise invalid(f"The host code would fail: `{name}({ast.unparse(signature)[:120]})` does not fit its call.")
    for parameter, value in ((signature.vararg, rest), (signature.kwarg, others)):
        given |= {parameter.arg: value} if parameter else {}
    return given
