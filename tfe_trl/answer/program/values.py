"""What a program's names may stand for besides `known_values`, and Python's built-in functions on them."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.expressions import bounded
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.shapes import fixed
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.known_values import Closure, Foreign, Library, List, is_literal, plain
from tfe_trl.spec import limits
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.term import Term

CHANGES = frozenset({"append", "extend", "insert", "pop", "update"})
_DTYPES = {f"torch.{row.torch}": name for name, row in DTYPES.items()}
_DTYPES |= {"torch.float": "f32", "torch.half": "f16", "torch.double": "f64", "torch.int": "i32", "torch.long": "i64"}


@dataclass(frozen=True, eq=False)
class Routine(Closure):
    """A lambda, or a plain function with its `definition`."""

    defaults: Mapping[str, Any]
    definition: ast.FunctionDef | None = None
    is_static: bool = False


@dataclass(frozen=True)
class Native:
    """A function of ours that stands for one of Python's or torch's, and takes the same arguments."""

    name: str
    function: Callable[..., Any]

    def __call__(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        try:
            inspect.signature(self.function).bind(*arguments, **named)
        except TypeError:
            raise Unreadable(f"`{self.name}` is not known with these arguments") from None
        return self.function(*arguments, **named)


class OtherMethod(Native):
    """A method of a tensor. It may not exist, or depend on when it runs, so it can only be called on the spot."""


class Shape(tuple[Any, ...]):
    """A `torch.Size`, which makes an integer of whatever it is joined with."""


@dataclass(frozen=True, eq=False)
class Meta:
    """The dict that Triton hands to a lambda. It may lack entries that Triton's has, so it can only be indexed."""

    values: Mapping[str, Any]


@dataclass(eq=False)
class Lazy:
    """A range or an iterator. It is no tuple, and an iterator is good for one use."""

    items: tuple[Any, ...] | None
    is_range: bool = False


@dataclass(frozen=True, eq=False)
class NoEffect:
    """A context, a decorator or the result of a launch. It changes no step, and nothing else is known of it."""

    spelling: str


INDICES = NoEffect("the indices of a maximum")


@dataclass(frozen=True, eq=False)
class Extremes:
    """What `max` and `min` give along an axis. Its `INDICES` may be kept but not used."""

    values: Tensor


@dataclass(frozen=True, eq=False)
class Limits:
    """A `torch.finfo` or a `torch.iinfo`."""

    numbers: Mapping[str, int | float]


@dataclass(frozen=True)
class Device:
    is_indexed: bool  # a tensor's own is, and so differs from `torch.device("cuda")`


@dataclass(eq=False)
class Initial:
    """A tensor that a constructor makes. Its values never matter, since a parameter gets those of the task's."""

    shape: tuple[int, ...]
    dtype: str
    role: str | None = None  # "parameter" or "buffer"
    is_shared: bool = False  # its memory is that of a parameter or a buffer
    order: int = 0  # of creation


@dataclass(frozen=True, eq=False)
class Class:
    name: str
    members: Mapping[str, Any]


@dataclass(eq=False)
class Instance:
    """An `nn.Module`: one of the program's own classes, or without `of` one of torch's layers."""

    of: Class | None
    attributes: dict[str, Any] = field(default_factory=dict)
    is_initialised: bool = True
    kind: str = ""  # of a layer, such as "Conv2d"
    registered: set[str] = field(default_factory=set)  # the names that torch keeps for a parameter or a buffer


def dtype_of(value: Any) -> str | None:
    """The project's name for one of torch's dtypes."""
    return _DTYPES.get(value.path) if isinstance(value, Foreign) else None


def torch_dtype(name: str) -> Foreign:
    return Foreign(f"torch.{DTYPES[name].torch}")


def items_of(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, Extremes):
        return value.values, INDICES
    if not isinstance(value, Lazy) or value.items is None:
        raise Unreadable("only a list, a tuple, a range or an unused iterator can be run over")
    items, value.items = value.items, value.items if value.is_range else None
    return items


