"""What a library's names may stand for, besides what a program's may."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfe_trl.answer.binding.modules import Module, Table
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Config, Foreign, List, Members, is_literal
from tfe_trl.answer.program.values import Lazy, Native, Routine, dtype_of, equal, torch_dtype

_RELEASE = re.compile(r"(\d+(?:\.\d+)*?)(?:\.0)*(\+[\w.]+)?")


@dataclass(frozen=True, eq=False)
class Record(Members):
    """An object of which some attributes are known."""

    spelling: str
    attributes: Mapping[str, Any]

    def member(self, name: str) -> Any:
        if name not in self.attributes:
            raise Unreadable(f"`{name}` of {self.spelling} is not modelled")
        return self.attributes[name]


@dataclass(frozen=True, eq=False)
class SavedForBackward(Record):
    """The `ctx` of a `torch.autograd.Function`, which takes new attributes and lasts for one call."""

    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class AutogradFunction:
    forward: ast.FunctionDef
    module: Module
    table: Table = field(repr=False)


@dataclass(frozen=True, eq=False)
class Managed:
    """A call of a `contextlib.contextmanager`, whose body runs when a `with` enters it."""

    generator: Routine
    arguments: tuple[Any, ...]
    named: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Pairs:
    """A dict whose keys are not all strings. It never changes."""

    entries: tuple[tuple[Any, Any], ...]


@dataclass(frozen=True, order=True)
class Version:
    release: tuple[int, ...]
    is_local: bool  # as "2.4+cpu" is, which follows "2.4"

    @staticmethod
    def of(text: Any) -> Version:
        if not (parts := _RELEASE.fullmatch(text) if isinstance(text, str) else None):
            raise Unreadable("only the versions of releases can be compared")
        return Version(tuple(map(int, parts[1].split("."))), bool(parts[2]))


def dict_of(entries: list[tuple[Any, Any]]) -> dict[str, Any] | Pairs:
    if all(isinstance(key, str) for key, _ in entries):
        return dict(entries)
    keys = [torch_dtype(dtype) if (dtype := dtype_of(key)) else key for key, _ in entries]
    if not all(map(_is_a_key, keys)) or len(set(keys)) < len(keys):
        raise Unreadable("the keys of a dict must be distinct constants")
    return Pairs(tuple(entries))


def _is_a_key(value: Any) -> bool:
    return all(map(_is_a_key, value)) if type(value) is tuple else isinstance(value, str | int | Foreign | None)


def entries_of(mapping: dict[str, Any] | Pairs) -> tuple[tuple[Any, Any], ...]:
    return mapping.entries if isinstance(mapping, Pairs) else tuple(mapping.items())


def found_in(mapping: dict[str, Any] | Pairs, key: Any) -> tuple[Any, ...]:
    """Its value, or nothing."""
    return next(((value,) for each, value in entries_of(mapping) if _is_same(key, each)), ())


def _is_same(key: Any, other: Any) -> bool:
    is_one_a_dtype = any(dtype_of(a) and is_literal(b) for a, b in ((key, other), (other, key)))
    return not is_one_a_dtype and equal(key, other)


def method_of(mapping: dict[str, Any] | Pairs, name: str) -> Native:
    entries = entries_of(mapping)
    methods: dict[str, Callable[..., Any]] = {
        "get": lambda key, default=None, /: (*found_in(mapping, key), default)[0],
        "items": lambda: Lazy(entries),
        "keys": lambda: Lazy(tuple(key for key, _ in entries)),
        "values": lambda: Lazy(tuple(value for _, value in entries)),
    }
    if name not in methods:
        raise Unreadable(f"a dict's `{name}` is not modelled")
    return Native(name, methods[name])


def is_a_container(value: Any) -> bool:
    """Whether it is or holds something that Python can change in place."""
    return isinstance(value, List | dict | Pairs | Config) or any(map(is_a_container, parts_of(value)))


def parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | Pairs):
        return [item for _, item in entries_of(value)]
    return value if isinstance(value, tuple) else ()
