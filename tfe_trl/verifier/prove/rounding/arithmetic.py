"""The error of sums, products, choices and roundings. `analysis` adds the steps that may amplify it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import FLUSHED, ROUNDINGS, SUBNORMAL, UNIT
from tfe_trl.terms.dtypes import TF32
from tfe_trl.terms.interpreting import TermInterpreter
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp, memoised
from tfe_trl.verifier.intervals import FORMATS, Interval, factors, unmasked
from tfe_trl.verifier.prove.constants import is_constant, value_of
from tfe_trl.verifier.prove.fusion import ACROSS_THREADS, differs_between_threads, fusable, is_linear_in_one_reduction
from tfe_trl.verifier.prove.goal import twins
from tfe_trl.verifier.prove.made import (
    ONE_BY_ONE,
    is_peak,
    is_shift,
    length_of,
    roundings_in_a_total,
    roundings_of_sum,
    roundings_onto,
)
from tfe_trl.verifier.prove.numerics.forms import unless_masked
from tfe_trl.verifier.prove.numerics.ranges import Known, Ranges, as_written
from tfe_trl.verifier.prove.rounding import error as errors
from tfe_trl.verifier.prove.rounding.allowance import Allowance
from tfe_trl.verifier.prove.rounding.error import MOST_RELATIVE, CheckedPart, Error, NoBound, Sign, number, size_of
from tfe_trl.verifier.prove.rounding.formula import clamped, operands_that_size
from tfe_trl.verifier.prove.scope import Scope

NOTHING = Error(t.ZERO, Sign())
NEGLIGIBLE = 128  # roundings, for which an absolute error counts as a relative one
_MOST_BIAS_TO_CANCEL = 16  # as of a few constants given in full
_MOST_STEPS = 2500  # an exponential can make a hundred times as much of them, which is 1.5%
_FIRST_ORDER = 1.25 * 2.0**20  # roundings, past which errors would compound rather than add
_MOST_BIAS = 2 * MOST_RELATIVE / UNIT


class Where(NamedTuple):
    scope: Scope
    known: Known = ()


class Arithmetic(TermInterpreter):
    covers = Ranges.covers - {TermOp.SIGMOID, TermOp.POWER, TermOp.SIZE, TermOp.PI}  # which no kernel has

    def __init__(self, ranges: Ranges, allowance: Allowance, flushes: bool) -> None:
        self._ranges, self._allowance, self._solver = ranges, allowance, ranges.normal.state.solver
        self._inputs = ranges.normal.state.goal.candidate.inputs
        self.entering_dots: set[Term] = set()  # the roundings of operands that were allowed
        self.leaves_out_underflow = False  # of weights, which `weights.check_underflow` must then see to
        self._least = FLUSHED if flushes else SUBNORMAL
        self._done: dict[tuple[Term, Where], Error] = {}

    def of(self, term: Term, where: Where) -> Error:
        if term is t.ZERO:
            return NOTHING
        where = Where(where.scope.about(term), where.known)
        if (term, where) not in self._done:
            self._solver.charge()
            self._done[term, where] = self._sharpened(term, self.rules[term.op](self, term, where), where)
        return self._done[term, where]

    def _sharpened(self, term: Term, error: Error, where: Where) -> Error:
        """With what the value's range says."""
        interval = self._ranges.at(term, *where)
        if interval.trouble:
            raise NoBound(term, f"in {{}}, {interval.trouble}")
        if not (error.steps <= _MOST_STEPS and max(error.relative, error.depth) + error.of_weights <= _FIRST_ORDER):
            raise NoBound(term, "{} is rounded too often")
        if error.bias > _MOST_BIAS:
            raise NoBound(term, "the constants in {} are too far from the formula's")
        if interval.lo >= 0 or interval.hi <= 0:
            error = error._replace(sign=Sign(1 if interval.lo >= 0 else -1))
        error = self._as_relative(error, interval, NEGLIGIBLE)
        error = error._replace(is_centred=True) if error.is_relative else error
        is_a_number = is_constant(term) and error.is_relative and interval.is_finite and error.size is not t.ZERO
        return error._replace(size=number(interval.magnitude)) if is_a_number else error

    def _as_relative(self, error: Error, interval: Interval, most: float) -> Error:
        """Away from 0, an absolute error is a relative one, of up to `most` roundings."""
        if (least := interval.least_magnitude) == 0:
            return error
        error = error if error.terms is t.ZERO else error.in_full()
        if 0 < (more := error.underflow / UNIT / least) <= most:
            error = error._replace(relative=error.relative + more, steps=error.steps + more, underflow=0)
        if not error.is_relative and not error.is_narrowed and (more := self._absolute(error) / least) <= most:
            error = error._replace(relative=error.relative + more, steps=error.steps + more)
            error = error._replace(depth=0, terms=t.ZERO, offset=0, is_centred=True)
        return error

    def _absolute(self, error: Error) -> float:
        if error.terms is t.ZERO:
            return error.offset
        terms = self._ranges.anywhere(error.terms)
        return math.inf if terms.trouble else error.offset + error.depth * terms.magnitude

    def _largest(self, term: Term, where: Where) -> float:
        return self._ranges.at(term, *where).magnitude

    def _rounded(self, error: Error, op: TermOp, least: float) -> Error:
        relative, steps = error.relative + ROUNDINGS[op], error.steps + ROUNDINGS[op]
        return error._replace(relative=relative, steps=steps, underflow=error.underflow + least, inexact=None)

    def on_read(self, term: Term, where: Where) -> Error:
        error = Error(size_of(term), sign_of(term), underflow=self._least if self._least == FLUSHED else 0)
        if term.op is TermOp.READ and isinstance(part := self._inputs[term.name], CheckedPart):
            steps, bias, underflow = part.error
            return error._replace(steps=steps, bias=bias, underflow=max(underflow, error.underflow))
        return error

    on_var = on_to_real = on_read

    def on_maxof(self, term: Term, where: Where) -> Error:
        """It is as good as an input, unless the compiler finds it idle and fuses its member, or threads disagree."""
        error = self.on_read(term, where)._replace(relative=float(bool(fusable(term))))
        for member, inside in self._unequal_members(term, where.scope):
            own = self.of(member, inside).in_full()
            error = error._replace(underflow=max(error.underflow, 2 * own.underflow))
            if differs_between_threads(member, self._inputs):
                most = ACROSS_THREADS + own.steps if is_linear_in_one_reduction(member) else math.inf
                roundings = min(own.relative + own.depth, most) + own.coarse / UNIT
                size = self._largest(member, inside) + self._absolute(own._replace(depth=1, offset=0))
                error = error._replace(offset=max(error.offset, 2 * (roundings * size + own.offset)))
        return error

    def _unequal_members(self, term: Term, scope: Scope) -> Iterator[tuple[Term, Where]]:
        if not differs_between_threads(term, self._inputs, by_underflow=True) or not self._solver.possible(scope.facts):
            return
        if term.op is TermOp.MAXOF:
            inner, body = scope.open(term)
            yield from self._unequal_members(body, inner)
        elif term.is_masked or term.op is TermOp.MAX:
            facts = (term.condition, t.not_(term.condition)) if term.is_masked else (t.TRUE, t.TRUE)
            for operand, fact in zip(term.real_args, facts, strict=True):
                yield from self._unequal_members(operand, scope.assume(fact))
        else:
            yield term, Where(scope)

    def on_real(self, term: Term, where: Where) -> Error:
        return Error(size_of(term), Sign(), underflow=FLUSHED if abs(term.data) < FLUSHED else 0)

    def on_literal(self, term: Term, where: Where) -> Error:
        gap = abs(term.data / value_of(term.operand) - 1) / UNIT
        return Error(size_of(term), Sign(), gap, steps=gap, bias=gap, underflow=self._least)

    def on_neg(self, term: Term, where: Where) -> Error:
        error = self.of(term.operand, where)
        return error._replace(sign=-error.sign)

    def on_abs(self, term: Term, where: Where) -> Error:
        return self.of(term.operand, where)._replace(sign=Sign())

    def on_extremum(self, term: Term, where: Where) -> Error:
        if is_peak(term):
            return self.on_maxof(term, where)
        size = reduce(errors.plus, (self.of(arg, where).size for arg in operands_that_size(term)))
        if where.scope.outer is None and (operand := clamped(term)) and self.of(operand, where).is_relative:
            size = errors.size_of_clamp(term, operand, self.of(operand, where).size)
        return errors.worse(*(self.of(arg, where) for arg in term.args))._replace(size=size, sign=sign_of(term))

    def on_ite(self, term: Term, where: Where) -> Error:
        arms = [arm and self.of(arm[0], Where(*arm[1:])) for arm in self._ranges.live_arms(term, *where)]
        a, b = arms
        if not a or not b:
            return a or b or NOTHING
        if t.ZERO in (a.size, b.size):  # as for an ignored token, where the formula allows no error
            a, b = a.without_offset(), b.without_offset()

        def choice(then: Term, otherwise: Term) -> Term:
            return then if then is otherwise else t.ite(term.condition, then, otherwise)

        signs = {arm.sign for arm in (a, b) if arm.size is not t.ZERO}
        return errors.worse(a, b)._replace(
            size=choice(a.size, b.size),
            sign=signs.pop() if len(signs) == 1 else sign_of(term),
            terms=choice(a.terms, b.terms),
            offset=max(a.offset, b.offset),
            inexact=choice(a.inexact_size, b.inexact_size),
        )

    def on_add(self, term: Term, where: Where) -> Error:
        a, b = (self.of(arg, where) for arg in term.args)
        b = b if term.op is TermOp.ADD else b._replace(sign=-b.sign)
        if t.ZERO in (a.size, b.size):
            kept = b if a.size is t.ZERO else a
            return kept._replace(offset=a.offset + b.offset, underflow=a.underflow + b.underflow)
        if more := roundings_in_a_total(term):
            charged = min(roundings_onto(term.right), b.relative + b.depth)  # by `on_sum`
            a = a._replace(relative=a.relative + more, inexact=None)
            b = b._replace(relative=b.relative + more - charged, inexact=None)
        if a.is_exact and b.is_exact and not is_constant(term):
            sign = a.sign if a.sign == b.sign else sign_of(term)
            exact = errors.worse(a, b)._replace(size=errors.size_of_exact_sum(term), sign=sign)
            return self._rounded(exact, term.op, self._least)
        if a.sign == b.sign:
            return self._rounded(errors.worse(a, b), term.op, self._least)
        refuse_stray(a.stray or b.stray, "a sum that may cancel")
        shifts = [is_shift(arg) for arg in term.args]
        if shifts[0] != shifts[1] or not self._allowance.weighs(term):  # else all that they err on joins the `terms`
            a, b = a.in_full(), b.in_full()
        other, shift = (a, b) if shifts[1] else (b, a)
        if shifts[0] == shifts[1] or term.data == ONE_BY_ONE or shift.is_narrowed:
            if max(a.bias, b.bias) > _MOST_BIAS_TO_CANCEL:
                raise NoBound(term, "{} may cancel, and leave the error of a constant that has too few digits")
            # The error of a factor that both have is no larger in the sum.
            common = sum(n * self.of(x, where).relative for x, n in (factors(term.left) & factors(term.right)).items())
            own = (x._replace(relative=max(x.relative - common, min(x.relative, 1))) for x in (a, b))
            total = errors.cancelling_sum(*own)._replace(relative=common)
        elif is_constant(other.size) and other.terms is t.ZERO and not other.is_narrowed:
            lost = (other.relative + shift.relative) * self._ranges.anywhere(other.size).magnitude
            total = errors.worse(a, b)._replace(relative=shift.relative)
            total = total._replace(offset=total.offset + lost, steps=total.steps + lost, is_centred=False)
        else:
            total = errors.shifted_sum(other, shift)
        return self._rounded(total._replace(sign=sign_of(term)), term.op, self._least)

    on_sub = on_add

    def on_sum(self, term: Term, where: Where) -> Error:
        inner, body = where.scope.open(term)
        if not self._solver.possible(inner.facts):
            return NOTHING
        (variable,), count = inner.variables, length_of(term)
        roundings = max(roundings_onto(term), roundings_of_sum(term))
        each = self._summand(body, Where(inner))
        picks_one, has_one_sign = self._has_one_term(body, inner), all(variable not in x.free for x in each.sign.odd)
        if has_one_sign or picks_one:  # no `terms` would carry a rounded operand's error
            each = self.of(body, Where(inner))
        if each.steps * count > _MOST_STEPS:  # as in a mean of losses, where the formula's logarithms must allow it
            each = each.without_offset()
        roundings *= not (picks_one or (_is_a_count(body) and count <= 2**20))
        # Only data can make a long sum's roundings as bad as they count, and then the formula's are too.
        steps = each.steps * (count if each.offset else 1) + (roundings if TermOp.READ not in each.size.ops else 0)

        def total(size: Term) -> Term:
            return size if size is t.ZERO else t.binder(TermOp.SUM, variable, term.count, size)

        error = each._replace(size=total(each.size), offset=each.offset * count, steps=steps, inexact=None)
        error = error._replace(underflow=(each.underflow + self._least) * count)
        if has_one_sign or picks_one:
            sign = each.sign if has_one_sign else sign_of(term)
            return error._replace(sign=sign, relative=each.relative + roundings, terms=total(each.terms))
        refuse_stray(each.stray, "a sum that may cancel")
        if not self._allowance.weighs(body):
            each, error = each.in_full(), error._replace(of_weights=0)
        depth = each.relative + each.depth + roundings
        return error._replace(sign=sign_of(term), relative=0, depth=depth, terms=error.size, is_centred=False)

    def _has_one_term(self, body: Term, inner: Scope) -> bool:
        """At most, as when a sum picks out a lane. Adding zeros is exact."""
        if TermOp.EQ not in (present := unless_masked(body)).ops:
            return False
        (variable,), live = inner.variables, t.and_(inner.facts, present)
        other = twins([variable])
        return not self._solver.possible(live, t.and_(substitute(live, other), t.lt(variable, other[variable])))

    def _summand(self, body: Term, where: Where) -> Error:
        """Attention's weights and its scaled queries may be rounded as they enter a dot, and a task may allow tf32."""
        if body.op is not TermOp.MUL:
            return self.of(body, where)
        in_tf32 = [arg.op is TermOp.ROUND and arg.data == TF32.name for arg in body.args]
        if any(in_tf32) and self._allowance.may_be_in_tf32(body):
            a, b = (
                self._entering_a_dot(arg, where, False) if is_rounded else self.of(arg, where)
                for arg, is_rounded in zip(body.args, in_tf32, strict=True)
            )
            return self._sharpened(body, self._product(body, a, b, where), where)
        for operand, other in (body.args, body.args[::-1]):
            is_a_query = self._allowance.is_a_scaled_query(operand, other)
            if is_a_query or self._allowance.is_a_weight(operand, other):
                a, b = self._entering_a_dot(operand, where, not is_a_query), self.of(other, where)
                a, b = (a, b) if operand is body.left else (b, a)
                return self._sharpened(body, self._product(body, a, b, where), where)
        return self.of(body, where)

    def on_mul(self, term: Term, where: Where) -> Error:
        a, b = (self.of(arg, where) for arg in term.args)  # also beside a 0, which would keep a NaN
        return NOTHING if t.ZERO in term.args else self._product(term, a, b, where)

    def _product(self, term: Term, a: Error, b: Error, where: Where) -> Error:
        if a.is_narrowed and b.is_narrowed and t.ZERO not in (a.terms, b.terms):
            raise NoBound(term, "{} multiplies the errors of dots whose operands are rounded")
        error = self._scaled(a, b, *(self._largest(arg, where) for arg in term.args))
        if term.left is term.right and a.underflow:  # 2·|x|·e ≤ UNIT·x² + e²/UNIT, whatever the range of x
            error = error._replace(relative=error.relative + 1, underflow=2 * a.underflow * a.underflow / UNIT)
        if not error.is_centred and not error.offset:
            unpaired = (factor for factor, count in factors(term).items() if count % 2)
            error = error._replace(is_centred=all(self.of(factor, where).is_centred for factor in unpaired))
        return self._rounded(error, TermOp.MUL, self._least)

    def _scaled(self, a: Error, b: Error, largest_a: float, largest_b: float) -> Error:
        underflow = (a.underflow and a.underflow * largest_b) + (b.underflow and b.underflow * largest_a)
        underflow += a.underflow and b.underflow and a.underflow * b.underflow
        for x, scale, gain in ((a, b, largest_b), (b, a, largest_a)):
            if x.offset and scale.is_relative and is_constant(scale.size) and scale.size.op is TermOp.REAL:
                steps = x.steps * max(1, gain) + scale.steps
                return errors.product(a, b)._replace(offset=x.offset * gain, steps=steps, underflow=underflow)
        return errors.product(a.without_offset(), b.without_offset())._replace(underflow=underflow)

    def on_round(self, term: Term, where: Where) -> Error:
        error, kind = self.of(term.operand, where), FORMATS[term.data]
        if kind.significand_bits == 24:
            return self._rounded(error, TermOp.ADD, self._least)
        unit = 2.0**-kind.significand_bits * (2 if term.data == TF32.name else 1)  # tf32 is cut off, not rounded
        underflow = error.underflow + _underflow_of(term.data)
        return error._replace(coarse=error.coarse + unit, stray=term, underflow=underflow, inexact=None)

    on_rounded = on_round

    def on_modelled(self, term: Term, where: Where) -> Error:
        """The formula has it too. In fp16 that goes for its underflow, since it is not scaled down."""
        error = self.of(term.operand, where)
        if error.coarse:  # it may reach another neighbour than the model's
            return self.on_round(term, where)
        underflow = error.underflow + min(_underflow_of(term.data), FLUSHED)
        return error._replace(underflow=underflow)

    def _entering_a_dot(self, rounding: Term, where: Where, is_a_weight: bool) -> Error:
        error = self.of(rounding.operand, where)
        if error.is_narrowed and error.terms is not t.ZERO:  # such a dot's result, whose error would then compound
            return self.of(rounding, where)
        self.entering_dots.add(as_written(rounding))
        least = self._ranges.anywhere(unmasked(rounding.operand)).least_magnitude
        underflow = _underflow_of(rounding.data) * (least < FORMATS[rounding.data].least_normal)
        if is_a_weight and underflow > FLUSHED and self._allowance.underflows_as_the_model_does(rounding):
            self.leaves_out_underflow, underflow = True, 0
        return error._replace(is_narrowed=True, underflow=error.underflow + underflow, inexact=None)


@memoised
def _is_a_count(term: Term) -> bool:
    return all(map(_is_a_count, term.arms)) if term.is_masked else term in (t.ZERO, t.ONE)


def sign_of(term: Term) -> Sign:
    return Sign(1, frozenset([term]))


def _underflow_of(dtype: str) -> float:
    kind = FORMATS[dtype]
    return kind.least_normal * 2.0 ** (1 - kind.significand_bits) / (1 if dtype == TF32.name else 2)


def refuse_stray(rounding: Term | None, follower: str) -> None:
    if rounding is not None:
        why = f"{{}} is rounded to {rounding.data}, as the model does not, and {follower} follows"
        raise NoBound(rounding, why)
