"""Constructors for terms. Import as `from tfe_trl.terms import build as t`.

Integers and booleans are simplified as they are built. Reals are kept as written, because the order of a kernel's
operations decides whether it overflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce

from tfe_trl.terms import integers
from tfe_trl.terms.integers import by_rank, combine, integer
from tfe_trl.terms.term import BINDERS, UNBOUNDED, Sort, Term, TermOp, make
from tfe_trl.terms.term_ops import ARITHMETIC, FUNCTIONS, POLYNOMIALS

Operand = Term | int | Fraction

TRUE = make(TermOp.BOOL, Sort.BOOL, data=True)
FALSE = make(TermOp.BOOL, Sort.BOOL, data=False)
PI = make(TermOp.PI, Sort.REAL)
ZERO, ONE = (make(TermOp.REAL, Sort.REAL, data=Fraction(value)) for value in (0, 1))
MINUS_INFINITY, INFINITY = (make(TermOp.INF, Sort.REAL, data=sign) for sign in (-1, 1))


def real(value: int | Fraction | str) -> Term:
    return make(TermOp.REAL, Sort.REAL, data=Fraction(value))


def var(name: str, sort: Sort = Sort.INT, lo: float = -math.inf, hi: float = math.inf) -> Term:
    """Simplification relies on the bounds, so substitute for a variable only what stays within them."""
    return make(TermOp.VAR, sort, data=(name, lo, hi), bounds=(lo, hi))


def read(
    tensor: str, index: Sequence[Term | int], sort: Sort = Sort.REAL, bounds: tuple[float, float] = UNBOUNDED
) -> Term:
    return make(TermOp.READ, sort, tuple(map(lift, index)), (tensor, *bounds), bounds)


def lift(value: Operand) -> Term:
    if isinstance(value, Term):
        return value
    return integer(value) if isinstance(value, int) else real(value)


def to_real(value: Operand) -> Term:
    term = lift(value)
    if term.sort is Sort.REAL:
        return term
    return real(term.data) if term.op is TermOp.INT else make(TermOp.TO_REAL, Sort.REAL, (term,))


def in_reals(whole: Term) -> Term:
    """An integer that comparisons of floats decide, in the one form that formulas and kernels share."""
    if whole.has_reals and whole.op is TermOp.ITE:
        return ite(whole.condition, *map(in_reals, whole.arms))
    if whole.has_reals and whole.op in POLYNOMIALS:
        constant, monomials = integers.linear_parts(whole)
        products = (reduce(mul, map(in_reals, integers.factors_of(x)), real(c)) for x, c in monomials.items())
        return reduce(add, products, real(constant))
    return to_real(whole)


def _same_sort(left: Operand, right: Operand) -> tuple[Term, Term]:
    a, b = lift(left), lift(right)
    return (a, b) if a.sort is b.sort else (to_real(a), to_real(b))


def add(left: Operand, right: Operand) -> Term:
    a, b = _same_sort(left, right)
    return combine(0, (1, a), (1, b)) if a.sort is Sort.INT else make(TermOp.ADD, Sort.REAL, (a, b))


def sub(left: Operand, right: Operand) -> Term:
    a, b = _same_sort(left, right)
    return combine(0, (1, a), (-1, b)) if a.sort is Sort.INT else make(TermOp.SUB, Sort.REAL, (a, b))


def mul(left: Operand, right: Operand) -> Term:
    a, b = _same_sort(left, right)
    return integers.multiply(a, b) if a.sort is Sort.INT else make(TermOp.MUL, Sort.REAL, (a, b))


def div(left: Operand, right: Operand) -> Term:
    """Division of reals."""
    return make(TermOp.DIV, Sort.REAL, (to_real(left), to_real(right)))


def neg(a: Term) -> Term:
    return combine(0, (-1, a)) if a.sort is Sort.INT else unary(TermOp.NEG, a)


def unary(op: str, a: Operand) -> Term:
    """A real function of `FUNCTIONS`."""
    return make(op, Sort.REAL, (to_real(a),))


exp, log, sqrt, absolute = (partial(unary, op) for op in (TermOp.EXP, TermOp.LOG, TermOp.SQRT, TermOp.ABS))


def floordiv(a: Term | int, b: Term | int) -> Term:
    return integers.floordiv(lift(a), lift(b))


def mod(a: Term | int, b: Term | int) -> Term:
    return integers.mod(lift(a), lift(b))


def cdiv(a: Term | int, b: Term | int) -> Term:
    return floordiv(sub(add(a, b), 1), b)


def minimum(left: Operand, right: Operand) -> Term:
    a, b = _same_sort(left, right)
    return integers.extremum(TermOp.MIN, a, b) if a.sort is Sort.INT else make(TermOp.MIN, Sort.REAL, (a, b))


def maximum(left: Operand, right: Operand) -> Term:
    a, b = _same_sort(left, right)
    return integers.extremum(TermOp.MAX, a, b) if a.sort is Sort.INT else make(TermOp.MAX, Sort.REAL, (a, b))


def _compare(op: TermOp, left: Operand, right: Operand) -> Term:
    a, b = _same_sort(left, right)
    if a.sort is Sort.INT:
        gap = sub(b, a)
        if op is TermOp.EQ:
            always, never = gap.lo == gap.hi == 0, gap.lo > 0 or gap.hi < 0
        else:
            always, never = (gap.lo > 0, gap.hi <= 0) if op is TermOp.LT else (gap.lo >= 0, gap.hi < 0)
        if always or never:
            return TRUE if always else FALSE
    return make(op, Sort.BOOL, (a, b))


def lt(a: Operand, b: Operand) -> Term:
    return _compare(TermOp.LT, a, b)


def le(a: Operand, b: Operand) -> Term:
    return _compare(TermOp.LE, a, b)


def eq(a: Operand, b: Operand) -> Term:
    return _compare(TermOp.EQ, a, b)


def below(index: Term, count: Term | int) -> Term:
    """0 ≤ index < count"""
    return and_(le(0, index), lt(index, count))


def not_(a: Term) -> Term:
    if a.op is TermOp.BOOL:
        return FALSE if a.data else TRUE
    return a.operand if a.op is TermOp.NOT else make(TermOp.NOT, Sort.BOOL, (a,))


def _connect(op: TermOp, unit: Term, parts: Sequence[Term]) -> Term:
    flat = {leaf for part in parts for leaf in (part.args if part.op == op else (part,))} - {unit}
    if any(leaf.op is TermOp.BOOL or (leaf.op is TermOp.NOT and leaf.operand in flat) for leaf in flat):
        return not_(unit)
    if len(flat) < 2:
        return flat.pop() if flat else unit
    return make(op, Sort.BOOL, tuple(sorted(flat, key=by_rank)))


def and_(*parts: Term) -> Term:
    return _connect(TermOp.AND, TRUE, parts)


def or_(*parts: Term) -> Term:
    return _connect(TermOp.OR, FALSE, parts)


def ite(condition: Term, then: Operand, otherwise: Operand) -> Term:
    a, b = _same_sort(then, otherwise)
    if condition is TRUE or (a is b and a.sort is not Sort.REAL):
        return a
    if condition is FALSE:
        return b
    if a.sort is Sort.BOOL:
        return or_(and_(condition, a), and_(not_(condition), b))
    if condition.op is TermOp.NOT:
        condition, a, b = condition.operand, b, a
    return make(TermOp.ITE, a.sort, (condition, a, b), bounds=(min(a.lo, b.lo), max(a.hi, b.hi)))


def binder(op: str, variable: Term, count: Term | int, body: Term, data: object = None) -> Term:
    """The sum, maximum, product, disjunction or least of `body` as `variable` runs over 0..count-1."""
    if op == TermOp.EXISTS and variable not in body.free:
        return and_(lt(0, count), body)
    bounds = (body.lo, body.hi) if op == TermOp.LEAST else UNBOUNDED
    return make(op, body.sort, (variable, lift(count), body), data, bounds)


def rebuild(term: Term, args: Sequence[Term]) -> Term:
    """`term`'s operation on other arguments, simplified as its constructor would."""
    op = term.op
    if op is TermOp.LINEAR:
        return combine(term.data[0], *zip(term.data[1], args, strict=True))
    if op is TermOp.PRODUCT:
        return reduce(mul, args)
    if op in _SIMPLIFIED and term.data is None:
        return CONSTRUCTORS[op](*args)
    return make(op, term.sort, tuple(args), term.data, (term.lo, term.hi))


CONSTRUCTORS: dict[TermOp, Callable[..., Term]] = {
    TermOp.ADD: add, TermOp.SUB: sub, TermOp.MUL: mul, TermOp.DIV: div, TermOp.FLOORDIV: floordiv, TermOp.MOD: mod,
    TermOp.MIN: minimum, TermOp.MAX: maximum, TermOp.LT: lt, TermOp.LE: le, TermOp.EQ: eq, TermOp.AND: and_,
    TermOp.OR: or_, TermOp.NOT: not_, TermOp.ITE: ite, TermOp.TO_REAL: to_real, TermOp.PI: lambda: PI,
    **{op: partial(unary, op) for op in FUNCTIONS},
    **{op: partial(binder, op) for op in BINDERS},
}  # fmt: skip
"""For each operation that is given by its arguments alone."""
_SIMPLIFIED = CONSTRUCTORS.keys() - ARITHMETIC - FUNCTIONS
