"""What an expression may stand for, besides numbers, strings, None, tuples, dicts and integer terms."""

from __future__ import annotations

import ast
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from tfe_trl.spec import allowed

Lookup = Callable[[str], Any]


class List(tuple[Any, ...]):
    """A list in a program, where it matters that no list equals a tuple."""


@dataclass(frozen=True)
class Dtype:
    path: str


class Members(ABC):
    """Something with attributes."""

    @abstractmethod
    def member(self, name: str) -> Any: ...


@dataclass(frozen=True)
class _Imported(Members):
    path: str

    def member(self, name: str) -> Self:
        return type(self)(f"{self.path}.{name}")


class Foreign(_Imported):
    """Part of a package whose source is not read."""


class Library(_Imported):
    """Part of Triton or `math`, or a built-in. In a completion, whatever is imported."""

    @property
    def spelling(self) -> str:
        """As in a cleaned kernel: `tl.load`."""
        module = max((each for each in allowed.MODULES if f"{self.path}.".startswith(f"{each}.")), key=len, default="")
        return allowed.MODULES.get(module, "") + self.path.removeprefix(module)


@dataclass(frozen=True)
class Constexpr:
    value: Any


@dataclass(frozen=True)
class Config:
    """A `triton.Config`: constants and launch options, by name."""

    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Closure:
    """A lambda, or a function that only returns an expression."""

    parameters: ast.arguments
    body: ast.expr
    lookup: Lookup


def plain(value: Any) -> Any:
    """Without `tl.constexpr`, and with the library's constants as their values."""
    if isinstance(value, Constexpr):
        return plain(value.value)
    if isinstance(value, tuple):
        return type(value)(map(plain, value))
    return (isinstance(value, Library) and library_constant(value.spelling)) or value


def holds_a_list(value: Any) -> bool:
    return isinstance(value := plain(value), List) or (isinstance(value, tuple) and any(map(holds_a_list, value)))


def library_constant(spelling: str | None) -> Dtype | float | None:
    if spelling in allowed.DTYPES:
        return Dtype(spelling)
    return getattr(math, spelling.removeprefix("math.")) if spelling in allowed.MATH_CONSTANTS else None


def is_literal(value: Any) -> bool:
    """Whether `literal` can write it."""
    if isinstance(value, tuple):
        return all(map(is_literal, value))
    return isinstance(value, int | float | str | Dtype | None)


def literal(value: Any) -> str:
    """Source text that evaluates to `value`."""
    if isinstance(value, Dtype):
        return value.path
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)
