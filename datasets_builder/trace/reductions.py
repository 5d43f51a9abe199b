"""Rules for the aten operations that sum along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfe_trl.datasets_builder.errors import Untraceable
from tfe_trl.datasets_builder.trace.graph import Value
from tfe_trl.datasets_builder.trace.interpreter import Index, Interpreter, number
from tfe_trl.datasets_builder.trace.layout import with_axis
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term

Row = Callable[[Term], Term]


def _row(it: Interpreter, x: Value, index: Index, axis: int) -> tuple[Row, Term]:
    """The elements along an axis through `index`, and their count."""
    return lambda k: it.at(x, with_axis(index, axis, k)), it.shape(x)[axis]


def _mean(it: Interpreter, row: Row, count: Term) -> Term:
    return t.div(it.over("sum", count, row), count)


def _squares(row: Row) -> Row:
    return lambda k: t.mul(row(k), row(k))


def _reduce(
    it: Interpreter, out: Value, index: Index, x: Value, dim: Sequence[int], keepdim: bool = False, dtype: Any = None
) -> Term:
    if not dim or len(dim) > 1:
        raise Untraceable("it reduces over several axes at once")
    axis = dim[0] % len(x.shape)
    row, count = _row(it, x, index if keepdim else (*index[:axis], t.integer(0), *index[axis:]), axis)
    if out.kind == "mean":
        return _mean(it, row, count)
    return it.over("sum" if out.kind == "sum" else "maxof", count, row)


def _normalised(it: Interpreter, index: Index, row: Row, count: Term, eps: float, weight: Value | None) -> Term:
    result = t.div(row(index[-1]), t.unary("sqrt", t.add(_mean(it, _squares(row), count), number(eps))))
    return result if weight is None else t.mul(result, it.broadcast(weight, index))


def _last_axis(it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int]) -> tuple[Row, Term]:
    if len(shape) > 1 or out.slot:
        raise Untraceable("it normalises over several axes, or uses a norm's statistics")
    return _row(it, x, index, -1)


def _layer_norm(
    it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Term:
    row, count = _last_axis(it, out, index, x, shape)
    mean = _mean(it, row, count)
    result = _normalised(it, index, lambda k: t.sub(row(k), mean), count, eps, weight)
    return result if bias is None else t.add(result, it.broadcast(bias, index))


def _rms_norm(
    it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int], weight: Any, eps: float | None
) -> Term:
    if eps is None:
        raise Untraceable("its epsilon depends on the dtype")
    return _normalised(it, index, *_last_axis(it, out, index, x, shape), eps, weight)


def _softmax(it: Interpreter, out: Value, index: Index, x: Value, axis: int, widen: bool) -> Term:
    row, count = _row(it, x, index, axis)
    total = it.over("sum", count, lambda k: t.unary("exp", row(k)))
    if out.kind == "_log_softmax":
        return t.sub(it.at(x, index), t.unary("log", total))
    return t.div(t.unary("exp", it.at(x, index)), total)


def _negative_log_likelihood(
    it: Interpreter, out: Value, index: Index, x: Value, targets: Value, weights: Any, reduction: int, ignored: int
) -> Term:
    if weights is not None or reduction or out.slot:
        raise Untraceable("it weighs or reduces the tokens' losses")
    target = it.at(targets, index)
    return t.ite(t.eq(target, ignored), 0, t.neg(it.at(x, (*index, target))))


def _product(it: Interpreter, out: Value, index: Index, a: Value, b: Value) -> Term:
    (left, count), (right, _) = _row(it, a, index, -1), _row(it, b, index, -2)
    return it.over("sum", count, lambda k: t.mul(left(k), right(k)))


def _product_plus(
    it: Interpreter, out: Value, index: Index, bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1
) -> Term:
    product = t.mul(_product(it, out, index, a, b), number(alpha))
    return t.add(product, t.mul(it.broadcast(bias, index), number(beta))) if beta else product


RULES: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(("sum", "mean", "amax"), _reduce),
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "nll_loss_forward": _negative_log_likelihood,
    "mm": _product,
    "bmm": _product,
    "addmm": _product_plus,
    "baddbmm": _product_plus,
}
