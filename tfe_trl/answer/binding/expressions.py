"""The value of an expression, worked out from its syntax tree. Python never evaluates it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Closure, Config, Constexpr, Foreign, Library, Lookup, Members, is_literal, plain
from tfe_trl.answer.python_text import unpacked
from tfe_trl.spec import limits
from tfe_trl.terms.term import Term

_MOST_ITEMS = 1024
_MOST_TEXT = 10_000
TRITON_DEFAULTS = {"num_warps": 4, "num_stages": 3}


def within(names: Mapping[str, Any], outer: Lookup) -> Lookup:
    return lambda name: names[name] if name in names else outer(name)


def quoted(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return f"`{text if len(text) <= 60 else text[:59] + '…'}`"


class Evaluator:
    """Its methods raise `Unreadable`. Lists are tuples here."""

    steps = 0  # taken so far, of a budget

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > limits.MAX_HOST_STEPS:
            raise Unreadable(f"it takes too long to compute (more than {limits.MAX_HOST_STEPS:,} steps)")

    def iterated(self, value: Any, node: ast.expr) -> tuple[Any, ...]:
        return tuple(_of_type(tuple, value, node))

    def value(self, node: ast.expr, lookup: Lookup) -> Any:
        self.step()

        def operand(part: ast.expr) -> Any:
            return plain(self.value(part, lookup))

        match node:
            case ast.Constant(value) if is_literal(value):
                return value
            case ast.Name(name):
                return lookup(name)
            case ast.Attribute(owner, name):
                return _attribute(self.value(owner, lookup), name, node)
            case ast.Tuple(items) | ast.List(items):
                return self._items(items, lookup)
            case ast.JoinedStr(parts):
                return _joined([unwrapped(self.value(_unformatted(part), lookup)) for part in parts], node)
            case ast.Dict(keys, values):
                entries: dict[str, Any] = {}
                for key, item in zip(keys, values, strict=True):
                    if key:
                        entries |= {_of_type(str, self.value(key, lookup), key): self.value(item, lookup)}
                    else:
                        entries |= _of_type(dict, self.value(item, lookup), item)
                return entries
            case ast.ListComp(item, loops):
                return bounded(tuple(self.value(item, inner) for inner in self._trips(loops, lookup)))
            case ast.Subscript(container, ast.Slice(start, stop, None)):
                return _part(operand(container), [end and operand(end) for end in (start, stop)], node)
            case ast.Subscript(container, index):
                return _item(operand(container), operand(index), node)
            case ast.UnaryOp(op, right):
                b = self.value(right, lookup)
                return _like([b], arithmetic.unary(op, plain(b)))
            case ast.BinOp(left, op, right):
                a, b = self.value(left, lookup), self.value(right, lookup)
                if isinstance(op, ast.Add) and isinstance(a, str) and isinstance(b, str):
                    return _joined([a, b], node)
                if isinstance(op, ast.Add) and isinstance(a, tuple) and isinstance(b, tuple):
                    return bounded(a + b)
                return _like([a, b], arithmetic.binary(op, plain(a), plain(b)))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                return _is_none(self.value(left, lookup), node) == isinstance(op, ast.Is)
            case ast.Compare(left, [op], [right]):
                a, b = self.value(left, lookup), self.value(right, lookup)
                return _like([a, b], arithmetic.compare(op, plain(a), plain(b)))
            case ast.BoolOp(op, [*firsts, last]):
                for first in firsts:
                    if arithmetic.truth(plain(found := self.value(first, lookup))) == isinstance(op, ast.Or):
                        return found
                return self.value(last, lookup)
            case ast.IfExp(test, then, otherwise):
                return self.value(then if arithmetic.truth(operand(test)) else otherwise, lookup)
            case ast.Lambda(parameters, body):
                return Closure(parameters, body, lookup)
            case ast.Call(function, arguments, keywords) if all(keyword.arg for keyword in keywords):
                callee = self.value(function, lookup)
                if isinstance(callee, Library | Closure) or callable(callee):
                    named = {str(keyword.arg): self.value(keyword.value, lookup) for keyword in keywords}
                    return self.call(callee, self._items(arguments, lookup), named)
        raise Unreadable(f"{quoted(node)} cannot be worked out without running Python")

    def call(self, callee: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        if isinstance(callee, Library):
            return _library_call(callee.spelling, arguments, named)
        if not isinstance(callee, Closure):  # one of ours, such as a tensor's `stride`
            return callee(plain(tuple(arguments)), {name: plain(value) for name, value in named.items()})
        signature = callee.parameters
        names = [parameter.arg for parameter in signature.args]
        given = dict(zip(names, arguments, strict=False)) | dict(named)
        is_plain = not (signature.posonlyargs or signature.vararg or signature.kwonlyargs or signature.kwarg)
        if not is_plain or len(arguments) + len(named) != len(names) or given.keys() != set(names):
            raise Unreadable("a function is not called with one argument for each of its parameters")
        return self.value(callee.body, within(given, callee.lookup))

    def _items(self, nodes: Sequence[ast.expr], lookup: Lookup) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.iterated(self.value(node.value, lookup), node.value)
            else:
                items.append(self.value(node, lookup))
        return bounded(tuple(items))

    def _trips(self, loops: Sequence[ast.comprehension], lookup: Lookup) -> Iterator[Lookup]:
        if not loops:
            yield lookup
            return
        loop = loops[0]
        for item in self.iterated(self.value(loop.iter, lookup), loop.iter):
            names = unpacked(loop.target, item, lambda target: Unreadable(f"{quoted(target)} cannot be assigned to"))
            inner = within(names, lookup)
            if all(arithmetic.truth(plain(self.value(test, inner))) for test in loop.ifs):
                yield from self._trips(loops[1:], inner)


def bounded(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lists that share their parts could double in size with every line."""

    def length(value: Any) -> int:
        value = value.value if isinstance(value, Constexpr) else value
        return len(value) + sum(map(length, value)) if isinstance(value, tuple) else 0

    if length(items) > _MOST_ITEMS:
        raise Unreadable(f"a list has more than {_MOST_ITEMS:,} items")
    return items


