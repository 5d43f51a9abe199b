"""Whether a formula stays finite over its ranges.

This is readier than the verifier to see a softmax or a guard, since a range that is too wide pays no wrong kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfe_trl.datasets_builder.added.outline import outline
from tfe_trl.datasets_builder.input_ranges import FP16_RESULT, LARGEST_RESULT
from tfe_trl.spec.problem import Problem
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import CONNECTIVES
from tfe_trl.verifier.intervals import OVERFLOW, Interval, hull, troubled
from tfe_trl.verifier.magnitude import Bounds


def why_not_finite(spec: Problem, may_vanish: bool) -> str | None:
    """With `may_vanish`, a quotient by a norm or a count is excused where that is 0."""
    for name, output in spec.outputs.items():
        bounds = _Bounds(spec, name, may_vanish, {})
        halves = [(step, "f16") for step in output.narrow if spec.dtype == "f16"]
        for step, dtype in [(output.value, output.dtype), *halves]:
            interval = bounds.of(step)
            most = FP16_RESULT if dtype == "f16" else min(LARGEST_RESULT, DTYPES[dtype].largest * 1.001)
            if interval.trouble or interval.magnitude > most:
                return interval.trouble or f"a value may overflow {dtype}"
    return None


class _Bounds(Bounds):
    def __init__(self, spec: Problem, output: str, may_vanish: bool, known: Mapping[Term, Interval]) -> None:
        super().__init__(spec, output)
        self._output, self._may_vanish, self._known = output, may_vanish, known
        self._done.update(known)

    def _bounded(self, integer: Term) -> Term:
        def within_range(read: Term) -> Term:
            return t.read(read.name, read.indices, read.sort, self.on_read(read)[:2]) if read.sort is Sort.INT else read

        return rewrite(super()._bounded(integer), TermOp.READ, within_range)

    def on_real(self, term: Term) -> Interval:
        return Interval(float(term.data), float(term.data))

    def _count(self, total: Term) -> Interval:
        """An inner sum's count may depend on this one's variable."""
        count = super()._count(total)
        if count.is_finite:
            self._limits[total.variable] = t.var(total.variable.name, lo=0, hi=count.hi - 1)
        return count

    def on_binder(self, term: Term) -> Interval:
        self._count(term)
        result = super().on_binder(term)
        is_count = self._may_vanish and term.op is TermOp.SUM and not any(x.reads_a_real for x in subterms(term))
        return result._replace(lo=1) if is_count and result.lo == 0 and result.hi >= 1 else result

    def on_arithmetic(self, term: Term) -> Interval:
        if term.op is TermOp.DIV and _counts_a_window(term.right) and (count := self.of(term.right)).lo < 1 <= count.hi:
            self._done[term.right] = count._replace(lo=1)
        result = super().on_arithmetic(term)
        is_positive = term.op is TermOp.DIV and all(self.of(x).lo >= 0 for x in term.args)
        return result._replace(lo=max(result.lo, 0)) if is_positive else result

    def on_ite(self, term: Term) -> Interval:
        if why := self._trouble_in(term.condition):
            return troubled(why)
        test = term.condition
        if not test.compares_reals or all(x.uses(TermOp.READ) for x in test.args):
            return super().on_ite(term)
        if test.op is TermOp.EQ:
            x, least = self.of(test.left), DTYPES["f32"].least_normal
            known = {test.left: x._replace(lo=least)} if test.right is t.ZERO and x.lo == 0 < x.hi else {}
            return hull([self.of(term.then), self._given(known, term.otherwise)])
        arms = []
        for arm, (low, high) in zip(term.arms, (test.args, test.args[::-1]), strict=True):
            a, b = self.of(low), self.of(high)
            if a.lo <= b.hi:
                clipped = {low: a._replace(hi=min(a.hi, b.hi)), high: b._replace(lo=max(a.lo, b.lo))}
                arms.append(self._given(clipped, arm))
        return hull(arms)

    def _given(self, known: Mapping[Term, Interval], term: Term) -> Interval:
        """Only what depends on `known` is worked out again."""
        within = _Bounds(self._spec, self._output, self._may_vanish, {**self._known, **known})
        below = {part for compared in known for part in subterms(compared)} - known.keys()
        within._limits, within._done = (
            self._limits,
            {x: self._done[x] for x in below & self._done.keys()} | within._done,
        )
        return within.of(term)

    def _trouble_in(self, test: Term) -> str | None:
        if test.op in CONNECTIVES or test.op is TermOp.NOT:
            return next(filter(None, map(self._trouble_in, test.args)), None)
        return next((x.trouble or OVERFLOW for x in map(self.of, test.real_args) if not x.is_finite), None)

    def _sums_within(self, term: Term) -> Iterator[tuple[float, Term, bool]]:
        """A sum over several axes is at least its innermost one."""
        yield from super()._sums_within(term)
        if term.op is TermOp.SUM and term.body.op is TermOp.SUM:
            yield from self._sums_within(term.body)

    def _is_one_of(self, term: Term, pattern: Term, total: Term) -> bool:
        if pattern.op is TermOp.ITE and t.ZERO in pattern.arms:
            may_mask_all = pattern.condition.uses(TermOp.READ)
            kept = pattern.then if pattern.otherwise is t.ZERO else pattern.otherwise
            return (self._may_vanish or not may_mask_all) and self._is_one_of(term, kept, total)
        pattern = pattern.operand if pattern.op is TermOp.ABS else pattern
        is_never_zero = pattern.op is TermOp.EXP or self.of(total).lo > 0
        return (self._may_vanish or is_never_zero) and outline(term) == outline(pattern)


def _counts_a_window(term: Term) -> bool:
    """Bounds alone do not show that a window has an element."""
    return (
        term.op is TermOp.TO_REAL and not term.uses(TermOp.READ) and term.uses(TermOp.MIN, TermOp.MAX, TermOp.FLOORDIV)
    )
