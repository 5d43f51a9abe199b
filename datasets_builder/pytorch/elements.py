"""The element of a recorded value at a symbolic index, as a term over the tensors at which the graph is cut."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from inspect import signature
from typing import Any

import torch

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import AtenOp, Value
from tfe_trl.datasets_builder.pytorch.rounding_marks import rounded
from tfe_trl.datasets_builder.pytorch.stand_ins import RandomPool
from tfe_trl.datasets_builder.pytorch.symbolic_sizes import term_of
from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import Index as Index
from tfe_trl.terms.formulas.operands import NoFormula, Operand
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import Sort, TermOp

Rules = dict[str, Callable[..., Term]]  # by the name of an aten operation

MASKED = t.var("-inf", Sort.REAL)
"""What a mask adds to a score: −∞, or the most negative float, which stands for it."""
UNWRITTEN = t.var("unwritten", Sort.REAL)
"""An element of `torch.empty`."""
_MASKING = -1e30
_OF_THE_DTYPE = {sys.float_info.epsilon, sys.float_info.min, sys.float_info.max}  # in the model, these are bf16's


class Interpreter:
    def __init__(self, rules: Rules, lengths: Mapping[int, Term], pool: RandomPool | None) -> None:
        self.rules, self.pool = rules, pool
        self.lengths = lengths  # each free dimension, by its length in the recording
        self.leaves: dict[Value, Callable[[Index], Term]] = {}
        self.extents: dict[Term, Term] = {}  # of each index variable
        self._known: dict[tuple[Value, Index], Term] = {}
        self._variables: dict[tuple[AtenOp | None, int, Term], Term] = {}
        self._place: tuple[AtenOp | None, int] = None, 0  # the operation in hand, and how many variables it has taken

    def size(self, length: Any) -> Term:
        for recorded, dimension in self.lengths.items():
            if length % recorded == 0:
                return t.mul(length // recorded, dimension)
        return t.integer(length)

    def shape(self, value: Value) -> Index:
        return tuple(map(self.size, value.shape))

    def variable(self, extent: Term) -> Term:
        """An operation takes the same ones for each of its elements, so that a chain of sums stays a small graph."""
        op, taken = self._place
        self._place = op, taken + 1
        fresh = t.var(f"#{len(self._variables)}", lo=0, hi=extent.hi - 1)
        variable = self._variables.setdefault((op, taken, extent), fresh)
        self.extents[variable] = extent
        return variable

    def position(self, chosen: Term, extent: Term, ignored: int | None = None) -> Term:
        """Where a tensor of integers points along an axis. A family's contract keeps it inside, or `ignored`."""
        return chosen

    def start(self, x: Value, axis: int, start: Any, end: Any) -> Term:
        """Of a slice."""
        longest = self.shape(x)[axis].hi
        if any(limit is not None and x.shape[axis] < abs(limit) < longest for limit in (start, end)):
            raise Untraceable("it cuts the tokens at a fixed length, which the recorded runs do not reach")
        return self.size(slice(start, end).indices(x.shape[axis])[0])

    def over(self, op: TermOp, extent: Term, body: Callable[[Term], Term]) -> Term:
        """The sum, the product or the maximum of `body` along an axis."""
        if extent is t.integer(1):
            return t.to_real(numeric(body(t.integer(0))))
        variable = self.variable(extent)
        return t.binder(op, variable, extent, t.to_real(numeric(body(variable))))

    def over_each(self, op: TermOp, extents: Sequence[Term], body: Callable[[Index], Term]) -> Term:
        """Along several axes, the first outermost."""
        if not extents:
            return t.to_real(numeric(body(())))
        return self.over(op, extents[0], lambda k: self.over_each(op, extents[1:], lambda rest: body((k, *rest))))

    def at(self, value: Value, index: Sequence[Term]) -> Term:
        index = tuple(t.integer(0) if n is t.integer(1) else i for i, n in zip(index, self.shape(value), strict=True))
        if (value, index) not in self._known:
            outer, self._place = self._place, (value.op, 0)
            self._known[value, index] = self._compute(value, index)
            self._place = outer
        return self._known[value, index]

    def operand(self, value: Value) -> Operand:
        return Operand(self.shape(value), partial(self.at, value))

    def broadcast(self, operand: Any, index: Index) -> Term:
        """Of a value or a Python number."""
        if isinstance(operand, Value):
            return self.at(operand, index[len(index) - len(operand.shape) :])
        return number(operand)

    def _compute(self, value: Value, index: Index) -> Term:
        if value in self.leaves:
            return self.leaves[value](index)
        is_scalar = value.kind == "given" and not value.shape and value.data.is_floating_point()
        if (
            is_scalar and self.pool and not self.pool.holds(value.data)
        ):  # a literal, or a buffer that was given no random value
            return number(value.data.item())
        if value.op is None:
            raise Untraceable(f"it reads a {'parameter' if value.kind == 'parameter' else 'buffer'} of another kind")
        rule = self.rules.get(value.kind)
        if rule is None:
            raise Untraceable(f"it uses {value.kind}, which specs cannot express yet")
        check_arguments(rule, value, self, value, index, *value.op.args, **value.op.kwargs)
        try:
            term = _as_dtype(rule(self, value, index, *value.op.args, **value.op.kwargs), value)
        except NoFormula as error:
            raise Untraceable(str(error)) from None
        return rounded(term) if value.is_narrow else term


