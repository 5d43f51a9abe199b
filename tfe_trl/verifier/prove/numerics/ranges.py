"""The range of every live intermediate value: no overflow that matters, no zero divisor, no root of a negative.

The algebra relies on this for its side conditions, and the rounding bound for the sizes of values. So a range holds
both the float and the real number that it stands for, except where a guessed comparison narrows it to the float.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import FLUSHED, UNIT
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, make, memoised, subterms
from tfe_trl.verifier import intervals
from tfe_trl.verifier.intervals import Interval, IntervalInterpreter, hull, is_exact, troubled
from tfe_trl.verifier.prove.constants import value_of
from tfe_trl.verifier.prove.made import ONE_BY_ONE, is_peak, roundings_in_a_total, roundings_of_loop, roundings_onto
from tfe_trl.verifier.prove.numerics.peaks import Peaks
from tfe_trl.verifier.prove.numerics.sharpen import FAR_FROM_ZERO, Sharpener
from tfe_trl.verifier.prove.proof_state import ProofState
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.normal import Normaliser

Known = tuple[tuple[Term, Interval], ...]
"""What the enclosing comparisons of floats say about their operands."""

_CONTEXT_SENSITIVE = frozenset({TermOp.ITE, TermOp.MAXOF, TermOp.MAX, TermOp.SUM})
_HALVES = Interval(-math.inf, 0), Interval(0, math.inf)
_MODEST = 2.0**24
_SUM_SLACK = 2.0**-6  # of adding many fp32 values


class Ranges(IntervalInterpreter):
    covers = Normaliser.covers

    def __init__(self, state: ProofState) -> None:
        super().__init__(state.goal.candidate.inputs)
        self._solver, self.normal = state.solver, Normaliser(state, self)
        self._peaks = Peaks(self.normal)
        self.sharpener = Sharpener(self.normal, self._peaks)
        self._done: dict[tuple[Term, Scope | None, Known], Interval] = {}

    def anywhere(self, term: Term) -> Interval:
        """Cheap, and true in every lane."""
        return self._of(term, None, ())

    def within(self, term: Term, scope: Scope) -> Interval:
        return self._of(term, scope, ())

    def at(self, term: Term, scope: Scope, known: Known = ()) -> Interval:
        """As cheaply as gives a finite one, and a modest one where a maximum may keep an exponential small."""
        interval = self.anywhere(term)
        is_loose = interval.magnitude > _MODEST and TermOp.EXP in term.ops and TermOp.MAXOF in term.ops
        return interval if interval.is_finite and not is_loose else self._of(term, scope, known)

    def away_from_zero(self, term: Term, scope: Scope, known: Known = ()) -> Interval:
        """For a divisor, or the operand of a root or a logarithm."""
        interval = self.anywhere(term)
        if interval.is_finite and interval.least_magnitude > FAR_FROM_ZERO:
            return interval
        return self.sharpener.from_below(as_written(term), self._of(term, scope, known), scope)

    def trouble(self, term: Term, scope: Scope, dtype: str) -> str | None:
        """Why `term` may fail to be a finite value of this dtype."""
        return None if self.fitting_cases(term, scope, dtype) else self.first_trouble(term, scope)[1]

    def first_trouble(self, term: Term, scope: Scope, known: Known = ()) -> tuple[Term, str]:
        """Where that begins, and what it is."""
        operands: Iterable[tuple[Term, Scope, Known] | None] = [(arg, scope, known) for arg in term.real_args]
        if term.op is TermOp.ITE:
            operands = self.live_arms(term, scope, known)
        elif term.op is TermOp.SUM:
            inner, body = scope.open(term)
            operands = [(body, inner, ())]
        suspects = (operand for operand in operands if operand and self._of(*operand).trouble)
        if term.op is not TermOp.MAXOF and (operand := next(suspects, None)):
            return self.first_trouble(*operand)
        return term, self._of(term, scope, known).trouble or intervals.OVERFLOW

    def fitting_cases(self, term: Term, scope: Scope, dtype: str) -> list[Known]:
        """Cases that cover every input, in each of which it is one; or none."""
        if self.anywhere(term).fits(dtype) or self.within(term, scope).fits(dtype):
            return [()]
        for read in _few_reads(term):  # as with min(x, 0) + min(−x, 0)
            cases: list[Known] = [((read, half),) for half in _HALVES]
            if all(self._of(term, scope, known).fits(dtype) for known in cases):
                return cases
        return []

    def side_of_guard(self, choice: Term, scope: Scope) -> bool | None:
        """For `where(total == 0, 1, total)` and its like, the side with the total, if the ranges say it is not 0.

        They partly hold over the reals only. So they may dismiss this one guard, which can act only if the total itself
        has gone wrong, and never any other arm.
        """
        condition = choice.condition
        if condition.op is not TermOp.GUESS or t.ZERO not in (comparison := condition.operand).args:
            return None
        a, b = (self.sharpener.from_below(x, self.within(x, scope), scope) for x in comparison.args)
        side = intervals.compared(comparison.op, a, b)
        taken, dismissed = choice.arms if side else choice.arms[::-1]
        if side is None or taken is t.ZERO or taken not in comparison.args or dismissed.op is not TermOp.REAL:
            return None
        return side

    def is_positive(self, term: Term) -> bool:
        interval = self.anywhere(term)
        return interval.trouble is None and interval.lo > 0

    def is_natural(self, term: Term, scope: Scope) -> bool:
        return TermOp.LOG in term.ops and self._peaks.highest(t.neg(term), scope) <= 0

    def least_nonzero(self, exact: Term) -> float:
        """How near to 0 a value that is not rounded can come without being 0."""
        nodes = [node for node in subterms(exact) if node.sort is Sort.REAL]
        formats = [intervals.FORMATS[self._inputs[node.name].dtype] for node in nodes if node.op is TermOp.READ]
        constants = [abs(float(node.data)) for node in nodes if node.op is TermOp.REAL and node.data]
        return min([*constants, *(f.least_normal * 2.0 ** (1 - f.significand_bits) for f in formats)], default=math.inf)

    def _of(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        term = as_written(term) if TermOp.MODELLED in term.ops else term
        if scope is not None:
            if not known and term.ops.isdisjoint(_CONTEXT_SENSITIVE):
                return self.anywhere(term)
            scope = scope.about(term)
            self._solver.charge()
        key = term, scope, known
        if key not in self._done:
            interval = self.rules[term.op](self, term, scope, known)
            for subject, bound in known:
                if subject is term and max(interval.lo, bound.lo) <= min(interval.hi, bound.hi):
                    interval = interval._replace(lo=max(interval.lo, bound.lo), hi=min(interval.hi, bound.hi))
            self._done[key] = interval
        return self._done[key]

    def on_real(self, term: Term, *context: Any) -> Interval:
        value = float(term.data)
        return Interval(value, value) if 2.0**-126 <= abs(value) < 3e38 else intervals.rounded(value, value)

    def on_var(self, term: Term, *context: Any) -> Interval:
        largest = intervals.FORMATS["f32"].largest
        return Interval(max(term.lo, -largest), min(term.hi, largest))

    def on_literal(self, term: Term, *context: Any) -> Interval:
        lo, hi = sorted((term.data, value_of(term.operand)))
        return intervals.rounded(lo, hi)

    def on_to_real(self, term: Term, *context: Any) -> Interval:
        return intervals.rounded(term.operand.lo, term.operand.hi)

    def on_size(self, term: Term, *context: Any) -> Interval:
        return intervals.absolute(self.anywhere(term.operand)) if term.data is None else Interval(0, term.data)

    def on_approximation(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        computed = self._of(term.left, scope, known)
        if not computed.is_finite:
            return computed
        gap, meant = term.data, self._of(term.right, scope, known)
        slack = gap.relative * computed.magnitude + gap.absolute + gap.in_a_function
        slack += gap.times_the_subject and gap.times_the_subject * self._of(term.indices[0], scope, known).magnitude
        both = hull([computed, meant]) if meant.is_finite else Interval(-math.inf, math.inf)
        return Interval(max(both.lo, computed.lo - slack), min(both.hi, computed.hi + slack))

    def on_maxof(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        if scope is not None:
            return self._peaks.interval(term, scope)
        # `extended` marks absent lanes with −∞, and says when all are absent.
        arms = term.body.arms if term.body.is_masked else (term.body,)
        return hull(self.anywhere(arm) for arm in arms if arm is not t.MINUS_INFINITY)

    def on_arithmetic(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        if scope is not None and term.op is TermOp.MAX and TermOp.MAXOF in term.ops:
            return self._peaks.interval(term, scope)
        operands = [self._of(arg, scope, known) for arg in term.args]
        if trouble := next((operand.trouble for operand in operands if operand.trouble), None):
            return troubled(trouble)
        if scope is not None and term.op is TermOp.EXP:
            operands[0] = self.sharpener.exponent(term.operand, operands[0], scope)
        elif scope is not None and term.op is TermOp.ROUND:
            if operands[0].is_finite:
                operands[0] = self.sharpener.within_format(term.operand, operands[0], scope, term.data)
        elif scope is not None and term.op in (TermOp.DIV, TermOp.LOG, TermOp.SQRT):
            operands[-1] = self.sharpener.from_below(term.args[-1], operands[-1], scope)
        if term.op is TermOp.LOG and (overflowed := intervals.logarithm_of_overflow(operands[0])):
            return overflowed
        result = intervals.after_overflow(term.op, operands, self._apply(term, operands, scope, known))
        if scope is not None and term.op is TermOp.DIV and all(operand.is_finite for operand in operands):
            return self.sharpener.within_format(term, result, scope, "f32")  # a mean with weights of any size
        return result

    on_extremum = on_function = on_rounding = on_power = on_arithmetic

    def _apply(self, term: Term, operands: list[Interval], scope: Scope | None, known: Known) -> Interval:
        if term.op in (TermOp.ROUND, TermOp.ROUNDED):
            return intervals.rounded(operands[0].lo, operands[0].hi, term.data)
        if term.op is TermOp.POWER:
            return _power(operands[0], term)
        if term.op is TermOp.SUB and term.left is term.right and operands[0].is_finite and _is_plain(term.left):
            residue = operands[0].magnitude * 2.0**-23  # of a product that is fused on one side only
            return Interval(-residue, residue)
        result = intervals.OPERATIONS[term.op](*operands)
        if result.is_finite and (roundings := roundings_in_a_total(term)):
            if term.data == ONE_BY_ONE or roundings_of_loop(term.right):
                return _in_a_running_total(operands, roundings)
            lost = _drift(roundings) * sum(operand.magnitude for operand in operands)
            return intervals.rounded(result.lo - lost, result.hi + lost)
        if term.op is TermOp.MUL and result.lo < 0 < result.hi and not result.trouble:
            powers = intervals.factors(term)
            signed = intervals.product((self._of(factor, scope, known), count) for factor, count in powers.items())
            return Interval(0 if signed.lo >= 0 else result.lo, 0 if signed.hi <= 0 else result.hi)
        return result

    def on_ite(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        condition = term.condition
        for comparison in comparisons_in(condition):
            for operand in comparison_of(comparison).args:
                if trouble := self._of(operand, scope, known).trouble:
                    return troubled(trouble)
        if scope is None:
            return hull(self._of(arm, None, ()) for arm in term.arms)
        return hull(self._of(*arm) for arm in self.live_arms(term, scope, known) if arm)

    def live_arms(self, choice: Term, scope: Scope, known: Known) -> Iterator[tuple[Term, Scope, Known] | None]:
        """Each arm with what is known there, or None if it is never taken."""
        condition = choice.condition
        decided = self._solver.decide(scope.facts, condition)
        if (taken := self.side_of_guard(choice, scope)) is not None:
            decided = t.TRUE if taken else t.FALSE
        for arm, side in zip(choice.arms, (condition, t.not_(condition)), strict=True):
            if decided is (t.FALSE if side is condition else t.TRUE):
                yield None
            else:
                case = scope if decided.op is TermOp.BOOL else scope.assume(side)
                yield arm, case, known + self._implied(side, scope, known)

    def _implied(self, fact: Term, scope: Scope, known: Known) -> Known:
        if fact.op is TermOp.AND:
            return tuple(pair for part in fact.args for pair in self._implied(part, scope, known))
        negated = fact.op is TermOp.NOT
        comparison = comparison_of(fact.operand if negated else fact)
        if not comparison.compares_reals or comparison.op is TermOp.EQ:
            return ()
        small, large = comparison.args[::-1] if negated else comparison.args
        ceiling, floor = self._of(large, scope, known).hi, self._of(small, scope, known).lo
        pairs = [(small, Interval(-math.inf, ceiling)), (large, Interval(floor, math.inf))]
        pairs += [(small.operand, Interval(-ceiling, ceiling))] if small.op is TermOp.ABS else []
        # Another use may leave out the last rounding of what was compared, as a fused multiply-add does.
        pairs = [(x, bound if is_exact(x) or is_peak(x) else _widened(bound)) for x, bound in pairs]
        if all(is_exact(side) or is_peak(side) for side in comparison.args):
            pairs += [(t.sub(small, large), _HALVES[0]), (t.sub(large, small), _HALVES[1])]
        pairs += [(subject.operand, intervals.negate(bound)) for subject, bound in pairs if subject.op is TermOp.NEG]
        return tuple(pairs)

    def on_sum(self, term: Term, scope: Scope | None, known: Known) -> Interval:
        fewest, most = term.count.lo, term.count.hi
        if part := self.normal.sums.parts.get(term):
            fewest, most = 0, math.prod(self._solver.highest(part.domain, v) + 1 for v in part.variables)
            element = self.anywhere(part.body)
        elif scope is None:
            element = self._of(term.body, None, ())
        else:
            inner, body = scope.open(term)
            element = self._of(body, inner, ()) if self._solver.possible(inner.facts) else Interval(0, 0)
        if not element.is_finite:
            return troubled(element.trouble or f"{intervals.OVERFLOW} in a sum")
        slack = max(_SUM_SLACK, _drift(roundings_onto(term)))
        counts = Interval(max(fewest * (1 - slack), min(fewest, 1 - _SUM_SLACK), 0), max(most, 0) * (1 + slack))
        return intervals.multiply(element, counts)


def _widened(bound: Interval) -> Interval:
    return intervals.rounded(bound.lo - FLUSHED, bound.hi + FLUSHED)


def _drift(roundings: float) -> float:
    return math.expm1(min(roundings * UNIT, 64))


def _in_a_running_total(operands: list[Interval], roundings: float) -> Interval:
    """Operands that cancel are never added to each other, so it covers every total on the way."""
    (a, b), growth = operands, 1 + _drift(roundings + 1)
    lo, hi = (min(a.lo, 0) + min(b.lo, 0)) * growth, (max(a.hi, 0) + max(b.hi, 0)) * growth
    lost = (growth - 1) * (hi - lo) if lo < 0 < hi else 0
    return intervals.rounded(lo - lost or max(a.lo, b.lo), hi + lost or min(a.hi, b.hi))


@memoised
def as_written(term: Term) -> Term:
    """With the model's roundings as plain ones again."""
    return rewrite(term, TermOp.MODELLED, lambda rounding: make(TermOp.ROUND, Sort.REAL, rounding.args, rounding.data))


