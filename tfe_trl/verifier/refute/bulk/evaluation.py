"""Evaluates terms on one set of tensors in bounded memory, and takes each long reduction only once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import proxy

import numpy as np

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import TF32
from tfe_trl.terms.evaluate import HARMLESS_SHARE, Array, Estimate, Reader, Scope
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, memoised
from tfe_trl.verifier.refute.bulk import products
from tfe_trl.verifier.refute.bulk.grids import Crowded, at_points
from tfe_trl.verifier.refute.bulk.products import Product, as_product, labelled
from tfe_trl.verifier.refute.faults import Undecided

_LONG = 2048  # terms of a reduction that is worth remembering
_OPERATIONS_PER_STEP = 384
_ROOMS_OF_A_FACTOR = 8
_PASSES_OF_A_SUM = 6  # over its terms, to estimate its roundings


class Evaluation:
    """Its methods raise `Undecided`, as `spend` may. Without a `roundoff`, only values are wanted, and no errors."""

    def __init__(self, read: Reader, spend: Callable[[int], None], roundoff: float | None = None) -> None:
        self.read, self.spend, self.roundoff = read, spend, roundoff
        self._reductions: dict[Term, dict[tuple[int, ...], Array]] = {}

    def at(self, term: Term, variables: Sequence[Term], points: Sequence[Array]) -> tuple[Array, Array]:
        """As `evaluate` gives them. `points` has a flat array for each variable."""

        def compute(grid: Sequence[Array], room: int) -> tuple[Array, ...]:
            value, error, _ = self._scope(variables, grid, room).get(term).plain()
            return (value,) if self.roundoff is None else (value, np.where(np.isnan(error), np.inf, error))

        with np.errstate(all="ignore"):
            results = at_points(compute, points)
        return results[0], np.float64(0) if self.roundoff is None else results[1]

    def reduction(self, term: Term, get: Callable[[Term], Array]) -> Estimate:
        """`get` gives the integers on which it depends."""
        template, given = _template(term)
        arguments = np.broadcast_arrays(*map(get, given), np.int64(0))  # there is at least one
        points = list(zip(*(each.ravel().tolist() for each in arguments), strict=True))
        known, variables = self._reductions.setdefault(template, {}), list(map(_given, range(len(arguments))))
        self.spend(1 + len(points) // 4)

        def compute(grid: Sequence[Array], room: int) -> tuple[Array, ...]:
            value, error, scale = self._scope(variables, grid, room).term_by_term(template)
            return value, error, 0.0 if scale is None else scale

        if new := sorted(set(points) - known.keys()):
            known.update(zip(new, at_points(compute, list(np.array(new).T)).T, strict=True))
        value, error, scale = np.array([known[point] for point in points]).T.reshape(3, *arguments[0].shape)
        return Estimate(value, error, scale if scale.any() else None)

    def _scope(self, variables: Sequence[Term], grid: Sequence[Array], room: int) -> _BulkScope:
        return _BulkScope(self, dict(zip(variables, grid, strict=True)), len(grid), room)


class _BulkScope(Scope):
    def __init__(
        self, whole: Evaluation, known: dict[Term, Any], rank: int, room: int, outer: Scope | None = None
    ) -> None:
        super().__init__(known, rank, whole.read, whole.roundoff or 0.0)
        self.whole, self.room, self.outer = whole, room, outer and proxy(outer)

    def get(self, term: Term) -> Any:
        is_own = self.outer is None or not self.variables.isdisjoint(term.free)
        if is_own and term.op is not TermOp.VAR and term not in self.known:
            size = _size(list(map(self.get, term.free)))
            self._claim(size, size)
        return super().get(term)

    def _claim(self, size: int, operations: int, rooms: int = 1) -> None:
        if size > rooms * self.room:
            raise Crowded
        self.whole.spend(2 + operations // _OPERATIONS_PER_STEP)

    def on_binder(self, term: Term) -> Any:
        if product := as_product(term):
            return self._product(product)
        if term.sort is Sort.REAL and _terms(term) >= _LONG:
            return self.whole.reduction(term, self.get)
        return self.term_by_term(term)

    def term_by_term(self, term: Term) -> Any:
        variable, count, _ = term.args
        length = max(1, int(np.max(self.get(count))))
        size = length * _size(list(map(self.get, term.free)))
        self._claim(size, size * (_PASSES_OF_A_SUM if self.roundoff else 1))
        if (variable, count) not in self.inner:
            steps = {variable: np.arange(length).reshape(-1, *[1] * self.rank)}
            self.inner[variable, count] = _BulkScope(self.whole, steps, self.rank + 1, self.room, self)
        return super().on_binder(term)

    def _product(self, product: Product) -> Estimate:
        """Its error is the worst case, so it is as large as that of any order of summing."""
        claim, rank = partial(self._claim, rooms=_ROOMS_OF_A_FACTOR), self.rank + len(product.variables)
        steps = {v: np.arange(n).reshape(-1, *[1] * at) for at, (v, n) in enumerate(product.variables, self.rank)}
        scope = _BulkScope(self.whole, steps, rank, self.room, self)
        tables: list[products.Factor] = []
        indices: list[list[Array]] = []
        for read in product.reads:
            indices.append([])
            for index in read.indices:
                values, table = products.untangled(np.asarray(scope.get(index)), rank + len(tables))
                indices[-1].append(values)
                tables += table
            claim(_size(indices[-1]), 0)
        tables = products.with_masks(tables, [labelled(np.asarray(scope.get(mask))) for mask in product.masks])
        operands = []
        for read, places in zip(product.reads, indices, strict=True):
            claim(_size(places), 2 * _size(places))
            operands.append(labelled(np.asarray(self.read(read.name, tuple(places)), float)))
        if tables and not all(np.isfinite(operand.array).all() for operand in operands):
            raise Undecided("a table's zeros would spread an infinity")
        met = {label for factor in (*operands, *tables) for label in factor.labels}
        repeats = math.prod(n for at, (_, n) in enumerate(product.variables, self.rank) if at not in met)
        value = repeats * products.contracted([*operands, *tables], self.rank, claim)
        if self.whole.roundoff is None:
            return Estimate(value, 0.0)
        sizes = [operand._replace(array=abs(operand.array)) for operand in operands]
        share = product.roundings * 2.0**-TF32.significand_bits + (1 + len(steps)) * HARMLESS_SHARE
        share += sum(n for _, n in product.variables) * self.roundoff
        return Estimate(value, share * repeats * products.contracted([*sizes, *tables], self.rank, claim))


def _size(arrays: Sequence[Array]) -> int:
    return math.prod(np.broadcast_shapes(*map(np.shape, arrays)))


@memoised
def _terms(term: Term, variable: Term | None = None) -> int:
    """Of the longest nest of reductions that moves with `variable`. A product's own are never laid out."""
    if not term.height or as_product(term) or (variable is not None and variable not in term.free):
        return 1
    if term.op in BINDERS:
        inner = max(_terms(term.body, term.variable), _terms(term.body, variable) if variable else 1)
        return (term.count.data if term.count.op is TermOp.INT else 1) * inner
    return max(_terms(arg, variable) for arg in term.args)


def _given(number: int) -> Term:
    return t.var(f"given {number}")


@memoised
def _template(reduction: Term) -> tuple[Term, tuple[Term, ...]]:
    """The same for all its copies: with a variable for each integer that it is given, and those integers."""
    given: dict[Term, Term] = {}

    def visit(node: Term, done: dict[Term, Term], bound: dict[Term, Term]) -> Term:
        if not node.free and not node.height:
            return node
        if node.sort is Sort.INT and node.free.isdisjoint(bound):
            return given.setdefault(node, _given(len(given)))
        if node not in done and node.op in BINDERS:
            inner = {**bound, node.variable: t.var(f"bound {node.height}")}
            count, body = visit(node.count, done, bound), visit(node.body, dict(inner), inner)
            done[node] = t.binder(node.op, inner[node.variable], count, body)
        elif node not in done:
            done[node] = t.rebuild(node, [visit(arg, done, bound) for arg in node.args])
        return done[node]

    return visit(reduction, {}, {}), tuple(given)