def check_arguments(rule: Callable[..., Term], value: Value, /, *args: Any, **kwargs: Any) -> None:
    try:
        signature(rule).bind(*args, **kwargs)
    except TypeError:
        raise Untraceable(f"it uses a form of {value.kind} that specs cannot express yet") from None


def check_is_number(term: Term) -> None:
    """Of a finished formula."""
    if MASKED in term.free:
        raise Untraceable("it uses −∞ other than as the mask of a softmax")
    if UNWRITTEN in term.free:
        raise Untraceable("it may use an element of an empty tensor that it has not written")


def number(value: bool | int | float | torch.SymInt | torch.SymFloat) -> Term:
    """A float stands for the shortest decimal that prints as it."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return term_of(value)
    if isinstance(value, bool):
        return t.TRUE if value else t.FALSE
    if isinstance(value, int):
        return t.integer(value)
    if value <= _MASKING:
        return MASKED
    if not math.isfinite(value):
        raise Untraceable(f"it uses the constant {value}")
    if abs(value) in _OF_THE_DTYPE:
        raise Untraceable("it uses a constant that depends on the dtype")
    return t.real(Fraction(repr(value)))


def _as_dtype(term: Term, value: Value) -> Term:
    """Torch promotes booleans to integers, and those to floats. A count or an argmax stays a real, which is whole."""
    dtype = value.data.dtype
    if dtype.is_complex and term.op is TermOp.COMPLEX:
        return term
    sort = Sort.REAL if dtype.is_floating_point else Sort.BOOL if str(dtype) == "torch.bool" else Sort.INT
    if (
        dtype.is_complex
        or TermOp.COMPLEX in term.ops
        or (sort is Sort.REAL and dtype.itemsize == 1)
        or (term.sort is Sort.REAL and sort is Sort.INT and not _is_whole(value))
    ):
        raise Untraceable(f"it converts to {dtype}, which specs cannot express yet")
    if sort is Sort.BOOL:
        return term if term.sort is Sort.BOOL else t.not_(t.eq(term, 0))
    return t.to_real(numeric(term)) if sort is Sort.REAL else numeric(term)


def _is_whole(value: Value) -> bool:
    assert value.op
    has_floats = any(isinstance(x, float) for x in value.op.args) or any(
        x.data.is_floating_point() for x in value.inputs
    )
    return value.kind in ("argmax", "argmin", "max", "min") or not has_floats


def numeric(term: Term) -> Term:
    return t.ite(term, 1, 0) if term.sort is Sort.BOOL else term
