"""Tensors as host code sees them. A kernel gets only the address, so a view changes just what its methods answer."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from tfe_trl.answer.binding import arithmetic
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.known_values import Dtype, Foreign, Members
from tfe_trl.spec.encoding import MAX_RANK
from tfe_trl.terms import build as t
from tfe_trl.terms import dtypes
from tfe_trl.terms.term import Term

Size = Term | int
DTYPES = {name: row.triton for name, row in dtypes.DTYPES.items()}
_MEMBERS = "shape, dtype, ndim, T, size, stride, numel, view, reshape, contiguous, t, transpose and permute"


@dataclass(frozen=True, eq=False)
class Storage:
    """One of the task's tensors or, without a name, what one call of `scratch` made."""

    name: str | None
    shape: tuple[Size, ...]
    dtype: str


@dataclass(frozen=True)
class Tensor(Members):
    storage: Storage
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0  # in elements, from the start of the storage
    is_tensor = True

    @staticmethod
    def of(storage: Storage, shape: tuple[Size, ...] | None = None) -> Tensor:
        shape = storage.shape if shape is None else shape
        return Tensor(storage, shape, tuple(product(shape[axis + 1 :]) for axis in range(len(shape))))

    def member(self, name: str) -> Any:
        match name:
            case "shape":
                return self.shape
            case "dtype":
                return Dtype(f"tl.{DTYPES[self.storage.dtype]}")
            case "ndim":
                return len(self.shape)
            case "T":
                return self.permuted(range(len(self.shape))[::-1])
            case "size" | "stride" | "numel" | "view" | "reshape" | "contiguous" | "t" | "transpose" | "permute":
                return partial(self._call, name)
        raise Unreadable(f"a tensor has no `{name}` here, only {_MEMBERS}")

    def _call(self, method: str, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
        given = spread(arguments) if method in ("view", "reshape", "permute") else arguments
        match method, given if not named else None:
            case "size" | "stride", ():
                return self.shape if method == "size" else self.strides
            case "size" | "stride", (axis,):
                return (self.shape if method == "size" else self.strides)[self.axis_at(axis)]
            case "numel", ():
                return product(self.shape)
            case "contiguous", ():
                return self._viewed(self.shape)
            case "view" | "reshape", (_, *_) as shape:
                return self._viewed(shape)
            case "t", () if len(self.shape) <= 2:
                return self.member("T")
            case "transpose", (first, second):
                a, b = self.axis_at(first), self.axis_at(second)
                return self.permuted([{a: b, b: a}.get(axis, axis) for axis in range(len(self.shape))])
            case "permute", tuple(axes) if arguments and sorted(map(self.axis_at, axes)) == [*range(len(self.shape))]:
                return self.permuted(axes)
        raise Unreadable(f"these are not the arguments of a tensor's `{method}`")

    def axis_at(self, axis: Any) -> int:
        rank = len(self.shape)
        if type(axis) is not int or not -rank <= axis < rank:
            raise Unreadable(f"{self.storage.name or 'the scratch tensor'} has no such axis; it has {rank}")
        return axis % rank

    def permuted(self, axes: Sequence[int]) -> Tensor:
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def _viewed(self, shape: Sequence[Any]) -> Tensor:
        if self != Tensor.of(self.storage, self.shape):
            raise Unreadable("a tensor that is transposed would have to be copied")
        return Tensor.of(self.storage, self.inferred(shape))

    def inferred(self, shape: Sequence[Any]) -> tuple[Size, ...]:
        """The shape of a view, with its -1 worked out."""
        known, whole = positive_sizes([size for size in shape if not is_inferred(size)]), product(self.shape)
        if len(known) == len(shape) - 1:
            rest = _cancelled(self.shape, known)
            known = tuple(rest if size == -1 else size for size in shape)
        if len(known) != len(shape) or product(known) != whole:
            raise Unreadable("a view must have as many elements as its tensor, at every shape")
        return known


def scratch(arguments: tuple[Any, ...], named: Mapping[str, Any]) -> Tensor:
    """As `torch.empty`, but fp32 by default."""
    shape = positive_sizes(spread(arguments))
    if not 1 <= len(shape) <= MAX_RANK or not named.keys() <= {"dtype"}:
        raise Unreadable("a scratch tensor is written as `scratch(M, H)` or `scratch(M, dtype=tl.bfloat16)`")
    given = named.get("dtype", Dtype("tl.float32"))
    spelling = given.path.rpartition(".")[2] if isinstance(given, Dtype | Foreign) else None
    for dtype in dtypes.OUTPUT_DTYPES:
        if spelling == DTYPES[dtype]:
            return Tensor.of(Storage(None, shape, dtype))
    raise Unreadable("the dtype of a scratch tensor must be float32, bfloat16 or float16")


def _cancelled(whole: Sequence[Size], part: Sequence[Size]) -> Size:
    """The product of `whole` over that of `part`."""
    left, divisors = list(whole), []
    for size in part:
        left.remove(size) if size in left else divisors.append(size)
    return arithmetic.binary(ast.FloorDiv(), product(left), product(divisors))  # type: ignore[no-any-return]


def is_inferred(size: Any) -> bool:
    return type(size) is int and size == -1


def spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple) else arguments


def positive_sizes(values: Sequence[Any]) -> tuple[Size, ...]:
    if not all((isinstance(x, Term) or type(x) is int) and arithmetic.compare(ast.Gt(), x, 0) for x in values):
        raise Unreadable("the sizes of a tensor must be positive integers, at every shape")
    return tuple(values)


def product(sizes: Sequence[Size]) -> Size:
    return arithmetic.simplest(reduce(t.mul, sizes, t.integer(1)))
