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
from tfe_trl.terms.formulas.operands import Operand
from tfe_trl.terms.formulas.reductions import Reduced, softmax
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import TermOp

Row = Callable[[Term], Term]


def _row(it: Interpreter, x: Value, index: Index, axis: int) -> tuple[Row, Term]:
    """The elements along an axis through `index`, and their count."""
    return lambda k: it.at(x, with_axis(index, axis, k)), it.shape(x)[axis]


def _squares(row: Row) -> Row:
    return lambda k: t.mul(row(k), row(k))


def _reduced(it: Interpreter, x: Value, index: Index, dim: int | Sequence[int] | None) -> Reduced:
    return Reduced(it.over_each, Operand(it.shape(x), lambda place: t.to_real(numeric(it.at(x, place)))), index, dim)


def _reduce(
    it: Interpreter, out: Value, index: Index, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Term:
    if isinstance(dim, Value):
        raise Untraceable(f"it uses a form of {out.kind} that specs cannot express yet")
    elements = _reduced(it, x, index, dim)
    match out.kind:
        case "mean":
            return elements.mean()
        case "sum":
            return elements.over(TermOp.SUM)
        case "prod":
            return elements.over(TermOp.PRODOF)
        case "logsumexp":
            return elements.log_sum_exp()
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
    elements = _reduced(it, x, index, dim)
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
    elements = _reduced(it, x, index, dim)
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
    return softmax(it.at(x, index), total, is_log=out.kind == "_log_softmax")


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
