"""Rules for the norms. Each is (x − mean) / √(variance + eps) · weight + bias, over its own set of elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import Value
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, Rules, number
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import TermOp

Elements = Callable[[Index], Term]


def _normalised(
    it: Interpreter, out: Value, own: Term, others: Elements, extents: Index, eps: float, is_centred: bool = True
) -> Term:
    if out.slot:
        raise Untraceable("it uses a norm's statistics")
    count = reduce(t.mul, extents)
    mean = t.div(it.over_each(TermOp.SUM, extents, others), count) if is_centred else None

    def centred(element: Term) -> Term:
        return element if mean is None else t.sub(element, mean)

    total = it.over_each(TermOp.SUM, extents, lambda place: t.mul(centred(others(place)), centred(others(place))))
    return t.div(centred(own), t.sqrt(t.add(t.div(total, count), number(eps))))


def _affine(it: Interpreter, term: Term, index: Index, weight: Value | None, bias: Value | None) -> Term:
    term = term if weight is None else t.mul(term, it.broadcast(weight, index))
    return term if bias is None else t.add(term, it.broadcast(bias, index))


def _layer_norm(
    it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Term:
    def others(place: Index) -> Term:
        return it.at(x, (*index[: -len(shape)], *place))

    is_centred = out.kind == "native_layer_norm"
    term = _normalised(it, out, it.at(x, index), others, it.shape(x)[-len(shape) :], eps, is_centred)
    return _affine(it, term, index, weight, bias)


def _rms_norm(
    it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int], weight: Any, eps: float | None
) -> Term:
    if eps is None:
        raise Untraceable("its epsilon depends on the dtype")
    return _layer_norm(it, out, index, x, shape, weight, None, eps)


def _group_norm(it: Interpreter, out: Value, index: Index, x: Value, weight: Any, bias: Any, *settings: Any) -> Term:
    *_, groups, eps = settings
    width = t.floordiv(it.shape(x)[1], groups)

    def others(place: Index) -> Term:
        return it.at(x, (index[0], t.add(t.mul(t.floordiv(index[1], width), width), place[0]), *place[1:]))

    term = _normalised(it, out, it.at(x, index), others, (width, *it.shape(x)[2:]), eps)
    return _affine(it, term, index[1:2], weight, bias)


def _batch_norm(it: Interpreter, out: Value, index: Index, x: Value, weight: Any, bias: Any, *settings: Any) -> Term:
    """Each form of it ends with the momentum and eps. Before them may come running statistics, and `training`."""
    *state, _, eps = settings
    is_training = state[-1] is True
    batch, _, *rest = it.shape(x)
    channel, own = index[1:2], it.at(x, index)
    if is_training or out.slot:
        term = _normalised(it, out, own, lambda place: it.at(x, (place[0], *channel, *place[1:])), (batch, *rest), eps)
    else:
        mean, variance = state[:2]
        term = t.div(t.sub(own, it.at(mean, channel)), t.sqrt(t.add(it.at(variance, channel), number(eps))))
    return _affine(it, term, channel, weight, bias)


RULES: Rules = {
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    **{f"_native_batch_norm_legit{form}": _batch_norm for form in ("", "_functional", "_no_training")},
}
