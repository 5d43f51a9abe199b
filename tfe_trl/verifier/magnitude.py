"""How large a spec's result can be, over the reals, for every shape and input in its domain.

This is interval arithmetic on the formula, with the laws that intervals cannot see: an element is at most the root of
its row's sum of squares, a weight is at most the sum of the weights, and a logarithm undoes exponentials.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from tfe_trl.spec.problem import Problem
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import BINDERS, Term, TermOp, subterms
from tfe_trl.verifier import intervals
from tfe_trl.verifier.intervals import Interval, IntervalInterpreter, apply, factors, hull, troubled


def magnitude(spec: Problem, output: str) -> float:
    """A bound on the output's absolute value wherever its formula is defined; infinite if none is found."""
    return _magnitude(spec, output, spec.outputs[output].value)


def largest_exponent(spec: Problem) -> float:
    """Likewise, on all that the formulas take the exponential of."""
    powers = ((name, node) for name, y in spec.outputs.items() for node in subterms(y.value) if node.op is TermOp.EXP)
    return max((_magnitude(spec, name, power.operand) for name, power in powers), default=0)


def _magnitude(spec: Problem, output: str, part: Term) -> float:
    interval = Bounds(spec, output).of(spec.bind(part))
    return math.inf if interval.trouble else interval.magnitude


class Bounds(IntervalInterpreter):
    covers = IntervalInterpreter.covers - {TermOp.VAR}  # a formula's scalars are put in first

    def __init__(self, spec: Problem, output: str) -> None:
        super().__init__(spec.inputs)
        self._spec = spec
        self._done: dict[Term, Interval] = {}
        self._limits = {t.var(name): t.var(name, lo=d.lo, hi=d.hi) for name, d in spec.domains.items()}
        for index, extent in zip(spec.outputs[output].index, spec.outputs[output].shape, strict=True):
            self._limits[index] = t.var(index.name, lo=0, hi=self._bounded(spec.bind(extent)).hi - 1)

    def _bounded(self, integer: Term) -> Term:
        return substitute(integer, self._limits)

    def of(self, term: Term) -> Interval:
        if term not in self._done:
            self._done[term] = self.rules[term.op](self, term)
        return self._done[term]

    def on_real(self, term: Term) -> Interval:
        return intervals.rounded(float(term.data), float(term.data))

    def on_to_real(self, term: Term) -> Interval:
        integer = self._bounded(term.operand)
        return intervals.rounded(integer.lo, integer.hi)

    def on_ite(self, term: Term) -> Interval:
        return hull(map(self.of, term.arms))

    def on_binder(self, term: Term) -> Interval:
        if term.op is TermOp.MAXOF:
            return self.of(term.body)
        if term.op is TermOp.PRODOF:
            return _repeated(self.of(term.body), self._count(term).hi)
        return apply(TermOp.MUL, self.of(term.body), count) if (count := self._count(term)).is_finite else count

    def on_arithmetic(self, term: Term) -> Interval:
        if term.op is TermOp.MUL:
            return self._product(factors(term))
        plain = apply(term.op, *map(self.of, term.args))
        sharp = (bound for bound in self._shares(*term.args) if bound.is_finite) if term.op is TermOp.DIV else ()
        return min((plain, *sharp), key=lambda bound: math.inf if bound.trouble else bound.magnitude)

    def on_function(self, term: Term) -> Interval:
        return self._logarithm(term.operand) if term.op is TermOp.LOG else apply(term.op, *map(self.of, term.args))

    on_extremum = on_function

    def _count(self, total: Term) -> Interval:
        count = self._bounded(total.count)
        return Interval(max(count.lo, 0), max(count.hi, 0)) if count.hi < math.inf else troubled("a sum has no end")

    def _logarithm(self, operand: Term) -> Interval:
        """The logarithm of a sum of n positive terms is that of the largest, plus 0 to log n."""
        if operand.op is TermOp.EXP:
            return self.of(operand.operand)
        if operand.op is TermOp.SUM and (count := self._count(operand)).lo >= 1:
            return apply(TermOp.ADD, self._logarithm(operand.body), Interval(0, math.log(count.hi)))
        if operand.op is TermOp.ADD and TermOp.EXP in operand.ops:
            return apply(TermOp.ADD, apply(TermOp.MAX, *map(self._logarithm, operand.args)), Interval(0, math.log(2)))
        return apply(TermOp.LOG, self.of(operand))

    def _shares(self, numerator: Term, denominator: Term) -> Iterator[Interval]:
        """Bounds on a quotient whose numerator is part of a sum in its denominator."""
        above = factors(numerator)
        for scale, total, rooted in self._sums_within(denominator):
            summand = total.body
            if rooted and not (summand.op is TermOp.MUL and summand.left is summand.right):
                continue
            for factor in above:
                if self._is_one_of(factor, summand.left if rooted else summand, total):
                    share = Interval(-1, 1)
                elif not rooted and (values := _weighted_by(factor, total)) is not None:
                    share = hull([Interval(0, 0), self._product(values)])
                else:
                    continue
                rest = apply(TermOp.MUL, share, self._product(above - Counter([factor])))
                yield apply(TermOp.DIV, rest, Interval(scale, scale))

    def _product(self, powers: Counter[Term]) -> Interval:
        return intervals.product((self.of(factor), count) for factor, count in powers.items())

    def _sums_within(self, term: Term) -> Iterator[tuple[float, Term, bool]]:
        """Each (c, S, rooted) with `term` ≥ c · S, or c · √S if rooted, where c > 0 and no term of S is negative."""
        if term.op is TermOp.SUM and self.of(term.body).lo >= 0:
            yield 1.0, term, False
        elif term.op is TermOp.SQRT:
            yield from ((math.sqrt(c), s, True) for c, s, rooted in self._sums_within(term.operand) if not rooted)
        elif term.op in (TermOp.ADD, TermOp.MAX, TermOp.MUL, TermOp.DIV):
            for part, other in [term.args] + [term.args[::-1]] * (term.op is not TermOp.DIV):
                lo, hi = self.of(other)[:2]
                if term.op is TermOp.MAX or (term.op is TermOp.ADD and lo >= 0):
                    yield from self._sums_within(part)
                elif term.op is not TermOp.ADD and lo > 0 and hi < math.inf:
                    scale = lo if term.op is TermOp.MUL else 1 / hi
                    yield from ((c * scale, s, rooted) for c, s, rooted in self._sums_within(part))

    def _is_one_of(self, term: Term, pattern: Term, total: Term) -> bool:
        """Whether `term` is `pattern` at one of the values that the sum's variable takes."""
        k, count, _ = total.args
        reads = [node for node in subterms(term) if node.op is TermOp.READ]
        for read in _sure_reads(pattern):
            for axis, position in enumerate(read.indices):
                if linear_parts(position)[1].get(k) != 1:
                    continue
                whole_axis = position is k and self._spec.bind(self._spec.inputs[read.name].shape[axis]) is count
                offset = t.sub(position, k)
                for value in (t.sub(other.indices[axis], offset) for other in reads if other.name == read.name):
                    # A read that is used lies within its tensor, and so within a sum along the whole axis.
                    if substitute(pattern, {k: value}) is term and (whole_axis or self._is_below(value, count)):
                        return True
        return False

    def _is_below(self, value: Term, count: Term) -> bool:
        """0 ≤ value < count"""
        if count.op is TermOp.INT and any(value is t.sub(x, t.mul(t.floordiv(x, count), count)) for x in value.free):
            return True
        return self._bounded(value).lo >= 0 and self._bounded(t.sub(count, value)).lo > 0


