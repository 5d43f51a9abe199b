"""Bounds that interval arithmetic cannot see, from the normal form.

One on an exponent allows for what rounding leaves in it. The others hold of a float only if it is near its real value,
so each such value is noted for the rounding bound to check, even where the result does not depend on it.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tfe_trl.spec.problem import Output
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, make, subterms, unbound_subterms
from tfe_trl.verifier.intervals import FORMATS, Interval, rounded
from tfe_trl.verifier.magnitude import magnitude
from tfe_trl.verifier.prove.budgets import SideSearch
from tfe_trl.verifier.prove.numerics.peaks import Peaks
from tfe_trl.verifier.prove.numerics.residue import residue, residue_within
from tfe_trl.verifier.prove.scope import Scope, by_cases
from tfe_trl.verifier.prove.values.algebra import as_constant
from tfe_trl.verifier.prove.values.normal import Normaliser

_HARMLESS_EXPONENT, _LOWEST_EXPONENT = 16, 64
_ROUNDING_MARGIN = 2.0**-5  # in an exponent, for the relative error of what is computed from it
FAR_FROM_ZERO = 2.0**-45
_SIZE_MARGIN = 1 + 2.0**-4


class Sharpener:
    def __init__(self, normal: Normaliser, peaks: Peaks) -> None:
        self._normal, self._peaks, self._ranges, self._state = normal, peaks, normal.bounds, normal.state
        self._expected = t.ZERO
        self._search = SideSearch()
        self.presumed: dict[tuple[Term, Scope], bool] = {}  # to be near their real values; True if relatively

    def learn_from(self, expected: Term) -> None:
        self._expected = expected

    def within_format(self, term: Term, interval: Interval, scope: Scope, dtype: str) -> Interval:
        """Where it may not fit: x / √mean(x²), however it is computed, is as small as that part of the spec."""
        if self._search.busy or scope.outer is not None or interval.trouble or interval.fits(dtype):
            return interval
        if dtype not in ("f32", self._state.goal.candidate.problem.dtype):
            return interval  # the errors that the formula allows need not fit
        parts = [node for node in unbound_subterms(self._expected) if node.sort is Sort.REAL and TermOp.SUM in node.ops]
        largest = FORMATS[dtype].largest
        # What a variance divides may err by more than its size, so that says only that it fits.
        sizes = {x: size for x in parts if (size := self._size(x)) < largest}
        sizes |= {x: max(size, largest / _SIZE_MARGIN) for x, size in sizes.items() if TermOp.SQRT in x.ops}
        cases = by_cases(self._state.solver, scope, lambda case: self._size_of_equal(term, sizes, case))
        size = self._search.bound(lambda: max((size for _, size in cases), default=math.inf), math.inf)
        lo, hi = max(interval.lo, -size), min(interval.hi, size)
        if not interval.least_magnitude < size < math.inf:
            return interval
        self.presumed.setdefault((term, scope.about(term)), False)
        return Interval(lo, hi)

    def _size(self, part: Term) -> float:
        candidate = self._state.goal.candidate
        alone = replace(candidate.problem, domains=candidate.domains, outputs={"part": Output((), "f32", (), part)})
        return magnitude(alone, "part") * _SIZE_MARGIN

    def _size_of_equal(self, term: Term, sizes: dict[Term, float], scope: Scope) -> float:
        for part, size in sizes.items():
            if not self._normal.gap(term, part, scope):
                self._state.used("as_small_as_the_spec")
                return size
        return math.inf

    def exponent(self, term: Term, interval: Interval, scope: Scope) -> Interval:
        """x − max(x) ≤ 0"""
        if interval.hi <= _HARMLESS_EXPONENT or not term.uses(TermOp.MAX, TermOp.MAXOF):
            return interval
        highest = self._peaks.highest(_as_rounded(term), scope) + _ROUNDING_MARGIN
        highest += residue(term, scope, self._ranges)
        return interval._replace(hi=max(interval.lo, min(interval.hi, highest)))

    def from_below(self, term: Term, interval: Interval, scope: Scope) -> Interval:
        """For what must be positive: Σ exp(x − max(x)) ≥ 1, a sum has a term, a count of lanes is a number."""
        if interval.trouble or interval.least_magnitude > FAR_FROM_ZERO:
            return interval
        if TermOp.EXP in term.ops and interval.lo >= 0:
            least = self._of_shifted_exponentials(term, scope)
            least = least or self._search.bound(lambda: self._peaks.least_of_sum(term, scope), 0)
        else:
            least = self._constant(term, scope) if TermOp.SUM in term.ops and TermOp.READ not in term.ops else -math.inf
        least = rounded(least, least).lo if math.isfinite(least) else least
        if least > interval.lo and _is_computed(term) and self._normal.sums.parts.keys().isdisjoint(subterms(term)):
            self.presumed[term, scope.about(term)] = True
        return interval._replace(lo=max(interval.lo, min(interval.hi, least)))

    def _of_shifted_exponentials(self, term: Term, scope: Scope) -> float:
        if not any(node.sort is Sort.REAL and node.op in (TermOp.MAX, TermOp.MAXOF) for node in subterms(term)):
            return 0
        computed = rewrite(term, TermOp.EXP, lambda power: t.exp(_as_rounded(power.operand)))
        highest = max(0, self._peaks.highest(t.neg(t.log(computed)), scope)) + _ROUNDING_MARGIN
        highest += residue_within(term, scope, self._ranges)
        return math.exp(-highest) if highest < _LOWEST_EXPONENT else 0

    def _constant(self, term: Term, scope: Scope) -> float:
        """The least of its values, if it has one in each case."""

        def least() -> float:
            values = [as_constant(p) for _, p in self._normal.cases(term, scope)]
            return min((-math.inf if value is None else float(value) for value in values), default=-math.inf)

        return self._search.bound(least, -math.inf)


def _is_computed(term: Term) -> bool:
    """As opposed to a normal form, or a combiner's law, which is checked by itself."""
    return not term.uses(TermOp.POWER, TermOp.ROUNDED) and all(v.sort is not Sort.REAL for v in term.free)


def _as_rounded(exponent: Term) -> Term:
    """A maximum rounded to bf16 can be far below the true one, so the algebra must not look through roundings here.

    Only the last is harmless, since it keeps the sign.
    """
    while exponent.op is TermOp.ROUND:
        exponent = exponent.operand
    return rewrite(exponent, TermOp.ROUND, lambda node: make(TermOp.ROUNDED, Sort.REAL, node.args, node.data))
