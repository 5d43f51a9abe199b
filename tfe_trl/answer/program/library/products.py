"""Products of matrices."""

from __future__ import annotations

from typing import Any

from tfe_trl.answer.binding.places import Unreadable
from tfe_trl.answer.binding.tensors import Tensor
from tfe_trl.answer.program import views
from tfe_trl.answer.program.library.call import Call, Functions, at_least
from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import Index
from tfe_trl.terms.term import Term, TermOp


def _linear(call: Call, /, input: Any, weight: Any, bias: Any = None) -> Tensor:
    x, w = call.operand(input, at_least(1), has_any_strides=True), call.operand(weight, [2], has_any_strides=True)
    (*rows, depth), (width, taken) = x.shape, w.shape
    b = None if bias is None else call.operand(bias, [1], has_any_strides=True)
    call.require(views.same(depth, taken) and (b is None or views.same(b.shape[0], width)))

    def value(index: Index) -> Term:
        total = call.over(TermOp.SUM, [depth], lambda k: t.mul(x.at((*index[:-1], *k)), w.at((index[-1], *k))))
        return total if b is None else t.add(total, b.broadcast(index))

    return call.result([*rows, width], value)


def _matmul(call: Call, input: Any, other: Any, /) -> Tensor:
    ranks = {"mm": [2], "bmm": [3]}.get(call.name, at_least(2))
    a, b = (call.operand(x, ranks, has_any_strides=True) for x in (input, other))
    (*left, rows, depth), (*right, taken, width) = a.shape, b.shape
    call.require(views.same(depth, taken) and (call.name != "bmm" or views.same(left[0], right[0])))
    # Torch may transpose its result. It takes a parameter's batch of one for a matrix.
    if right and left != right and min(rows.lo, width.lo) == 1 and all(views.same(size, 1) for size in left):
        raise Unreadable("the strides of a matrix times a batch are not known if the result has one row or column")

    def value(index: Index) -> Term:
        def product(k: Index) -> Term:
            return t.mul(a.broadcast((*index[:-1], *k)), b.broadcast((*index[:-2], *k, index[-1])))

        return call.over(TermOp.SUM, [depth], product)

    return call.result([*call.broadcast(left, right), rows, width], value)


FUNCTIONS: Functions = {"F.linear": _linear, "torch.matmul": _matmul, "torch.mm": _matmul, "torch.bmm": _matmul}
