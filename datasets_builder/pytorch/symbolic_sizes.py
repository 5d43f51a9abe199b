"""Torch's symbolic sizes for a task's free dimensions, and those sizes as terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from math import inf, isqrt, prod
from typing import Any

import numpy as np
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.spec.problem import Dimension
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import Array, evaluate
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.printing import formula
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp

MOST_TRIED = 2**12  # shapes, at each of which a condition is worked out
MOST_BOXES = 2**10  # of shapes, in each of which bounds may settle a condition
MOST_EXCEPTIONS = 16


class Sizes:
    """Each symbol is at least 2, as torch assumes. `place` tells which line is running."""

    def __init__(self, domains: Mapping[str, Dimension], place: Callable[[], str]) -> None:
        environment: Any = ShapeEnv(duck_shape=False)
        self.environment = environment
        self.environment.dimensions = {}  # for `term_of`
        self.environment.guards = _Guards(place)
        self._sizes: dict[Term, Any] = {}
        for name, domain in domains.items():
            lo = max(domain.lo, 2)
            size: Any = domain.lo
            if domain.lo < domain.hi:
                hint = max(domain.timing, lo)
                symbol = self.environment.create_symbol(hint, ConstantSource(name), DimDynamic.DYNAMIC)
                self.environment.constrain_symbol_range(symbol, lo, max(domain.hi, lo + 1))
                self.environment.dimensions[symbol] = t.var(name, lo=domain.lo, hi=domain.hi)
                size = self.environment.create_symintnode(symbol, hint=hint)
            self._sizes[t.var(name)] = size

    def of(self, extent: Term) -> Any:
        constant, parts = linear_parts(extent)
        return sum((factor * self._sizes[name] for name, factor in parts.items()), constant)

    def exceptions(self) -> dict[str, set[int]]:
        """The few sizes of each dimension at which what torch has assumed may fail. Raises if they are not few."""
        dimensions = self.environment.dimensions
        found = {x.name: {1} if x.lo == 1 else set() for x in dimensions.values()}
        above_one = {symbol: t.var(x.name, lo=max(x.lo, 2), hi=x.hi) for symbol, x in dimensions.items()}
        for guard, place in zip(self.environment.guards, self.environment.guards.places, strict=True):
            condition = from_sympy(guard.expr, above_one)
            failures = _failures(condition)
            name = min(failures or (), key=lambda name: len(failures[name]), default="")  # type: ignore[index]
            if failures:
                found[name] |= failures[name]
            if failures is None or len(found.get(name, ())) > MOST_EXCEPTIONS:
                why = f"it runs this way only if {formula(condition)}, and its dynamic shapes allow other sizes"
                raise Untraceable(why).at(place)
        return found


def _failures(condition: Term) -> dict[str, set[int]] | None:
    """For each variable, the values with which it fails, or enough of them; None if that takes too long to find."""
    found: dict[str, set[int]] = {x.name: set() for x in condition.free}
    boxes = [{x: x for x in condition.free}]
    for _ in range(MOST_BOXES):
        if not boxes or (found and all(len(values) > MOST_EXCEPTIONS for values in found.values())):
            return found
        box = boxes.pop()
        part = substitute(condition, box)
        if prod(x.hi - x.lo + 1 for x in part.free) > MOST_TRIED:
            name, x = max(
                ((n, x) for n, x in box.items() if x in part.free), key=lambda item: item[1].hi / (item[1].lo + 1)
            )
            middle = isqrt(int(x.lo * x.hi))
            boxes += [box | {name: t.var(x.name, lo=lo, hi=hi)} for lo, hi in ((middle + 1, x.hi), (x.lo, middle))]
        elif (fails := np.atleast_1d(_values(t.ite(part, t.ZERO, t.ONE)))).any():
            if not box:
                return None
            places = dict(zip(sorted(part.free, key=str), np.nonzero(fails), strict=False))
            for x in box.values():
                values = np.unique(places[x]) if x in places else np.arange(min(x.hi - x.lo, MOST_EXCEPTIONS) + 1)
                found[x.name] |= set((values[: MOST_EXCEPTIONS + 1] + int(x.lo)).tolist())
    return None


class _Guards(list[Any]):
    def __init__(self, place: Callable[[], str]) -> None:
        super().__init__()
        self._place = place
        self.places: list[str] = []

    def append(self, guard: Any) -> None:
        super().append(guard)
        self.places.append(self._place())


def always(condition: Term) -> bool:
    """Whether it is known to hold at every value of its bounded variables."""
    is_bounded = all(0 <= x.lo <= x.hi < inf for x in condition.free) and not condition.uses(TermOp.READ)
    failures = _failures(condition) if is_bounded else None
    return failures is not None and not any(failures.values())


def _values(term: Term) -> Array:
    """With an axis for each variable, by name."""
    axes = {x: np.arange(x.lo, x.hi + 1) for x in sorted(term.free, key=str)}
    return evaluate(term, dict(zip(axes, np.ix_(*axes.values()), strict=True)), lambda *_: 0)[0]


def term_of(size: int | torch.SymInt | torch.SymFloat) -> Term:
    if isinstance(size, int):
        return t.integer(size)
    return from_sympy(size.node._expr, size.node.shape_env.dimensions)


def from_sympy(expression: Any, dimensions: Mapping[Any, Term]) -> Term:
    if expression in dimensions:
        return dimensions[expression]
    if expression.is_Integer:
        return t.integer(int(expression))
    if expression.is_Float:
        return t.real(Fraction(repr(float(expression))))
    operation = _OPERATIONS.get(type(expression).__name__)
    if operation is None:
        raise Untraceable(
            f"it computes {type(expression).__name__} of a free dimension, which specs cannot express yet"
        )
    return operation(*(from_sympy(arg, dimensions) for arg in expression.args))


def _folded(operation: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    return lambda *args: reduce(operation, args)


def _by_positive(operation: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    def checked(a: Term, b: Term) -> Term:
        if a.sort is not Sort.INT or b.sort is not Sort.INT or b.lo < 1:
            raise Untraceable("it divides by a size that may not be positive")
        return operation(a, b)

    return checked


def _power(base: Term, exponent: Term) -> Term:
    if exponent in (t.real("1/2"), t.real("-1/2")):
        return t.sqrt(base) if exponent.data > 0 else t.div(1, t.sqrt(base))
    if exponent.free or exponent.data not in range(1, 9):
        raise Untraceable("it uses a power of a free dimension that specs cannot express yet")
    return reduce(t.mul, [base] * int(exponent.data))


_OPERATIONS: dict[str, Callable[..., Term]] = {
    "Add": _folded(t.add), "Mul": _folded(t.mul), "Min": _folded(t.minimum), "Max": _folded(t.maximum),
    "FloorDiv": _by_positive(t.floordiv), "CleanDiv": _by_positive(t.floordiv),
    "Mod": _by_positive(t.mod), "PythonMod": _by_positive(t.mod),
    "Pow": _power, "PowByNatural": _power, "FloatPow": _power, "OpaqueUnaryFn_sqrt": t.sqrt,
    "ToFloat": t.to_real, "IntTrueDiv": t.div, "FloatTrueDiv": t.div,
    "Equality": t.eq, "Unequality": lambda a, b: t.not_(t.eq(a, b)), "And": t.and_, "Or": t.or_, "Not": t.not_,
    "StrictLessThan": t.lt, "LessThan": t.le,
    "StrictGreaterThan": lambda a, b: t.lt(b, a), "GreaterThan": lambda a, b: t.le(b, a),
}  # fmt: skip