def joined(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    kinds, items = {type(a), type(b)}, (*a, *b)
    if Shape in kinds and not all(type(item) in (int, Term) for item in items):
        raise Unreadable("a shape can be joined only with integers")
    return bounded((Shape if Shape in kinds else type(a))(items))


def changed(container: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    """What a list or a dict becomes, by one of `CHANGES` or by "set"."""
    match container, method, arguments:
        case dict(), "set", (str(key), value):
            return container | {key: value}
        case dict(), "update", (dict(entries),):
            return container | entries
        case List(), "append", (value,):
            items = [*container, value]
        case List(), "extend", (more,):
            items = [*container, *items_of(more)]
        case List(), "insert", (int(at), value):
            items = [*container[:at], value, *container[at:]]
        case List(), "pop", () if container:
            items = list(container[:-1])
        case (List(), "pop", (int(at),)) | (List(), "set", (int(at), _)) if -len(container) <= at < len(container):
            at %= len(container)
            items = [*container[:at], *arguments[1:], *container[at + 1 :]]
        case _:
            raise Unreadable("this change of a list or a dict is not modelled")
    return bounded(List(items))


def equal(a: Any, b: Any) -> bool:
    a, b = plain(a), plain(b)
    if any(isinstance(x, float) and math.isnan(x) for x in (a, b)):  # in a list, one NaN equals itself
        raise Unreadable("a NaN is compared")
    if isinstance(a, tuple) and isinstance(b, tuple):
        return isinstance(a, List) == isinstance(b, List) and len(a) == len(b) and all(map(equal, a, b))
    if dtype_of(a) and dtype_of(b):
        return dtype_of(a) == dtype_of(b)
    if isinstance(a, Device) and isinstance(b, Device):
        return a == b
    if all(isinstance(x, Term | tuple) or is_literal(x) for x in (a, b)):
        are_numbers = all(isinstance(x, Term | int | float) for x in (a, b))
        return (
            arithmetic.compare(ast.Eq(), *(int(x) if x is True or x is False else x for x in (a, b)))
            if are_numbers
            else a == b
        )
    raise Unreadable("only numbers, strings, shapes, dtypes and devices can be compared")


def _range(*bounds: Any) -> Lazy:
    ends = [fixed(end) if isinstance(end, Term) else end for end in bounds]
    if not 1 <= len(ends) <= 3 or not all(type(end) is int for end in ends) or ends[2:] == [0]:
        raise Unreadable("this is not a valid `range`")
    if len(numbers := range(*ends)[: limits.MAX_SEQUENCE_LENGTH + 1]) > limits.MAX_SEQUENCE_LENGTH:
        raise Unreadable(f"a `range` has more than {limits.MAX_SEQUENCE_LENGTH} items")
    return Lazy(tuple(numbers), is_range=True)


def _length(value: Any, /) -> Any:
    if isinstance(value, Tensor | Initial) and value.shape:
        return value.shape[0]
    if not isinstance(value, tuple | str | dict):
        raise Unreadable("this has no known length")
    return len(value)


def _extreme(name: str, *values: Any) -> Any:
    values = items_of(values[0]) if len(values) == 1 else values
    if not all(isinstance(x, Term | arithmetic.Quotient) or type(x) in (int, float) for x in values):
        raise Unreadable(f"`{name}` is known only of numbers")
    return values[0] if len(values) == 1 else arithmetic.call(name, values)


def _reversed(value: Any, /) -> Lazy:
    if isinstance(value, Lazy) and not value.is_range:
        raise Unreadable("an iterator cannot be reversed")
    return Lazy(items_of(value)[::-1])


def is_instance(value: Any, kinds: Any) -> bool:
    if type(kinds) is tuple:
        return any(is_instance(value, kind) for kind in kinds)
    own = {Term: "int", Tensor: "torch.Tensor", List: "list", bool: "bool int", type(None): ""}
    own |= {kind: kind.__name__ for kind in (int, float, str, tuple, dict)}
    names = next((own[kind] for kind in type(value).__mro__ if kind in own), None)
    if names is None or not isinstance(kinds, Library | Foreign) or kinds.path not in " ".join(own.values()).split():
        raise Unreadable("`isinstance` is known only for numbers, strings, tuples, lists, dicts and tensors")
    return kinds.path in names.split()


_BUILTINS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "len": _length,
    "min": partial(_extreme, "min"),
    "max": partial(_extreme, "max"),
    "int": lambda x, /: x if isinstance(x, Term) else arithmetic.call("int", [x]),
    "bool": lambda x, /: arithmetic.truth(x),
    "tuple": lambda x=(), /: items_of(x),
    "list": lambda x=(), /: List(items_of(x)),
    "sum": lambda x, /: reduce(partial(arithmetic.binary, ast.Add()), _integers(x), 0),
    "math.prod": lambda x, /: reduce(partial(arithmetic.binary, ast.Mult()), _integers(x), 1),
    "all": lambda x, /: all(map(arithmetic.truth, items_of(x))),
    "any": lambda x, /: any(map(arithmetic.truth, items_of(x))),
    "zip": lambda *each: Lazy(tuple(zip(*map(items_of, each), strict=False))),
    "enumerate": lambda x, /: Lazy(tuple(enumerate(items_of(x)))),
    "reversed": _reversed,
    "divmod": lambda a, b, /: tuple(arithmetic.binary(op, *_integers((a, b))) for op in (ast.FloorDiv(), ast.Mod())),
}
BUILTINS = {name: Native(name, function) for name, function in _BUILTINS.items()}
EAGER = frozenset({"min", "max", "tuple", "list", "sum", "math.prod", "all", "any"})  # they use a generator at once


def _integers(value: Any) -> tuple[Any, ...]:
    """How Python sums floats depends on its release."""
    items = items_of(value)
    if not all(isinstance(x, Term | int) for x in items):
        raise Unreadable("only integers can be summed, multiplied together or divided with a remainder")
    return items
