"""Reductions and the softmax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor, spread
from tfe_trl.answer.program.library.call import Call, Functions, at_least
from tfe_trl.answer.program.library.pointwise import extremum
from tfe_trl.answer.program.values import Extremes
from tfe_trl.terms import build as t
from tfe_trl.terms.formulas import reductions
from tfe_trl.terms.formulas.operands import Index
from tfe_trl.terms.formulas.reductions import Reduced
from tfe_trl.terms.term import Term, TermOp


def _reduced(formula: Callable[[Reduced], Term], call: Call, /, input: Any, dim: Any, keepdim: Any = False) -> Tensor:
    x = call.operand(input, at_least(1))
    axes = [input.axis_at(axis) for axis in spread((dim,))]
    call.require_known(len(set(axes)) == max(1, len(axes)))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if call.flag(keepdim) or axis not in axes]
    return call.result(shape, lambda index: formula(Reduced(call.over, x, index, axes)))


def _total(formula: Callable[[Reduced], Term], call: Call, /, input: Any, dim: Any = ..., keepdim: Any = ...) -> Tensor:
    """Over every axis, unless some are named."""
    call.require_known(isinstance(input, Tensor))
    if dim is ... and keepdim is not ...:
        raise Unreadable(f"`{call.name}` takes `keepdim` only with `dim`")
    axes = tuple(range(len(input.shape))) if dim is ... or dim is None else dim
    return _reduced(formula, call, input, axes, False if keepdim is ... else keepdim)


def _extreme(is_least: bool, call: Call, /, input: Any, dim: Any = ..., keepdim: Any = ...) -> Tensor | Extremes:
    call.require_known(dim is ... or type(dim) is int)
    values = _total(lambda elements: elements.extreme(is_least), call, input, dim, keepdim)
    return values if dim is ... else Extremes(values)


def _max_or_min(is_least: bool, call: Call, /, *arguments: Any, **named: Any) -> Any:
    is_pairwise = len(arguments) == 2 and isinstance(arguments[1], Tensor)
    return call.applied(partial(extremum if is_pairwise else _extreme, is_least), arguments, named)


def _exponentials(row: Reduced) -> tuple[Term, Term]:
    """The maximum, which torch subtracts so that nothing overflows, and the sum of the exponentials of what is left."""
    top = row.extreme(is_least=False)
    return top, row.over(TermOp.SUM, lambda score: t.exp(t.sub(score, top)))


def _log_sum_exp(call: Call, /, input: Any, dim: Any, keepdim: Any = False) -> Tensor:
    def value(row: Reduced) -> Term:
        top, total = _exponentials(row)
        return t.add(t.log(total), top)

    made = _reduced(value, call, input, dim, keepdim)
    call.require_fp32()
    return made


def _softmax(is_log: bool, call: Call, /, input: Any, dim: Any) -> Tensor:
    x = call.operand(input, at_least(1))

    def value(index: Index) -> Term:
        top, total = _exponentials(Reduced(call.over, x, index, input.axis_at(dim)))
        return reductions.softmax(t.sub(x.at(index), top), total, is_log)

    return call.result(x.shape, value)


FUNCTIONS: Functions = {
    "torch.sum": partial(_total, lambda elements: elements.over(TermOp.SUM)),
    "torch.mean": partial(_total, Reduced.mean),
    "torch.amax": partial(_reduced, lambda elements: elements.extreme(is_least=False)),
    "torch.amin": partial(_reduced, lambda elements: elements.extreme(is_least=True)),
    "torch.max": partial(_max_or_min, False),
    "torch.min": partial(_max_or_min, True),
    "torch.logsumexp": _log_sum_exp,
    **dict.fromkeys(("torch.softmax", "F.softmax"), partial(_softmax, False)),
    **dict.fromkeys(("torch.log_softmax", "F.log_softmax"), partial(_softmax, True)),
}
