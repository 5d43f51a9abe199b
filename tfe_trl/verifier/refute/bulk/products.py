"""Matrix products and convolutions as contractions of arrays, which never hold all the products at once.

An index such as `place + tap` becomes an axis of its own, which a table of zeros and ones ties to those two. The
whole sum is then a product of arrays, and its axes can be summed out one at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import TF32
from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.term import Term, TermOp, memoised

_LARGEST_TABLE = 1 << 20
_MOST_TERMS = 1 << 15  # past which the outer sums are better taken piece by piece
_MOST_SEARCHED = 6  # factors, for which the best order is quickly found
_PRODUCTS_PER_OPERATION = 32


class Product(NamedTuple):
    """Σ over `variables`, where all `masks` hold, of a product of two reads."""

    variables: tuple[tuple[Term, int], ...]  # with their counts
    masks: tuple[Term, ...]
    reads: tuple[Term, ...]
    roundings: int  # of each term, to tf32


@memoised
def as_product(term: Term) -> Product | None:
    masks: list[Term] = []
    variables, roundings = [], 0
    while term.op is TermOp.SUM and term.count.op is TermOp.INT and term.count.data > 0:
        variables.append((term.variable, term.count.data))
        term = term.body
    while (is_rounded := term.op is TermOp.ROUND and term.data == TF32.name) or term.is_masked:
        if is_rounded:
            term, roundings = term.operand, roundings + 1
        elif term.otherwise is t.ZERO:
            masks += term.condition.args if term.condition.op is TermOp.AND else [term.condition]
            term = term.then
        else:
            return None
    is_product = term.op is TermOp.MUL and all(arg.reads_a_real for arg in term.args)
    if not is_product or term.left.free == term.right.free or not 0 < len(variables) == len(dict(variables)):
        return None
    is_short = len(variables) == 1 or math.prod(count for _, count in variables) <= _MOST_TERMS
    return Product(tuple(variables), tuple(masks), term.args, roundings) if is_short else None


class Factor(NamedTuple):
    array: Array
    labels: tuple[int, ...]  # of its axes


def labelled(array: Array) -> Factor:
    """An array that broadcasts, without its axes of size 1. Axes are numbered from the last."""
    return Factor(np.squeeze(array), tuple(array.ndim - 1 - at for at, n in enumerate(array.shape) if n > 1))


def untangled(index: Array, label: int) -> tuple[Array, list[Factor]]:
    """If an index repeats itself over several axes: its values along the new axis `label`, and the table to it."""
    own = labelled(index)
    if len(own.labels) < 2 or index.size > _LARGEST_TABLE:
        return index, []
    values = np.unique(index)
    if len(values) == 1:
        return values[0], []
    if len(values) == index.size or index.size * len(values) > _LARGEST_TABLE:
        return index, []
    table = Factor((own.array[..., None] == values).astype(float), (*own.labels, label))
    return values.reshape(-1, *[1] * label), [table]


def with_masks(tables: Sequence[Factor], masks: Sequence[Factor]) -> list[Factor]:
    """Each mask joins a table that has its axes, if there is one."""
    factors = list(tables)
    for mask in masks:
        at = next((at for at, factor in enumerate(factors) if set(mask.labels) <= set(factor.labels)), None)
        if at is None:
            factors.append(Factor(mask.array.astype(float), mask.labels))
        else:
            factors[at] = _joined([factors[at], mask], factors[at].labels)
    return factors


def contracted(factors: Sequence[Factor], rank: int, claim: Callable[[int, int], None]) -> Array:
    """The product, summed over all but the last `rank` axes. `claim` is told each array's size and work beforehand."""
    sizes = {label: n for each in factors for label, n in zip(each.labels, each.array.shape, strict=True)}
    kept, left = tuple(label for label in reversed(range(rank)) if label in sizes), list(factors)
    for step in _order(tuple((each.array.shape, each.labels) for each in factors), kept):
        taken = [left.pop(at) for at in sorted(step, reverse=True)]
        met = dict.fromkeys(label for each in taken for label in each.labels)
        wanted = {*kept, *(label for each in left for label in each.labels)}
        labels = tuple(label for label in met if label in wanted) if left else kept
        size, products = (math.prod(sizes[label] for label in each) for each in (labels, met))
        claim(size, size + products // (_PRODUCTS_PER_OPERATION if len(taken) == 2 else 1))
        left.append(_joined(taken, labels))
    return left[0].array.reshape([sizes.get(label, 1) for label in reversed(range(rank))])


def _joined(factors: Sequence[Factor], labels: tuple[int, ...]) -> Factor:
    return Factor(np.einsum(*_arguments(factors, labels), optimize=len(factors) == 2), labels)


def _arguments(factors: Sequence[Factor], labels: tuple[int, ...]) -> list[Array]:
    return [*(part for each in factors for part in (each.array, list(each.labels))), list(labels)]


@lru_cache(maxsize=256)
def _order(layouts: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...], kept: tuple[int, ...]) -> list[Array]:
    factors = [Factor(np.broadcast_to(0.0, shape), labels) for shape, labels in layouts]
    search = "optimal" if len(factors) <= _MOST_SEARCHED else "greedy"
    return np.einsum_path(*_arguments(factors, kept), optimize=(search, 1 << 40))[0][1:]