def _repeated(factor: Interval, count: float) -> Interval:
    """Of a product of at most `count` factors."""
    if not factor.is_finite or count == math.inf:
        return troubled(factor.trouble or intervals.OVERFLOW)
    most = intervals.exponential(Interval(0, count * math.log(max(factor.magnitude, 1)))).hi
    return Interval(0 if factor.lo >= 0 else -most, most)


def _sure_reads(term: Term) -> Iterator[Term]:
    """Those that are made whenever `term` is evaluated."""
    if term.op is TermOp.READ:
        yield term
    elif term.op not in (TermOp.ITE, *BINDERS):
        for arg in term.args:
            yield from _sure_reads(arg)


def _weighted_by(term: Term, total: Term) -> Counter[Term] | None:
    """The factors of v, if `term` is Σ w · v and `total` is Σ w over the same range."""
    if term.op is not TermOp.SUM or (term.variable, term.count) != (total.variable, total.count):
        return None
    weighted, weight = term.body, total.body
    both_masked = weighted.op is weight.op is TermOp.ITE and weighted.otherwise is weight.otherwise is t.ZERO
    if both_masked and weighted.condition is weight.condition:
        weighted, weight = weighted.then, weight.then
    return factors(weighted) - factors(weight) if factors(weight) <= factors(weighted) else None
