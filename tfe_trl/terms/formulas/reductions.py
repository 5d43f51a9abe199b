"""Reductions over any axes, and the softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import Index, Operand, Over
from tfe_trl.terms.term import Term, TermOp


class Reduced:
    """The elements of `x` that one element of a reduction over the axes `dim` is made of."""

    def __init__(self, over: Over, x: Operand, index: Index, dim: int | Sequence[int] | None) -> None:
        rank, rest = len(x.shape), list(index)
        named = [dim] if isinstance(dim, int) else dim or range(rank)
        self._over, self._x, self._axes = over, x, sorted({axis % rank for axis in named} if rank else ())
        self._index = index if len(index) == rank else [None if a in self._axes else rest.pop(0) for a in range(rank)]
        self.extents = [x.shape[axis] for axis in self._axes]
        self.count = reduce(t.mul, self.extents, t.integer(1))

    def at(self, place: Index) -> Term:
        chosen: dict[int, Any] = dict(enumerate(self._index)) | dict(zip(self._axes, place, strict=True))
        return self._x.at(tuple(chosen.values()))

    def over(self, op: TermOp, function: Callable[[Term], Term] = lambda x: x) -> Term:
        return self._over(op, self.extents, lambda place: function(self.at(place)))

    def mean(self) -> Term:
        return t.div(self.over(TermOp.SUM), self.count)

    def log_sum_exp(self) -> Term:
        return self.over(TermOp.SUM) if self.count is t.integer(1) else t.log(self.over(TermOp.SUM, t.exp))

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

        return t.neg(self._over(TermOp.MAXOF, self.extents, negated))


def softmax(score: Term, total: Term, is_log: bool) -> Term:
    """`total` is the sum of the exponentials of its row."""
    return t.sub(score, t.log(total)) if is_log else t.div(t.exp(score), total)
