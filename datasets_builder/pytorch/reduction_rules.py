"""Rules for the aten operations that reduce or scan along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import COPIES, Value, flatten
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, Rules, number, numeric
from tfe_trl.datasets_builder.pytorch.layout_rules import ONE, with_axis
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import TermOp

Row = Callable[[Term], Term]


def _row(it: Interpreter, x: Value, index: Index, axis: int) -> tuple[Row, Term]:
    """The elements along an axis through `index`, and their count."""
    return lambda k: it.at(x, with_axis(index, axis, k)), it.shape(x)[axis]


def _squares(row: Row) -> Row:
    return lambda k: t.mul(row(k), row(k))


class _Reduced:
    """The elements of `x` that one element of a reduction over the axes `dim` is made of."""

    def __init__(self, it: Interpreter, x: Value, index: Index, dim: int | Sequence[int] | None) -> None:
        rank, rest = len(x.shape), list(index)
        named = [dim] if isinstance(dim, int) else dim or range(rank)
        self._it, self._x, self._axes = it, x, sorted({axis % rank for axis in named} if rank else ())
        self._index = index if len(index) == rank else [None if a in self._axes else rest.pop(0) for a in range(rank)]
        self.extents = [it.shape(x)[axis] for axis in self._axes]
        self.count = reduce(t.mul, self.extents, t.integer(1))

    def at(self, place: Index) -> Term:
        chosen: dict[int, Any] = dict(enumerate(self._index)) | dict(zip(self._axes, place, strict=True))
        return t.to_real(numeric(self._it.at(self._x, list(chosen.values()))))

    def over(self, op: TermOp, function: Row = lambda x: x) -> Term:
        return self._it.over_each(op, self.extents, lambda place: function(self.at(place)))

    def mean(self) -> Term:
        return t.div(self.over(TermOp.SUM), self.count)

    def extreme(self, is_least: bool) -> Term:
        if is_least and self.count is not t.integer(1):
            return t.neg(self.over(TermOp.MAXOF, t.neg))
        return self.over(TermOp.MAXOF)

    def first_extreme(self, is_least: bool) -> Term:
        """Its row-major position. Of equal elements torch takes the first."""
        extreme = self.extreme(is_least)

        def negated(place: Index) -> Term:
            axes = zip(place, self.extents, strict=True)
            position = reduce(lambda total, axis: t.add(t.mul(total, axis[1]), axis[0]), axes, t.integer(0))
            is_extreme = t.le(self.at(place), extreme) if is_least else t.le(extreme, self.at(place))
            return t.ite(is_extreme, t.neg(t.to_real(position)), t.neg(t.to_real(self.count)))

        return t.neg(self._it.over_each(TermOp.MAXOF, self.extents, negated))


def _reduce(
    it: Interpreter, out: Value, index: Index, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Term:
    if isinstance(dim, Value):
        raise Untraceable(f"it uses a form of {out.kind} that specs cannot express yet")
    elements = _Reduced(it, x, index, dim)
    match out.kind:
        case "mean":
            return elements.mean()
        case "sum":
            return elements.over(TermOp.SUM)
        case "prod":
            return elements.over(TermOp.PRODOF)
        case "logsumexp":
            return elements.over(TermOp.SUM) if elements.count is ONE else t.log(elements.over(TermOp.SUM, t.exp))
        case "any":
            return t.lt(0, elements.over(TermOp.MAXOF, t.absolute))
    is_position = out.kind.startswith("arg") or out.slot
    return (elements.first_extreme if is_position else elements.extreme)(out.kind.endswith("min"))


def _spread(
    it: Interpreter,
    out: Value,
    index: Index,
    x: Value,
    dim: Any = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> Term:
    """The variance or its root, and as a second result the mean."""
    elements = _Reduced(it, x, index, dim)
    mean = elements.mean()
    if out.slot:
        return mean
    total = elements.over(TermOp.SUM, _squares(lambda element: t.sub(element, mean)))
    variance = t.div(total, t.sub(elements.count, number(1 if correction is None else correction or 0)))
    return t.sqrt(variance) if out.kind.startswith("std") else variance


def _length(
    it: Interpreter,
    out: Value,
    index: Index,
    x: Value,
    order: float = 2,
    dim: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Term:
    elements = _Reduced(it, x, index, dim)
    if order == 2:
        return t.sqrt(elements.over(TermOp.SUM, _squares(lambda element: element)))
    if order not in (1, math.inf):
        raise Untraceable(f"it uses a vector norm of the order {order}, which specs cannot express yet")
    return elements.over(TermOp.SUM if order == 1 else TermOp.MAXOF, t.absolute)


def _running(it: Interpreter, out: Value, index: Index, x: Value, axis: int, dtype: Any = None) -> Term:
    if out.slot:
        raise Untraceable(f"it uses the indices of {out.kind}, which specs cannot express yet")
    row, count = _row(it, x, index, axis)[0], t.add(index[axis], 1)
    if out.kind == "logcumsumexp":
        return t.log(_exponentials(it, row, count))
    if out.kind == "cummin":
        return t.neg(it.over(TermOp.MAXOF, count, lambda k: t.neg(row(k))))
    return it.over({"cumsum": TermOp.SUM, "cumprod": TermOp.PRODOF, "cummax": TermOp.MAXOF}[out.kind], count, row)


def _exponentials(it: Interpreter, row: Row, count: Term) -> Term:
    return it.over(TermOp.SUM, count, lambda k: t.unary(TermOp.EXP, row(k)))


def _is_along(value: Value, kind: str, axis: int) -> bool:
    axes = list(flatten(value.op.args[1:2])) if value.op and value.kind == kind else []
    return len(axes) == 1 and isinstance(axes[0], int) and (axes[0] - axis) % len(value.shape) == 0


def _unshifted(it: Interpreter, x: Value, axis: int) -> Value:
    """A softmax of x − max x is that of x."""
    while x not in it.leaves and x.kind in COPIES and x.inputs[0].data.dtype == x.data.dtype:
        x = x.inputs[0]
    if x not in it.leaves and x.kind == "sub" and x.op and not x.op.kwargs and len(x.inputs) == 2:
        scores, top = x.inputs
        if top.kind in ("max", "amax") and len(top.shape) == len(scores.shape) and top.shape[axis] == 1:
            return scores
    return x


def _softmax(it: Interpreter, out: Value, index: Index, x: Value, axis: int, widen: Any = None) -> Term:
    if not x.shape or it.shape(x)[axis] is ONE:
        return t.ZERO if out.kind == "_log_softmax" else t.ONE
    x = _unshifted(it, x, axis)
    parts = x.inputs if x not in it.leaves and _is_along(x, "cat", axis) else [x]  # such as the scores and a sink
    total = reduce(t.add, (_exponentials(it, *_row(it, part, index, axis)) for part in parts))
    if out.kind == "_log_softmax":
        return t.sub(it.at(x, index), t.unary(TermOp.LOG, total))
    return t.div(t.unary(TermOp.EXP, it.at(x, index)), total)


def _negative_log_likelihood(
    it: Interpreter, out: Value, index: Index, x: Value, targets: Value, weights: Any, reduction: int, ignored: int
) -> Term:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""

    def weighted(place: Index, is_loss: bool) -> Term:
        target = it.at(targets, place)
        chosen = it.position(target, it.shape(x)[min(len(place), 1)], ignored)
        weight = t.ONE if weights is None else it.at(weights, (chosen,))
        if not is_loss:
            return t.ite(t.eq(target, ignored), 0, weight)
        loss = t.neg(it.at(x, (*place[:1], chosen, *place[1:])))
        return t.ite(t.eq(target, ignored), 0, loss if weights is None else t.mul(loss, weight))

    if out.slot:
        raise Untraceable("it uses the total weight of a loss")
    if not reduction:
        return weighted(index, True)
    total, weight = (it.over_each(TermOp.SUM, it.shape(targets), partial(weighted, is_loss=b)) for b in (True, False))
    if TermOp.READ not in weight.ops:
        weight = reduce(t.mul, it.shape(targets), ONE)
    return t.div(total, weight) if reduction == 1 else total


def _scattered(it: Interpreter, out: Value, index: Index, x: Value, axis: int, positions: Value, source: Value) -> Term:
    """`x` plus those of the source's elements whose position is this one."""
    if out.kind == "scatter_add" and with_axis(it.shape(positions), axis, ONE) != with_axis(it.shape(x), axis, ONE):
        raise Untraceable("it uses a form of scatter_add that specs cannot express yet")

    def summand(k: Term) -> Term:
        place = with_axis(index, axis, k)
        chosen = it.position(it.broadcast(positions, place if out.kind == "scatter_add" else (k,)), it.shape(x)[axis])
        return t.ite(t.eq(chosen, index[axis]), it.at(source, place), 0)

    count = it.shape(positions if out.kind == "scatter_add" else source)[axis]
    return t.add(it.at(x, index), it.over(TermOp.SUM, count, summand))


def _product(it: Interpreter, out: Value, index: Index, a: Value, b: Value) -> Term:
    (left, count), (right, _) = _row(it, a, index, -1), _row(it, b, index, -2)
    return it.over(TermOp.SUM, count, lambda k: t.mul(left(k), right(k)))


def _product_plus(
    it: Interpreter, out: Value, index: Index, bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1
) -> Term:
    product = t.mul(_product(it, out, index, a, b), number(alpha))
    return t.add(product, t.mul(it.broadcast(bias, index), number(beta))) if beta else product


RULES: Rules = {
    **dict.fromkeys("sum prod mean amax amin max min argmax argmin logsumexp any".split(), _reduce),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean"), _spread),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"), _running),
    "linalg_vector_norm": _length,
    "_softmax": _softmax,
    "_safe_softmax": _softmax,
    "_log_softmax": _softmax,
    "nll_loss_forward": _negative_log_likelihood,
    "nll_loss2d_forward": _negative_log_likelihood,
    "scatter_add": _scattered,
    "index_add": _scattered,
    "mm": _product,
    "bmm": _product,
    "addmm": _product_plus,
    "baddbmm": _product_plus,
}
