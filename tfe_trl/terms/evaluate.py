"""A spec's term in float64 at many indices at once, with an estimate of how far a right kernel may be from it.

Each step may be off by a harmless share of its magnitude, which also covers its rounding to fp32. A coarser rounding is
charged only where the term has a ROUND.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple
from weakref import proxy

import numpy as np

from tfe_trl.terms.dtypes import DTYPES, TF32
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.interpreting import TermInterpreter
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import ARITHMETIC, FUNCTIONS, SPEC_OPS

Array = Any  # a NumPy array or scalar
Reader = Callable[[str, tuple[Array, ...]], Array]
"""A tensor's elements at broadcastable indices. It is also asked about discarded indices, which may be out of range."""

HARMLESS_SHARE = 2.0**-17
_HARMLESS_GAP = 2.0**-19  # absolute, in tanh, erf and log
_INEXACT = ARITHMETIC | FUNCTIONS | {TermOp.SUM, TermOp.PRODOF}
_DEEPEST_SUM = 2**16  # additions one after another
_LARGEST_PLAIN_EXPONENT = 60.0


class Estimate(NamedTuple):
    """(value ± error) · exp(scale). The scale keeps exp(10000) within float64."""

    value: Array
    error: Array
    scale: Array = None

    def plain(self) -> Estimate:
        return self if self.scale is None else self.rescaled(0.0)._replace(scale=None)

    def rescaled(self, scale: Array) -> Estimate:
        factor = np.exp((0.0 if self.scale is None else self.scale) - scale)
        value, error = (np.where(part == 0, 0.0, part * factor) for part in (self.value, self.error))
        return Estimate(value, error, scale)

    def significant_scale(self) -> Array:
        """The scale, but very low for a zero, which must not set the scale of a sum."""
        return np.where(self.value == 0, -1e300, 0.0 if self.scale is None else self.scale)


def evaluate(term: Term, indices: Mapping[Term, Array], read: Reader, roundoff: float = 0.0) -> tuple[Array, Array]:
    """The real `term` and its error, in arithmetic whose every addition has the relative error `roundoff`.

    `indices` gives each free variable an integer array. They broadcast, so an open grid shares the work of a row.
    """
    shape = np.broadcast_shapes(*(np.shape(index) for index in indices.values()))
    with np.errstate(all="ignore"):
        value, error, _ = Scope(dict(indices), len(shape), read, roundoff).get(term).plain()
    return np.broadcast_to(value, shape), np.broadcast_to(np.where(np.isnan(error), np.inf, error), shape)


def harmless_shifts(term: Term, index: Mapping[Term, Array], read: Reader) -> Iterator[float]:
    """How far `term` moves at one index as each step in turn has a harmless gap, of one sign and then of any.

    Unlike the error, this sees that a gap in a softmax's largest score cancels.
    """
    random = np.random.RandomState(0)

    def with_gap(at: Term | None, signs: Callable[[tuple[int, ...]], Array], step: Term, result: Estimate) -> Estimate:
        value = result.value + result.error * signs(np.shape(result.value)) if step is at else result.value
        return Estimate(value, 0.0, result.scale)

    def value(at: Term | None, signs: Callable[[tuple[int, ...]], Array] = np.ones) -> float:
        with np.errstate(all="ignore"):
            return float(Scope(dict(index), 0, read, 0.0, partial(with_gap, at, signs)).get(term).plain().value)

    exact = value(None)
    for step in subterms(term):
        for signs in (np.ones, partial(random.choice, (-1, 1))) if step.op in _INEXACT else ():
            yield abs(value(step, signs) - exact)


def operation_count(term: Term, extents: Mapping[Term, int], largest: Mapping[Term, int] | None = None) -> int:
    """About how many real operations `term` takes if each free variable has `extents` values, up to its `largest`."""
    counts: dict[Term, int] = {}

    def visit(node: Term, sizes: Mapping[Term, int]) -> None:
        if node in counts or node.sort is Sort.INT:
            return
        counts[node] = math.prod(sizes[variable] for variable in node.free)
        if node.op in BINDERS:
            variable, count, body = node.args
            last = {name: np.int64((largest or {}).get(name, sizes[name] - 1)) for name in count.free}
            longest = Scope(last, 0, lambda *_: np.int64(1), 0.0).get(count)
            visit(body, {**sizes, variable: max(1, int(longest))})
        else:
            for arg in node.args:
                visit(arg, sizes)

    visit(term, extents)
    return sum(counts.values())


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), dtype=np.asarray(x).dtype)


