"""Comparisons of floats, which rounding can decide differently from the reals.

`eps + 1024 > 1024` is true over the reals and false in fp32. So a comparison speaks about the reals only when both
sides are computed exactly. Any other is a `guess`, and the proof must hold for both of its outcomes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction

from tfe_trl.terms import build as t
from tfe_trl.terms.opcodes import VIEWS, Opcode
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, make, memoised, subterms
from tfe_trl.triton_ir.program import Op, Value
from tfe_trl.verifier import intervals
from tfe_trl.verifier.intervals import Interval, is_exact
from tfe_trl.verifier.prove.execution.executor import Executor
from tfe_trl.verifier.prove.execution.trace import Identity
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.workspace import Workspace

_SMALLEST_GAIN = 2.0**-10
_ROUNDS_UP = 0.51 * 2.0**-149  # to the least fp32, and not to 0
_MAY_BE_NO_NUMBER = frozenset({TermOp.INF, TermOp.UNDEFINED, TermOp.HOLE, TermOp.MAXOF})
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def compare(op: Op, a: Term, b: Term, executor: Executor, identity: Identity, may_differ: bool = False) -> Term:
    """It `may_differ` between threads if that cannot matter."""

    def holds(relation: str, x: Term, y: Term, one_value: bool = op.operands[0] is op.operands[1]) -> Term:
        if relation == "ne":
            return t.or_(holds("lt", x, y), holds("lt", y, x))
        if relation in ("gt", "ge"):
            return holds("l" + relation[1], y, x)
        if found := _relation(TermOp(relation), x, y, executor.workspace, one_value):
            return found
        for side in () if may_differ else (x, y):
            executor.require_agreed(side, "a comparison of a sum of products, which threads may decide differently")
        return _guess(TermOp(relation), x, y, identity)

    predicate = op.attrs["predicate"]
    if predicate in ("ord", "uno"):
        ordered = t.and_(holds("eq", a, a, True), holds("eq", b, b, True))
        return ordered if predicate == "ord" else t.not_(ordered)
    if predicate.startswith("u"):  # true on NaN, so the negation of an ordered comparison
        return t.not_(holds(_OPPOSITES[predicate[1:]], a, b))
    return holds(predicate[1:], a, b)


def _guess(relation: TermOp, a: Term, b: Term, identity: Identity) -> Term:
    """Equal terms need not be equal floats, so `identity` tells guesses apart."""
    return make(TermOp.GUESS, Sort.BOOL, (make(relation, Sort.BOOL, (a, b)), *identity.indices), identity.time)


def _relation(relation: TermOp, a: Term, b: Term, workspace: Workspace, one_value: bool) -> Term | None:
    """The comparison as a statement about the reals, if rounding cannot change its outcome."""
    x, y, ranges = _as_the_hardware_sees(a), _as_the_hardware_sees(b), workspace.ranges
    # These rules take an operand out of the term, where no later check would see that it may be NaN.
    if _MAY_BE_NO_NUMBER.isdisjoint(a.ops | b.ops) and not any(ranges.anywhere(side).trouble for side in (a, b)):
        sizes = ranges.anywhere(a), ranges.anywhere(b)
        if one_value:
            return t.FALSE if relation is TermOp.LT else t.TRUE
        # A loop rounds on every trip, which the interval of its total does not allow for.
        if TermOp.SUM in a.ops | b.ops or _squares_a_difference(a) or _squares_a_difference(b):
            return None
        if (settled := intervals.compared(relation, *sizes)) is not None:
            return t.TRUE if settled else t.FALSE
        if y is t.ZERO and not workspace.flushes:  # a flushed product has no sign
            x = _exact_with_sign_of(x, ranges) or x
        elif x is t.ZERO and not workspace.flushes:
            y = _exact_with_sign_of(y, ranges) or y
    return make(relation, Sort.BOOL, (x, y)) if TermOp.INF in (x.op, y.op) or (is_exact(x) and is_exact(y)) else None


def _squares_a_difference(term: Term) -> bool:
    """Its interval takes x · x to be at least 0, but two ways of computing x may differ in sign."""
    products = (intervals.factors(node) for node in subterms(term) if node.op is TermOp.MUL)
    return any(n > 1 and x.uses(TermOp.ADD, TermOp.SUB) for powers in products for x, n in powers.items())


def _as_the_hardware_sees(term: Term) -> Term:
    return t.real(Fraction(term.data)) if term.op is TermOp.LITERAL else term


def _exact_with_sign_of(term: Term, ranges: Ranges) -> Term | None:
    """x, for a term such as c · (x + k · x³) whose computed sign is always that of x."""
    scaled = _as_multiple(term, ranges)
    if scaled is None or not scaled[1].is_finite or scaled[1].least_magnitude < _safe_gain(scaled[0], ranges):
        return None
    return scaled[0] if scaled[1].lo > 0 else t.neg(scaled[0])


def _safe_gain(exact: Term, ranges: Ranges) -> float:
    """The least factor that takes no value of `exact` to 0."""
    return max(_SMALLEST_GAIN, _ROUNDS_UP / ranges.least_nonzero(exact))


@memoised
def _as_multiple(term: Term, ranges: Ranges) -> tuple[Term, Interval] | None:
    """(x, g) with x exact and term = x · g. No partial product may underflow unless a larger summand hides it."""
    if is_exact(term):
        return (term, Interval(1, 1)) if term.free else None
    if term.op is TermOp.ADD:
        a, b = (_as_multiple(arg, ranges) for arg in term.args)
        if a and b and a[0] is b[0] and (min(a[1].lo, b[1].lo) >= 0 or max(a[1].hi, b[1].hi) <= 0):
            return a[0], intervals.add(a[1], b[1])
    if term.op is TermOp.MUL:
        factors = intervals.factors(term)
        for factor in [f for f, count in factors.items() if count % 2]:
            if scaled := _as_multiple(factor, ranges):
                rest = [(ranges.anywhere(f), count) for f, count in (factors - Counter([factor])).items()]
                gain = intervals.product([(scaled[1], 1), *rest])
                # Counting large factors as 1 leaves a bound on every partial product.
                worst = min(1.0, scaled[1].least_magnitude)
                for interval, count in rest:
                    worst *= min(1.0, interval.least_magnitude) ** count
                if gain.least_magnitude == 0 or worst >= _safe_gain(scaled[0], ranges):
                    return scaled[0], gain
    return None


def as_extremum(test: Op | None, condition: Term, values: Sequence[Value], a: Term, b: Term) -> Term | None:
    """`where(a < b, b, a)` is a maximum however the comparison rounds, if it compares the very values it picks from."""
    comparison = comparison_of(condition)
    if a.sort is not Sort.REAL or comparison.op not in (TermOp.LT, TermOp.LE) or set(comparison.args) != {a, b}:
        return None
    compared = test.operands if test and test.name is Opcode.CMPF else ()
    if not all(value in compared or is_exact(term) for value, term in zip(values, (a, b), strict=True)):
        return None
    return t.minimum(a, b) if comparison.left is a else t.maximum(a, b)


def literal_behind(value: Value, defined_by: Mapping[Value, Op]) -> float | None:
    """The number in all its lanes, if it is one as written."""
    source = defined_by.get(value)
    if source is None or source.name is Opcode.CONSTANT:
        return source.attrs["value"] if source else None
    is_kept = source.name in VIEWS or (
        source.name is Opcode.SITOFP and literal_behind(source.operands[0], defined_by) == 0
    )
    return literal_behind(source.operands[0], defined_by) if is_kept else None


def as_leaky_maximum(
    test: Op | None, values: Sequence[Value], a: Term, b: Term, defined_by: Mapping[Value, Op]
) -> Term | None:
    """Likewise `where(x > 0, x, c * x)` for a c between 0 and 1, if all three are one value."""
    if test is None or test.name is not Opcode.CMPF or test.attrs["predicate"] not in ("ogt", "oge", "olt", "ole"):
        return None
    (x, zero), order = test.operands, 1 if test.attrs["predicate"] in ("ogt", "oge") else -1
    (kept, scaled), (own, leaked) = values[::order], (a, b)[::order]
    product = defined_by.get(scaled)
    if literal_behind(zero, defined_by) != 0 or kept is not x or is_exact(own):
        return None
    if not (product and product.name is Opcode.MULF and x in product.operands and leaked.op is TermOp.MUL):
        return None
    slope = _as_the_hardware_sees(leaked.args[product.operands[0] is x])
    return t.maximum(own, leaked) if slope.op is TermOp.REAL and 0 < slope.data < 1 else None


def tested_for_infinity(a: Term, b: Term) -> list[Term]:
    """The operand of such a comparison, if it may have overflowed."""
    return [x for x, y in ((a, b), (b, a)) if y.op is TermOp.INF and not is_exact(x)]