@memoised
def comparisons_in(condition: Term) -> list[Term]:
    """Those of floats, exact or guessed."""
    if not condition.has_reals or condition.sort is Sort.REAL:
        return []
    if condition.op is TermOp.GUESS or condition.compares_reals:
        return [condition]
    return list(dict.fromkeys(comparison for arg in condition.args for comparison in comparisons_in(arg)))


def _is_plain(term: Term) -> bool:
    """Rounded once at most, as in a softmax of one lane. Longer terms can be equal, yet differ as floats."""
    factors = term.args if term.op is TermOp.MUL else [term]
    return all(is_exact(factor) or factor.op is TermOp.LITERAL for factor in factors)


def _few_reads(term: Term) -> list[Term]:
    """The inputs of a short elementwise term."""
    reads = [node for node in subterms(term) if node.reads_a_real]
    return reads if len(reads) <= 3 and not term.height else []


def _power(base: Interval, term: Term) -> Interval:
    if term.data > 0 and term.data.denominator == 1:
        return intervals.product([(base, int(term.data))])
    if base.lo < 0:
        return troubled("a root's operand may be negative")
    # Only normal forms have powers, so an end that is 0 or infinite stands for a real number beyond fp32's.
    ends = [math.log(end) if end else -math.inf for end in base[:2]]
    if (base.lo == 0 and term.data < 0) or base.hi == 0:
        return Interval(0, math.inf, onset=0)
    lo, hi = sorted(end * float(term.data) for end in ends)
    return intervals.exponential(Interval(lo, hi))