_DISCRETE: dict[TermOp, Callable[..., Array]] = {
    TermOp.FLOORDIV: np.floor_divide, TermOp.MOD: np.mod, TermOp.MIN: np.minimum, TermOp.MAX: np.maximum,
    TermOp.LT: np.less, TermOp.LE: np.less_equal, TermOp.EQ: np.equal, TermOp.NOT: np.logical_not,
    TermOp.ITE: np.where, TermOp.PRODUCT: lambda *factors: reduce(operator.mul, factors),
    TermOp.AND: lambda *parts: reduce(np.logical_and, parts),
    TermOp.OR: lambda *parts: reduce(np.logical_or, parts),
}  # fmt: skip
_SATURATING: dict[TermOp, Callable[[Array], Array]] = {
    TermOp.TANH: np.tanh, TermOp.ERF: erf, TermOp.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip


class Scope(TermInterpreter):
    """The values of terms under one binder, whose variable runs along a new first axis."""

    covers = SPEC_OPS | {TermOp.ROUND}

    def __init__(
        self,
        known: dict[Term, Any],
        rank: int,
        read: Reader,
        roundoff: float,
        altered: Callable[[Term, Estimate], Estimate] | None = None,  # applied to the result of each real step
    ) -> None:
        self.known, self.rank, self.read, self.roundoff, self.altered = known, rank, read, roundoff, altered
        self.outer: Scope | None = None
        self.variables = frozenset(known)
        self.inner: dict[tuple[Term, Term], Scope] = {}  # binders over the same range share their subterms

    def get(self, term: Term) -> Any:
        """An `Estimate` for a real term, else an array."""
        if self.outer is not None and self.variables.isdisjoint(term.free):
            return self.outer.get(term)
        if term not in self.known:
            result = self.rules[term.op](self, term)
            self.known[term] = self.altered(term, result) if self.altered and term.sort is Sort.REAL else result
        return self.known[term]

    def on_var(self, term: Term) -> Any:
        raise ValueError(f"The variable {term.name} has no value.")

    def on_constant(self, term: Term) -> Any:
        value = math.pi if term.op is TermOp.PI else term.data
        return Estimate(np.float64(value), 0.0) if term.sort is Sort.REAL else np.asarray(value)

    def on_read(self, term: Term) -> Any:
        found = self.read(term.name, tuple(map(self.get, term.indices)))
        return Estimate(np.asarray(found, float), 0.0) if term.sort is Sort.REAL else np.asarray(found, np.int64)

    def on_to_real(self, term: Term) -> Estimate:
        return Estimate(np.asarray(self.get(term.operand), float), 0.0)

    def on_linear(self, term: Term) -> Array:
        constant, parts = linear_parts(term)
        return sum((factor * self.get(monomial) for monomial, factor in parts.items()), constant)

    def discrete(self, term: Term) -> Array:
        args = [self.get(arg).plain().value if arg.sort is Sort.REAL else self.get(arg) for arg in term.args]
        return _DISCRETE[term.op](*args)

    on_product = on_integer_division = on_comparison = on_connective = on_not = discrete

    def on_arithmetic(self, term: Term) -> Estimate:
        a, b = self.get(term.left), self.get(term.right)
        if term.op in (TermOp.MUL, TermOp.DIV):
            return _product(a, b if term.op is TermOp.MUL else _reciprocal(b))
        a, b = _on_one_scale(a, b)
        value, size = a.value + b.value if term.op is TermOp.ADD else a.value - b.value, abs(a.value) + abs(b.value)
        # A kernel may round the operands a few times more, as in x·r − mean·r.
        return Estimate(value, a.error + b.error + HARMLESS_SHARE * abs(value) + 8 * self.roundoff * size, a.scale)

    def on_round(self, term: Term) -> Estimate:
        a, dtype = self.get(term.operand), DTYPES.get(term.data, TF32)
        size = abs(a.value) + a.error
        lost = 2.0**-dtype.significand_bits * (size if a.scale is not None else np.maximum(size, dtype.least_normal))
        if term.operand.op in (TermOp.ADD, TermOp.SUB) and all(x.op is TermOp.READ for x in term.operand.args):
            # A sum of inputs that the dtype holds, such as x + 0, loses nothing.
            lost = np.where(np.ldexp(np.frexp(a.value)[0], dtype.significand_bits) % 1 == 0, 0.0, lost)
        return a._replace(error=a.error + lost)

    def on_extremum(self, term: Term) -> Any:
        if term.sort is not Sort.REAL:
            return self.discrete(term)
        a, b = _on_one_scale(self.get(term.left), self.get(term.right))
        return Estimate(_DISCRETE[term.op](a.value, b.value), np.maximum(a.error, b.error), a.scale)

    def on_ite(self, term: Term) -> Any:
        if term.sort is not Sort.REAL:
            return self.discrete(term)
        condition, a, b = map(self.get, term.args)
        scales = [0.0 if side.scale is None else side.scale for side in (a, b)]
        scale = None if a.scale is None and b.scale is None else np.where(condition, *scales)
        return Estimate(np.where(condition, a.value, b.value), np.where(condition, a.error, b.error), scale)

    def on_function(self, term: Term) -> Estimate:
        a = self.get(term.operand)
        if term.op in (TermOp.NEG, TermOp.ABS):
            return a._replace(value=-a.value if term.op is TermOp.NEG else abs(a.value))
        return _function(term.op, a, self.roundoff)

    def on_binder(self, term: Term) -> Any:
        variable, count, body = term.args
        counts = self.get(count)
        steps = np.arange(max(1, int(np.max(counts)))).reshape(-1, *[1] * self.rank)
        if (variable, count) not in self.inner:
            scope = Scope({variable: steps}, self.rank + 1, self.read, self.roundoff, self.altered)
            self.inner[variable, count], scope.outer = scope, proxy(self)
        inner = self.inner[variable, count].get(body)
        live = steps < counts
        if term.op is TermOp.EXISTS:
            return np.any(inner & live, axis=0)
        if term.op is TermOp.MAXOF:
            value, error, _ = inner.plain()
            return Estimate(np.where(live, value, -np.inf).max(axis=0), np.where(live, error, 0.0).max(axis=0))
        if term.op is TermOp.PRODOF:
            value, error, _ = inner.plain()
            sizes = abs(value), (abs(value) + error) * (1 + self.roundoff)
            value, least, most = (np.where(live, part, 1.0).prod(axis=0) for part in (value, *sizes))
            return Estimate(value, most - least + HARMLESS_SHARE * least)
        if not live.all() or any(np.ndim(part) < live.ndim for part in inner[:2]):
            inner = Estimate(np.where(live, inner.value, 0.0), np.where(live, inner.error, 0.0), inner.scale)
        return _sum(inner, self.roundoff)


def _on_one_scale(a: Estimate, b: Estimate) -> tuple[Estimate, Estimate]:
    if a.scale is None and b.scale is None:
        return a, b
    scale = np.maximum(a.significant_scale(), b.significant_scale())
    return a.rescaled(scale), b.rescaled(scale)


def _reciprocal(a: Estimate) -> Estimate:
    value = 1 / a.value
    return Estimate(value, a.error * value * value, None if a.scale is None else -a.scale)


def _product(a: Estimate, b: Estimate) -> Estimate:
    size = abs(b.value)
    error = abs(a.value) * (HARMLESS_SHARE * size + b.error)
    if np.any(a.error):
        error = error + a.error * (size + b.error)
    scale = b.scale if a.scale is None else a.scale if b.scale is None else a.scale + b.scale
    return Estimate(a.value * b.value, error, scale)


def _function(op: TermOp, a: Estimate, roundoff: float) -> Estimate:
    if op is TermOp.SQRT:
        value = np.sqrt(a.value)
        error = np.fmin(a.error / (2 * value), np.sqrt(a.error)) + HARMLESS_SHARE * value
        return Estimate(value, error, None if a.scale is None else a.scale / 2)
    if op is TermOp.LOG:
        value = np.log(a.value) + (0.0 if a.scale is None else a.scale)
        return Estimate(value, a.error / a.value + np.maximum(HARMLESS_SHARE * abs(value), _HARMLESS_GAP))
    x, spread, _ = a.plain()
    if op is TermOp.EXP:
        size = abs(x)
        relative = np.expm1(np.minimum(spread + HARMLESS_SHARE * (size + 1), _LARGEST_PLAIN_EXPONENT))
        if size.max() > _LARGEST_PLAIN_EXPONENT:
            return Estimate(np.ones_like(x), relative, x)
        value = np.exp(x)
        return Estimate(value, relative * value)
    function = _SATURATING[op]
    value = function(x)
    moved = function(x + spread) - function(x - spread) if np.any(spread) else 0.0
    # A sigmoid may be computed as (1 + tanh(x / 2)) / 2, so its roundings are absolute too.
    gap = 8 * roundoff if op is TermOp.SIGMOID else _HARMLESS_GAP
    return Estimate(value, moved + np.maximum(HARMLESS_SHARE * abs(value), gap))


def _sum(terms: Estimate, roundoff: float) -> Estimate:
    scale = None
    if terms.scale is not None:
        scale = terms.significant_scale().max(axis=0)
        terms = terms.rescaled(scale)
    sizes = abs(terms.value)
    value, size = terms.value.sum(axis=0), sizes.sum(axis=0)
    # The terms' errors add up as far as the terms share a sign, and otherwise grow like a random walk.
    coherent = terms.error.sum(axis=0) * np.where(size > 0, abs(value) / size, 1.0)
    scattered = np.sqrt(np.square(terms.error).sum(axis=0))
    error = np.maximum(coherent, 2 * scattered) + HARMLESS_SHARE * size
    if roundoff:
        # An addition loses at most its term, or one rounding of a running total, which is on average half its peak.
        each = roundoff / 2 * abs(terms.value.cumsum(axis=0)).max(axis=0)
        error = error + np.minimum(np.minimum(sizes, each).sum(axis=0), _DEEPEST_SUM * each)
    return Estimate(value, error, scale)
