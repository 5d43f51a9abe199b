"""The norms. Each is (x − mean) / √(variance + eps), over its own set of elements, and then `affine`."""

from __future__ import annotations

from functools import reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.formulas.operands import Element, Index, Operand, Over
from tfe_trl.terms.term import Term, TermOp


def _normalised(over: Over, own: Term, others: Element, extents: Index, eps: Term, is_centred: bool = True) -> Term:
    count = reduce(t.mul, extents)
    mean = t.div(over(TermOp.SUM, extents, others), count) if is_centred else None

    def centred(element: Term) -> Term:
        return element if mean is None else t.sub(element, mean)

    total = over(TermOp.SUM, extents, lambda place: t.mul(centred(others(place)), centred(others(place))))
    return t.div(centred(own), t.sqrt(t.add(t.div(total, count), eps)))


def layer_norm(over: Over, x: Operand, index: Index, rank: int, eps: Term, is_centred: bool = True) -> Term:
    """Over the last `rank` axes. An RMS norm is not centred."""
    return _normalised(
        over, x.at(index), lambda place: x.at((*index[:-rank], *place)), x.shape[-rank:], eps, is_centred
    )


def group_norm(over: Over, x: Operand, index: Index, groups: int, eps: Term) -> Term:
    width = t.floordiv(x.shape[1], groups)

    def others(place: Index) -> Term:
        return x.at((index[0], t.add(t.mul(t.floordiv(index[1], width), width), place[0]), *place[1:]))

    return _normalised(over, x.at(index), others, (width, *x.shape[2:]), eps)


def batch_norm(over: Over, x: Operand, index: Index, eps: Term) -> Term:
    batch, _, *rest = x.shape
    return _normalised(over, x.at(index), lambda place: x.at((place[0], index[1], *place[1:])), (batch, *rest), eps)


def by_running_statistics(x: Operand, index: Index, mean: Operand, variance: Operand, eps: Term) -> Term:
    return t.div(t.sub(x.at(index), mean.at(index[1:2])), t.sqrt(t.add(variance.at(index[1:2]), eps)))


def affine(term: Term, index: Index, weight: Operand | None, bias: Operand | None) -> Term:
    term = term if weight is None else t.mul(term, weight.broadcast(index))
    return term if bias is None else t.add(term, bias.broadcast(index))
