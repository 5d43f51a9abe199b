"""The range of every live intermediate value: no overflow that matters, no zero divisor, no root of a negative.

The algebra relies on this for its side conditions, and the numerics gate for its analysis.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort, Term
from tfe_trl.verify.prove import intervals
from tfe_trl.verify.prove.intervals import Interval, hull, troubled
from tfe_trl.verify.prove.scope import Scope

if TYPE_CHECKING:
    from tfe_trl.verify.prove.workspace import Workspace

Known = tuple[tuple[Term, Interval], ...]
"""What the enclosing comparisons of floats say about their operands."""

_CONTEXT_SENSITIVE = frozenset({"ite", "maxof", "max"})
_SUM_SLACK = 2.0**-6  # of adding many fp32 values


class Ranges:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._solver = workspace, workspace.solver
        self._done: dict[tuple[Term, Scope | None, Known], Interval] = {}

    def anywhere(self, term: Term) -> Interval:
        """Cheap, and true in every lane."""
        return self._of(term, None, ())

    def within(self, term: Term, scope: Scope) -> Interval:
        return self._of(term, scope, ())

    def trouble(self, term: Term, scope: Scope, dtype: str) -> str | None:
        """Why `term` may fail to be a finite value of this dtype."""
        interval = self.anywhere(term)
        if not interval.fits(dtype):
            interval = self.within(term, scope)
        return None if interval.fits(dtype) else interval.trouble or intervals.OVERFLOW

    def is_positive(self, term: Term) -> bool:
        interval = self.anywhere(term)
        return interval.trouble is None and interval.lo > 0

    def _of(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        if scope is not None:
            if not known and term.ops.isdisjoint(_CONTEXT_SENSITIVE):
                return self.anywhere(term)
            scope = scope.about(term)
            self._solver.charge()
        key = term, scope, known
        if key not in self._done:
            interval = self._compute(term, scope, known)
            for subject, bound in known:
                if subject is term and max(interval.lo, bound.lo) <= min(interval.hi, bound.hi):
                    interval = interval._replace(lo=max(interval.lo, bound.lo), hi=min(interval.hi, bound.hi))
            self._done[key] = interval
        return self._done[key]

    def _compute(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        match term.op:
            case "real":
                value = float(term.data)
                return Interval(value, value) if abs(value) < 3e38 else intervals.rounded(value, value)
            case "pi":
                return intervals.rounded(math.pi, math.pi)
            case "var":
                return Interval(-intervals.FORMATS["f32"].largest, intervals.FORMATS["f32"].largest)
            case "literal":
                return intervals.rounded(term.data, term.data)
            case "read":
                tensor = self._workspace.task.spec.inputs[term.name]
                return Interval(tensor.lo, tensor.hi)
            case "to_real":
                return intervals.rounded(term.args[0].lo, term.args[0].hi)
            case "ite":
                return self._choice(term, scope, known)
            case "sum":
                return self._sum(term, scope, known)
            case "maxof" if scope is None:
                return self._of(term.args[2], None, ())
            case "maxof" | "max" if scope is not None and "maxof" in term.ops:
                return self._workspace.peaks.interval(term, scope)
        if term.op not in intervals.OPERATIONS and term.op not in ("round", "power"):
            return troubled("a value is not known to be a number")
        operands = [self._of(arg, scope, known) for arg in term.args]
        if trouble := next((operand.trouble for operand in operands if operand.trouble), None):
            return troubled(trouble)
        if scope is not None:
            self._sharpen(term, operands, scope)
        return self._apply(term, operands, scope, known)

    def _apply(self, term: Term, operands: list[Interval], scope: Scope | None, known: Known) -> Interval:
        if term.op == "round":
            return intervals.rounded(operands[0].lo, operands[0].hi, term.data)
        if term.op == "power":
            return _power(operands[0], term)
        result = intervals.OPERATIONS[term.op](*operands)
        if term.op == "mul" and result.lo < 0 < result.hi and not result.trouble:
            powers = Counter(intervals.factors(term))
            signed = intervals.product((self._of(factor, scope, known), count) for factor, count in powers.items())
            return Interval(0 if signed.lo >= 0 else result.lo, 0 if signed.hi <= 0 else result.hi)
        return result

    def _sharpen(self, term: Term, operands: list[Interval], scope: Scope) -> None:
        """Intervals cannot see that x − max(x) ≤ 0, or that Σ exp(x − max(x)) ≥ 1."""
        operand, interval, peaks = term.args[-1], operands[-1], self._workspace.peaks
        if operand.ops.isdisjoint(("max", "maxof")):
            return
        if term.op == "exp" and interval.hi > 16:
            operands[-1] = interval._replace(hi=max(interval.lo, min(interval.hi, peaks.highest(operand, scope))))
        elif term.op in ("div", "log") and interval.lo == 0 and "exp" in operand.ops:
            least = math.exp(-max(0, peaks.highest(t.neg(t.unary("log", operand)), scope)))
            operands[-1] = interval._replace(lo=min(interval.hi, least) if least > 2.0**-100 else 0)

    def _choice(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        condition = term.args[0]
        for comparison in _float_comparisons(condition):
            for operand in comparison.args:
                if trouble := self._of(operand, scope, known).trouble:
                    return troubled(trouble)
        if scope is None:
            return hull(self._of(arm, None, ()) for arm in term.args[1:] if arm.op != "inf")
        decided, arms = self._solver.decide(scope.facts, condition), []
        for arm, side in zip(term.args[1:], (condition, t.not_(condition)), strict=True):
            if decided is not (t.FALSE if side is condition else t.TRUE):
                case = scope if decided.op == "bool" else scope.assume(side)
                arms.append(self._of(arm, case, known + self._implied(side, scope, known)))
        return hull(arms)

    def _implied(self, fact: Term, scope: Scope, known: Known) -> Known:
        if fact.op == "and":
            return tuple(pair for part in fact.args for pair in self._implied(part, scope, known))
        negated = fact.op == "not"
        comparison = fact.args[0] if negated else fact
        comparison = comparison.args[0] if comparison.op == "guess" else comparison
        if comparison.op not in ("lt", "le") or comparison.args[0].sort is not Sort.REAL:
            return ()
        small, large = comparison.args[::-1] if negated else comparison.args
        ceiling, floor = self._of(large, scope, known).hi, self._of(small, scope, known).lo
        pairs = [(small, Interval(-math.inf, ceiling)), (large, Interval(floor, math.inf))]
        pairs += [(small.args[0], Interval(-ceiling, ceiling))] if small.op == "abs" else []
        pairs += [(subject.args[0], intervals.negate(bound)) for subject, bound in pairs if subject.op == "neg"]
        return tuple(pairs)

    def _sum(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        count = term.args[1]
        if scope is None:
            element = self._of(term.args[2], None, ())
        else:
            inner, body = scope.open(term)
            element = self._of(body, inner, ()) if self._solver.possible(inner.facts) else Interval(0, 0)
        if not element.is_finite:
            return troubled(element.trouble or f"{intervals.OVERFLOW} in a sum")
        counts = Interval(max(count.lo, 0) * (1 - _SUM_SLACK), max(count.hi, 0) * (1 + _SUM_SLACK))
        return intervals.multiply(element, counts)


def _float_comparisons(condition: Term) -> list[Term]:
    if not condition.has_reals:
        return []
    if condition.op in ("lt", "le", "eq") and condition.args[0].sort is Sort.REAL:
        return [condition]
    return [comparison for arg in condition.args for comparison in _float_comparisons(arg)]


def _power(base: Interval, term: Term) -> Interval:
    if term.data > 0 and term.data.denominator == 1:
        return intervals.product([(base, int(term.data))]) if term.data < 64 else troubled(intervals.OVERFLOW)
    exponent = intervals.logarithm(base)
    if exponent.trouble:
        return exponent
    return intervals.exponential(intervals.multiply(exponent, Interval(float(term.data), float(term.data))))
