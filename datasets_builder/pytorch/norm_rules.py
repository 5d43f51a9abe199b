"""Rules for the norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import Value
from tfe_trl.datasets_builder.pytorch.elements import Index, Interpreter, Rules, number
from tfe_trl.terms.formulas import norms
from tfe_trl.terms.term import Term


def _affine(it: Interpreter, term: Term, index: Index, *weight_and_bias: Value | None) -> Term:
    return norms.affine(term, index, *(None if x is None else it.operand(x) for x in weight_and_bias))


def _check_is_result(out: Value) -> None:
    if out.slot:
        raise Untraceable("it uses a norm's statistics")


def _layer_norm(
    it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Term:
    _check_is_result(out)
    is_centred = out.kind == "native_layer_norm"
    term = norms.layer_norm(it.over_each, it.operand(x), index, len(shape), number(eps), is_centred)
    return _affine(it, term, index, weight, bias)


def _rms_norm(
    it: Interpreter, out: Value, index: Index, x: Value, shape: Sequence[int], weight: Any, eps: float | None
) -> Term:
    if eps is None:
        raise Untraceable("its epsilon depends on the dtype")
    return _layer_norm(it, out, index, x, shape, weight, None, eps)


def _group_norm(it: Interpreter, out: Value, index: Index, x: Value, weight: Any, bias: Any, *settings: Any) -> Term:
    _check_is_result(out)
    *_, groups, eps = settings
    term = norms.group_norm(it.over_each, it.operand(x), index, groups, number(eps))
    return _affine(it, term, index[1:2], weight, bias)


def _batch_norm(it: Interpreter, out: Value, index: Index, x: Value, weight: Any, bias: Any, *settings: Any) -> Term:
    """Each form of it ends with the momentum and eps. Before them may come running statistics, and `training`."""
    _check_is_result(out)
    *state, _, eps = settings
    if state[-1] is True:
        term = norms.batch_norm(it.over_each, it.operand(x), index, number(eps))
    else:
        mean, variance = map(it.operand, state[:2])
        term = norms.by_running_statistics(it.operand(x), index, mean, variance, number(eps))
    return _affine(it, term, index[1:2], weight, bias)


RULES: Rules = {
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    **{f"_native_batch_norm_legit{form}": _batch_norm for form in ("", "_functional", "_no_training")},
}