def unwrapped(value: Any, as_index: bool = False) -> Any:
    """`plain`, for code that knows no `tl.constexpr`. Python takes one for its integer only `as_index`."""
    if isinstance(value, tuple):
        return type(value)(unwrapped(item, as_index) for item in value)
    if isinstance(value, Constexpr) and not (as_index and type(value.value) in (int, Term)):
        raise Unreadable("a `tl.constexpr` is not its value here; use its `.value`")
    return plain(value)


def _unformatted(part: ast.expr) -> ast.expr:
    is_plain = isinstance(part, ast.FormattedValue) and part.conversion == -1 and part.format_spec is None
    return part.value if isinstance(part, ast.FormattedValue) and is_plain else part


def _joined(parts: Sequence[Any], node: ast.expr) -> str:
    if not all(isinstance(part, str | int | float) for part in parts) or sum(len(str(x)) for x in parts) > _MOST_TEXT:
        raise Unreadable(f"{quoted(node)} cannot be worked out without running Python")
    return "".join(map(str, parts))


def _part(container: Any, ends: Sequence[Any], node: ast.expr) -> tuple[Any, ...]:
    if not isinstance(container, tuple) or not all(isinstance(end, int | None) for end in ends):
        raise Unreadable(f"{quoted(node)} has no value, since only a list can be sliced")
    return type(container)(container[slice(*ends)])


def _like(operands: Sequence[Any], result: Any) -> Any:
    return Constexpr(result) if any(isinstance(operand, Constexpr) for operand in operands) else result


def _is_none(value: Any, node: ast.expr) -> bool:
    if not (is_literal(value) or isinstance(value, Term) or getattr(value, "is_tensor", False)):
        raise Unreadable(f"{quoted(node)} cannot be worked out without running Python")
    return value is None


def _of_type(kind: type, value: Any, node: ast.expr) -> Any:
    if not isinstance(value, kind):
        reasons: dict[type, str] = {dict: f"{quoted(node)} is not a dict", tuple: f"{quoted(node)} is not a list"}
        raise Unreadable(reasons.get(kind, "the keys of a dict must be strings"))
    return value


def _attribute(owner: Any, name: str, node: ast.expr) -> Any:
    if isinstance(owner, Members):
        return owner.member(name)
    if isinstance(owner, Constexpr) and name == "value":
        return owner.value
    raise Unreadable(f"{quoted(node)} cannot be worked out without running Python")


def _item(container: Any, index: Any, node: ast.expr) -> Any:
    if isinstance(container, dict) and isinstance(index, str) and index in container:
        return container[index]
    if isinstance(container, tuple) and isinstance(index, int) and -len(container) <= index < len(container):
        return container[index]
    origin = f", since {container.path} is not read" if isinstance(container, Foreign) else ""
    raise Unreadable(f"{quoted(node)} has no value{origin}")


def _library_call(path: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
    values = plain(tuple(arguments))
    match path, values:
        case "tl.constexpr", (value,) if not named:
            return Constexpr(value)
        case "dict", ():
            return dict(named)
        case "triton.Config", (dict(constants), *options) if len(options) <= len(TRITON_DEFAULTS):
            return Config(constants | TRITON_DEFAULTS | dict(zip(TRITON_DEFAULTS, options, strict=False)) | {**named})
        case "triton.Config", () if "kwargs" in named:
            return _library_call(path, [named["kwargs"]], {name: x for name, x in named.items() if name != "kwargs"})
        case "range", (int(),) | (int(), int()) | (int(), int(), int()) if not named and values[2:] != (0,):
            if len(numbers := range(*values)[: limits.MAX_SEQUENCE_LENGTH + 1]) <= limits.MAX_SEQUENCE_LENGTH:
                return tuple(numbers)
        case _ if not named:
            return arithmetic.call(path, values)
    raise Unreadable(f"this call of `{path}` cannot be worked out without running Python")
