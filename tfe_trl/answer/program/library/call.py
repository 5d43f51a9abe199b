"""One library call as it is read: its operands and settings are checked, and its result becomes a step."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Any, Protocol

from tfe_trl.answer.binding.arithmetic import simplest
from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Size, Storage, Tensor, positive_sizes
from tfe_trl.answer.program import views
from tfe_trl.answer.program.steps import LibraryCall, Trace, invalid
from tfe_trl.answer.program.values import Native
from tfe_trl.spec.encoding import MAX_RANK
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES, OUTPUT_DTYPES
from tfe_trl.terms.formulas.operands import Element, Index, NoFormula, Operand
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Term, TermOp

Functions = dict[str, Callable[..., Any]]
"""By "torch.NAME", which is a method too, or by "F.NAME". Each takes a `Call`, and then what torch's does."""

_LEAST_SETTING, _LARGEST_SETTING = 2.0**-100, 2.0**63


class Copying(Protocol):
    def copy(self, x: Tensor) -> Tensor: ...
    def assign(self, x: Tensor, value: Any) -> Tensor: ...


def at_least(rank: int) -> range:
    return range(rank, MAX_RANK + 1)


class Call:
    def __init__(self, name: str, trace: Trace, torch: Copying) -> None:
        self.name, self._trace, self._torch = name, trace, torch
        self._operands: list[Tensor] = []
        self._variables = count()

    def applied(self, function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        return Native(self.name, partial(function, self))(arguments, named)

    def require(self, fits: bool) -> None:
        """What torch would raise an error for."""
        if not fits:
            raise invalid(f"The host code would fail: the operands of `{self.name}` do not fit together.")

    def require_known(self, is_known: bool) -> None:
        if not is_known:
            raise Unreadable(f"`{self.name}` is not known with these arguments")

    def require_fp32(self) -> None:
        """For what torch takes in several steps, each of which it rounds to the operands' dtype."""
        if self._operands[0].storage.dtype != "f32":
            raise Unreadable(f"this `{self.name}` is modelled only in fp32")

    def require_held(self, number: Any) -> None:
        """For a number that torch may round to the operands' dtype before it adds it."""
        bits = DTYPES[self._operands[0].storage.dtype].significand_bits
        if isinstance(number, Term):
            is_held = max(-number.lo, number.hi) <= 2**bits
        else:
            is_held = number == 0 or (2**-14 <= abs(number) < 2**15 and (math.frexp(number)[0] * 2**bits).is_integer())
        if not is_held:
            self.require_fp32()

    def flag(self, value: Any) -> bool:
        self.require_known(isinstance(value, bool))
        return bool(value)

    def setting(self, value: Any) -> Term:
        """A number that torch converts to the dtype of the operands, or to fp32, at the cost of one rounding."""
        largest = min(DTYPES[self._operands[0].storage.dtype].largest, _LARGEST_SETTING)
        self.require_known(type(value) in (int, float) and (value == 0 or _LEAST_SETTING <= abs(value) <= largest))
        return t.real(Fraction(repr(value)))

    def operand(self, x: Any, ranks: Container[int] = at_least(0), has_any_strides: bool = False) -> Operand:
        """A view is read from a copy. Most results would take after the strides of one that is not contiguous."""
        self._check(x, ranks)
        if not has_any_strides and not views.is_packed(x):
            raise Unreadable(f"`{self.name}` is modelled only for contiguous operands")
        name, is_as_stored = str(len(self._operands)), (x.shape or (1,)) == x.storage.shape and views.is_whole(x)
        self._operands.append(x if is_as_stored else self._torch.copy(x))

        def element(index: Index) -> Term:
            return t.read(name, [0 if size == 1 else i for i, size in zip(index, x.shape, strict=True)] or [0])

        return Operand(tuple(map(t.lift, x.shape)), element)

    def optional(self, x: Any, shape: Sequence[Size]) -> Operand | None:
        """Such as a bias."""
        if x is None:
            return None
        operand = self.operand(x, [len(shape)])
        self.require(all(map(views.same, x.shape, shape)))
        return operand

    def operand_or_number(self, x: Any) -> Operand:
        is_whole = type(x) in (Term, int) and max(-t.lift(x).lo, t.lift(x).hi) < 2**63
        if is_whole or (type(x) is float and (x == 0 or _LEAST_SETTING <= abs(x) <= _LARGEST_SETTING)):
            return Operand((), lambda _: t.to_real(x if isinstance(x, Term) else Fraction(repr(x))))
        return self.operand(x)

    def updates(self, statistic: Any, channels: Size) -> None:
        """Torch moves a running statistic towards the batch's. What it then holds is not modelled."""
        self._check(statistic, [1])
        self.require(views.same(statistic.shape[0], channels))
        self.require_known(views.is_whole(statistic))
        self._trace.updated.add(statistic.storage.name)

    def _check(self, x: Any, ranks: Container[int]) -> None:
        is_floats = isinstance(x, Tensor) and x.storage.dtype in OUTPUT_DTYPES and x.shape != (0,)
        if not is_floats or len(x.shape) not in ranks:
            raise Unreadable(f"`{self.name}` is not modelled for these operands")
        if any(other.storage.dtype != x.storage.dtype for other in self._operands):
            raise Unreadable(f"the operands of `{self.name}` differ in dtype")

    def broadcast(self, a: Sequence[Size], b: Sequence[Size]) -> list[Size]:
        padded = ((1,) * (len(other) - len(own)) + _sizes(own) for own, other in ((a, b), (b, a)))
        pairs = list(zip(*padded, strict=True))
        self.require(all(1 in (x, y) or views.same(x, y) for x, y in pairs))
        return [y if x == 1 else x for x, y in pairs]

    def over(self, op: TermOp, extents: Sequence[Term], body: Element) -> Term:
        variables = tuple(t.integer(0) if n is t.integer(1) else t.var(f"k{next(self._variables)}") for n in extents)
        term = body(variables)
        for variable, extent in reversed(list(zip(variables, extents, strict=True))):
            term = term if extent is t.integer(1) else t.binder(op, variable, extent, term)
        return term

    def result(self, shape: Sequence[Size], value: Element) -> Tensor:
        if not self._operands:
            raise Unreadable(f"`{self.name}` is not modelled for these operands")
        shape = positive_sizes(_sizes(shape))
        made = Tensor.of(Storage(None, shape or (1,), self._operands[0].storage.dtype), shape)
        index = tuple(t.var(f"i{axis}") for axis in range(len(made.storage.shape)))
        try:
            formula = rewrite(t.to_real(value(index[: len(shape)])), TermOp.SIGMOID, _as_computed)
        except NoFormula as error:
            raise Unreadable(str(error)) from None
        self._trace.add(LibraryCall(self.name, tuple(self._operands), made, index, formula, self._trace.place))
        return made

    def in_place(self, target: Tensor, result: Tensor) -> Tensor:
        self.require(len(result.shape) == len(target.shape) and all(map(views.same, result.shape, target.shape)))
        return self._torch.assign(target, result)


def _as_computed(sigmoid: Term) -> Term:
    """The rounding bound follows a GPU's steps, and that has none for a sigmoid."""
    return t.div(1, t.add(1, t.exp(t.neg(sigmoid.operand))))


def _sizes(shape: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(simplest(t.lift(size)) for size in shape)
