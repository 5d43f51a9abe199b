"""A spec's outputs in float64 torch, a box of elements at a time. It shares no code with the verifier."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from tfe_trl.spec.problem import Output, Problem, Shape
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort, Term, subterms
from tfe_trl.terms.term_ops import BINDERS, TermOp

BOX_ELEMENTS = 1 << 24  # the largest intermediate tensor that is aimed for
LEAST_BOX_ELEMENTS = 1 << 18  # when memory is short
_NO_WEIGHT = -1e300  # as an exponent; -inf would give NaN where it meets itself

_ELEMENTWISE: dict[TermOp, Callable[..., Tensor]] = {
    TermOp.ITE: torch.where, TermOp.MIN: torch.minimum, TermOp.MAX: torch.maximum, TermOp.MOD: torch.remainder,
    TermOp.FLOORDIV: torch.floor_divide, TermOp.LT: torch.lt, TermOp.LE: torch.le, TermOp.EQ: torch.eq,
    TermOp.NOT: torch.logical_not, TermOp.NEG: torch.neg, TermOp.ABS: torch.abs, TermOp.SQRT: torch.sqrt,
    TermOp.TANH: torch.tanh, TermOp.SIGMOID: torch.sigmoid, TermOp.ERF: torch.erf, TermOp.TO_REAL: Tensor.double,
}  # fmt: skip
_ZERO = t.real(0)
_FOLDS = {TermOp.PRODUCT: operator.mul, TermOp.AND: operator.and_, TermOp.OR: operator.or_}


class _Scaled(NamedTuple):
    """The number `value · exp(exponent)`. Keeping the exponent apart lets sums of exponentials not overflow."""

    value: Tensor
    exponent: Tensor | None = None

    def plain(self) -> Tensor:
        return self.value if self.exponent is None else self.value * self.exponent.exp()

    def inverse(self) -> _Scaled:
        return _Scaled(1 / self.value, None if self.exponent is None else -self.exponent)


def _exponent_of_product(factors: list[_Scaled]) -> Tensor | None:
    exponents = [factor.exponent for factor in factors if factor.exponent is not None]
    return reduce(operator.add, exponents) if exponents else None


def _add(a: _Scaled, b: _Scaled) -> _Scaled:
    if a.exponent is None and b.exponent is None:
        return _Scaled(a.value + b.value)
    x, y = (a.value.new_zeros(()) if side.exponent is None else side.exponent for side in (a, b))
    top = torch.maximum(x, y)
    return _Scaled(a.value * (x - top).exp() + b.value * (y - top).exp(), top)


def _sum_of_product(factors: list[Tensor], axis: int) -> Tensor:
    """Factors that span different axes meet in an einsum, so that their product is never stored."""
    groups: list[Tensor] = []
    for factor in sorted(factors, key=Tensor.numel, reverse=True):
        for place, group in enumerate(groups):
            if torch.broadcast_shapes(group.shape, factor.shape) == group.shape:
                groups[place] = group * factor
                break
        else:
            groups.append(factor)
    axes = list(range(groups[0].dim()))
    operands = [item for group in groups for item in (group, axes)]
    return torch.einsum(*operands, [other for other in axes if other != axis]).unsqueeze(axis)


def unless_zero(term: Term) -> tuple[Term, Term] | None:
    """For a choice between 0 and something else: the condition on integers that gives the latter, and that arm."""
    if term.op is TermOp.ITE and not term.condition.has_reals:
        if term.otherwise is _ZERO:
            return term.condition, term.then
        if term.then is _ZERO:
            return t.not_(term.condition), term.otherwise
    return None


class _BoxTooLarge(Exception):
    def __init__(self, variable: Term) -> None:
        self.variable = variable


class _Scope:
    """Evaluates terms over ranges of their variables. Each variable has an axis of its own in every tensor."""

    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        axes: list[Term],
        ranges: Mapping[Term, range],
        limit: int,
        outer: tuple[_Scope, Term] | None = None,
    ) -> None:
        self._inputs, self._axes, self._ranges, self._limit = inputs, axes, ranges, limit
        self._outer = outer  # inside a binder: the scope round it, and the variable that it binds
        self._box: Mapping[Term, range] = outer[0]._box if outer else ranges
        self._device = next(iter(inputs.values())).device
        self._known: dict[Term, _Scaled] = {}

    def plain(self, term: Term) -> Tensor:
        return self._scaled(term).plain()

    def _scaled(self, term: Term) -> _Scaled:
        if self._outer and self._outer[1] not in term.free:
            return self._outer[0]._scaled(term)
        if term not in self._known:
            self._check_size(term)
            self._known[term] = self._compute(term)
        return self._known[term]

    def _check_size(self, term: Term) -> None:
        if math.prod(len(self._ranges[variable]) for variable in term.free) > self._limit:
            divisible = [variable for variable, span in self._box.items() if variable in term.free and len(span) > 1]
            if divisible:
                raise _BoxTooLarge(divisible[0])

    def _constant(self, value: float, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.full([1] * len(self._axes), value, dtype=dtype, device=self._device)

    def _compute(self, term: Term) -> _Scaled:
        match term.op:
            case TermOp.EXP:
                return _Scaled(self._constant(1), self.plain(term.operand))
            case TermOp.LOG:
                value, exponent = self._scaled(term.operand)
                return _Scaled(value.log() if exponent is None else value.log() + exponent)
            case TermOp.ADD | TermOp.SUB:
                a, b = map(self._scaled, term.args)
                return _add(a, b if term.op is TermOp.ADD else _Scaled(-b.value, b.exponent))
            case TermOp.MUL | TermOp.DIV:
                a, b = map(self._scaled, term.args)
                b = b if term.op is TermOp.MUL else b.inverse()
                return _Scaled(a.value * b.value, _exponent_of_product([a, b]))
            case op if op in BINDERS:
                return self._binder(term)
        return _Scaled(self._elementwise(term, [self.plain(argument) for argument in term.args]))

    def _elementwise(self, term: Term, arguments: list[Tensor]) -> Tensor:
        match term.op:
            case TermOp.VAR:
                span, shape = self._ranges[term], [-1 if axis is term else 1 for axis in self._axes]
                return torch.arange(span.start, span.stop, device=self._device).view(shape)
            case TermOp.INT | TermOp.BOOL:
                return self._constant(term.data, torch.int64 if term.op is TermOp.INT else torch.bool)
            case TermOp.REAL | TermOp.PI:
                return self._constant(math.pi if term.op is TermOp.PI else float(term.data))
            case TermOp.LINEAR:
                constant, coefficients = term.data
                return reduce(operator.add, map(operator.mul, arguments, coefficients)) + constant
            case TermOp.READ:
                # Both arms of a choice are computed everywhere, so an index may be out of range where it is unused.
                tensor = self._inputs[term.name]
                index = tuple(at.clamp(0, size - 1) for at, size in zip(arguments, tensor.shape, strict=True))
                return tensor[index].double() if term.sort is Sort.REAL else tensor[index].long()
            case op if op in _FOLDS:
                return reduce(_FOLDS[op], arguments)
        return _ELEMENTWISE[term.op](*arguments)

    def _factors(self, term: Term) -> list[_Scaled]:
        if term.op is TermOp.MUL:
            return self._factors(term.left) + self._factors(term.right)
        if term.op is TermOp.DIV:
            return [*self._factors(term.left), self._scaled(term.right).inverse()]
        if guarded := unless_zero(term):
            holds, factors = self.plain(guarded[0]), self._factors(guarded[1])
            has_exponent = any(factor.exponent is not None for factor in factors)
            exponent = self._constant(0).where(holds, _NO_WEIGHT) if has_exponent else None
            return [*factors, _Scaled(holds.double(), exponent)]
        return [self._scaled(term)]

    def _binder(self, term: Term) -> _Scaled:
        variable, body = term.variable, term.body
        counts, axis = self.plain(term.count), self._axes.index(variable)
        ranges = {**self._ranges, variable: range(max(1, int(counts.max())))}
        inner = _Scope(self._inputs, self._axes, ranges, self._limit, (self, variable))
        counted = inner.plain(variable) < counts
        if term.op is TermOp.EXISTS:
            return _Scaled((counted & inner.plain(body)).any(axis, keepdim=True))
        if term.op is TermOp.MAXOF:
            return _Scaled(inner.plain(body).where(counted, -math.inf).amax(axis, keepdim=True))
        if term.op is TermOp.PRODOF:
            return _Scaled(inner.plain(body).where(counted, 1).prod(axis, keepdim=True))
        factors = inner._factors(body)
        values, exponent = [factor.value for factor in factors], _exponent_of_product(factors)
        if exponent is None:
            return _Scaled(_sum_of_product([*values, counted.double()], axis))
        exponent = exponent.where(counted, -math.inf)
        top = exponent.amax(axis, keepdim=True).nan_to_num(neginf=0)
        return _Scaled(_sum_of_product([*values, (exponent - top).exp()], axis), top)


def _axes(terms: Sequence[Term], ranges: Mapping[Term, range]) -> list[Term]:
    bound = (part.variable for term in terms for part in subterms(term) if part.op in BINDERS)
    return list(dict.fromkeys([*ranges, *bound]))


def evaluate(terms: Sequence[Term], ranges: Mapping[Term, range], inputs: Mapping[str, Tensor]) -> list[Tensor]:
    """Each term over all of `ranges` at once. The tensors broadcast against each other."""
    scope = _Scope(inputs, _axes(terms, ranges), ranges, sys.maxsize)
    return [scope.plain(term) for term in terms]


def _first_boxes(value: Term, whole: dict[Term, range], inputs: Mapping[str, Tensor]) -> list[dict[Term, range]]:
    """A large input that only one axis cuts, such as a weight, is cut first. Else other axes are cut in vain."""
    lengths = {variable: len(span) for variable, span in whole.items()}
    for read in (term for term in subterms(value) if term.op is TermOp.READ):
        if len(cutting := read.free & whole.keys()) == 1:
            (variable,) = cutting
            fitting = len(whole[variable]) * BOX_ELEMENTS // inputs[read.name].numel()
            lengths[variable] = max(1, min(lengths[variable], fitting))
    cuts = [[span[at : at + lengths[v]] for at in range(0, len(span), lengths[v])] for v, span in whole.items()]
    return [dict(zip(whole, spans, strict=True)) for spans in product(*cuts)]


def boxes(
    spec: Problem, output: Output, shape: Shape, inputs: Mapping[str, Tensor]
) -> Iterator[tuple[tuple[slice, ...], Tensor]]:
    """Parts of `output` that cover it, each with what it must hold, computed in float64 and given in float32."""
    value, limit = spec.bind(output.value, shape), BOX_ELEMENTS
    whole = dict(zip(output.index, map(range, spec.extents(output.shape, shape)), strict=True))
    pending = _first_boxes(value, whole, inputs)
    axes = _axes([value], whole)
    while pending:
        box = pending.pop()
        try:
            values = _Scope(inputs, axes, box, limit).plain(value).float()
        except _BoxTooLarge as large:
            span = box[large.variable]
            pending += [box | {large.variable: half} for half in (span[: len(span) // 2], span[len(span) // 2 :])]
        except torch.OutOfMemoryError:
            if limit <= LEAST_BOX_ELEMENTS:
                raise
            limit //= 2
            pending.append(box)
        else:
            place = tuple(slice(span.start, span.stop) for span in box.values())
            yield place, values.reshape(values.shape[: len(box)]).expand(*map(len, box.values()))
