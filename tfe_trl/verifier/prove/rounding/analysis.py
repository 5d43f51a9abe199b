"""The error of each step of a kernel's value, for every shape and input.

It holds for any order of reduction, for fused or unfused multiply-adds, with subnormals flushed, and for the GPU's
approximate functions. What may have cancelled is checked against the formula's own step before a function or a division
can amplify it, and counts as a relative error from there on. The ranges must already have been found free of trouble.
"""

from __future__ import annotations

import math
from functools import partial

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import EXPONENT_ROUNDINGS, FLUSHED, LOG_ABSOLUTE, ROUNDINGS, UNIT
from tfe_trl.terms.term import Term, TermOp, subterms
from tfe_trl.verifier.intervals import LARGEST_DIVISOR, Interval, is_exact
from tfe_trl.verifier.prove.constants import LOG_2, is_constant
from tfe_trl.verifier.prove.fusion import differs_between_threads
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.ranges import Ranges, as_written
from tfe_trl.verifier.prove.rounding.allowance import Allowance
from tfe_trl.verifier.prove.rounding.arithmetic import NEGLIGIBLE, NOTHING, Arithmetic, Where, refuse_stray, sign_of
from tfe_trl.verifier.prove.rounding.error import THRESHOLD_SLACK, Error, NoBound, Sign, approximated, number, size_of
from tfe_trl.verifier.prove.rounding.exponentials import Exponentials, unscaled
from tfe_trl.verifier.prove.rounding.formula import MOST_WITHOUT_A_SUM
from tfe_trl.verifier.prove.scope import Scope

_LAST_EXPONENT = 104.0  # past it, exp underflows or overflows
_NEGLIGIBLE_WEIGHT = 76.0  # this far below a maximum, a weight's error counts as an absolute one
_STEEPEST = 1.13  # erf's slope at 0
_MOST_IN_A_DIVISOR = 2.0**-5  # a relative error, whose square is neglected
_LEAST_IN_A_FUNCTION = 2.0**-100  # an absolute error of tanh above this counts against its size, which is 1
_BOUNDED_LOGARITHM = 128


class Analysis(Arithmetic):
    def __init__(self, ranges: Ranges, allowance: Allowance, flushes: bool) -> None:
        super().__init__(ranges, allowance, flushes)
        self._exponentials = Exponentials(ranges, allowance.value)

    def check_presumed(self) -> None:
        """What the ranges took to be near its real value, also where only its being a number matters."""
        presumed = self._ranges.sharpener.presumed
        for (term, scope), is_a_divisor in list(presumed.items()):
            if is_a_divisor:
                self._settled(term, self._ranges.away_from_zero(term, scope), Where(scope))
                continue
            uses = [(step, where) for step, where in self._done if where.scope == scope and as_written(step) is term]
            if not uses:
                raise NoBound(term, "{} may overflow")
            for step, where in uses:
                self._allowance.check_part(step, self.of(step, where), scope)

    def on_div(self, term: Term, where: Where) -> Error:
        if term.left is t.ZERO:
            return NOTHING
        a, interval = self.of(term.left, where), self._ranges.away_from_zero(term.right, *where)
        b, largest = self._settled(term.right, interval, where), 1 / interval.least_magnitude
        size = number(largest) if is_constant(term.right) else size_of(t.div(1, term.right), largest)
        # Where the divisor has overflowed, or its reciprocal is flushed, the quotient is 0.
        lost = 1 / min(interval.onset, LARGEST_DIVISOR) if interval.magnitude > LARGEST_DIVISOR else 0
        a = a._replace(underflow=a.underflow + FLUSHED)
        error = self._scaled(a, b._replace(size=size, underflow=lost), self._largest(term.left, where), largest)
        return self._rounded(error, term.op, FLUSHED)

    def _settled(self, operand: Term, interval: Interval, where: Where) -> Error:
        """The error of a divisor, or of the operand of a root or a logarithm, as a relative one."""
        error = self.of(operand, where)
        error = self._as_relative(error._replace(underflow=error.underflow + FLUSHED), interval, MOST_WITHOUT_A_SUM)
        if not error.is_relative:
            error = error.in_full()
            roundings = self._allowance.of_operand(operand, error.without_offset(), where.scope)
            error = error._replace(relative=roundings, depth=0, terms=t.ZERO, offset=0, is_centred=True)
        if not (error.relative + error.of_weights) * UNIT + error.coarse <= _MOST_IN_A_DIVISOR:
            raise NoBound(operand, "{} is rounded too often")
        if error.underflow and interval.least_magnitude:
            raise NoBound(operand, "{} may lose its value to underflow")
        return error._replace(inexact=None)

    def on_sqrt(self, term: Term, where: Where) -> Error:
        error = self._settled(term.operand, self._ranges.away_from_zero(term.operand, *where), where)
        halved = error._replace(relative=error.relative / 2, coarse=error.coarse / 2, bias=error.bias / 2)
        root = halved._replace(size=size_of(term), sign=Sign(), underflow=math.sqrt(error.underflow))
        return self._rounded(root, term.op, 0)

    def on_log(self, term: Term, where: Where) -> Error:
        if term is LOG_2:  # mostly no step at all, but how exp2 and log2 are written
            return Error(size_of(term), Sign(), 1)
        error = self._settled(term.operand, self._ranges.away_from_zero(term.operand, *where), where).in_full()
        refuse_stray(error.stray, "a logarithm")
        largest, operand = self._largest(term, where), term.operand
        is_bounded = largest <= _BOUNDED_LOGARITHM
        is_of_one_plus = operand.op is TermOp.ADD and t.ONE in operand.args
        is_natural = is_of_one_plus and all(self.of(arg, where).sign == Sign() for arg in operand.args)
        return error._replace(
            size=number(largest) if is_bounded else size_of(term),
            sign=Sign() if is_natural else sign_of(term),
            relative=ROUNDINGS[term.op],
            offset=error.relative + LOG_ABSOLUTE,
            steps=error.steps + LOG_ABSOLUTE + ROUNDINGS[term.op],
            is_centred=False,
        )

    def on_exp(self, term: Term, where: Where) -> Error:
        interval = self._ranges.at(term.operand, *where)
        if interval.hi < -_LAST_EXPONENT and self._underflows(term, where.scope):
            return Error(size_of(term, 0.0), Sign(), ROUNDINGS[term.op], underflow=FLUSHED)
        error, reach = self._exponent(term, where), min(interval.magnitude, _LAST_EXPONENT)
        # The formula's own exponent may have a relative error, so it counts once, and not `reach` times.
        relative = error.relative + EXPONENT_ROUNDINGS
        steps = max(error.steps + EXPONENT_ROUNDINGS, min(relative, MOST_WITHOUT_A_SUM))
        if not self._allowance.counts_once(term.operand, relative, where.scope):
            relative, steps = relative * max(1, reach), steps + relative * max(1, reach)
        elif self._allowance.is_shifted(term.operand):
            if interval.lo < -_LAST_EXPONENT and self._largest(term, where) <= 2:  # its error falls off as it does
                reach, lost = (
                    _NEGLIGIBLE_WEIGHT,
                    2 * relative * UNIT * _NEGLIGIBLE_WEIGHT * math.exp(-_NEGLIGIBLE_WEIGHT),
                )
                error = error._replace(underflow=lost)
            error = error._replace(of_weights=error.of_weights + relative * reach)
        if reach > 1:
            refuse_stray(error.stray, "an exponential")
        size = size_of(term, self._largest(term, where))
        error = error._replace(size=size, sign=Sign(), relative=relative + error.offset, steps=steps, offset=0)
        return self._rounded(error, term.op, FLUSHED)

    def on_tanh(self, term: Term, where: Where) -> Error:
        """Neither this nor erf makes a relative error larger."""
        underflow, error = 2 * self.of(term.operand, where).underflow, self._exponent(term, where)
        if error.offset or underflow > _LEAST_IN_A_FUNCTION:
            depth, underflow = _STEEPEST * error.offset + underflow / UNIT, 0
            error = error._replace(depth=depth, terms=t.ONE, offset=0, is_centred=False)
        return self._rounded(error._replace(size=t.ONE, underflow=underflow), term.op, 2 * FLUSHED)

    on_erf = on_tanh

    def _exponent(self, term: Term, where: Where) -> Error:
        """The operand's error, with all that is not relative as its `offset`."""
        error, spread = self.of(term.operand, where).in_full(), 0.0
        if term.op is TermOp.EXP and self._allowance.has_weights and self._has_unequal_peaks(term.operand):
            error, spread = error._replace(offset=0), error.offset
        offset = self._absolute(error)
        if error.terms is not t.ZERO and (error.is_narrowed or offset > error.offset + NEGLIGIBLE):
            apart = self._exponentials.note(term, error.terms, where.scope)
            is_moot = partial(self._underflows, term)
            roundings, in_all = self._allowance.of_exponent(term.operand, error, where.scope, is_moot)
            if in_all and (term.op is not TermOp.EXP or not self._allowance.has_weights):
                raise NoBound(term.operand, "{} may cancel, and leave its operands' rounding errors in an exponent")
            steps = max(error.steps, min(roundings, MOST_WITHOUT_A_SUM))
            error, offset = error._replace(of_weights=in_all or apart / UNIT, steps=steps), error.offset + roundings
        else:
            error = error._replace(steps=error.steps + offset - error.offset)
        error = error._replace(of_weights=error.of_weights + spread)
        if term.op is TermOp.EXP:
            error, offset = error._replace(steps=error.steps + error.underflow / UNIT), offset + error.underflow / UNIT
        return error._replace(depth=0, terms=t.ZERO, offset=offset, underflow=0, bias=0, is_centred=True, inexact=None)

    def _has_unequal_peaks(self, term: Term) -> bool:
        return any(is_peak(step) and differs_between_threads(step, self._inputs) for step in subterms(term))

    def on_approximation(self, term: Term, where: Where) -> Error:
        # A comparison around it could rule out the one arm that is charged for the subject's error.
        if not is_exact(subject := term.indices[0]):
            where = Where(where.scope.without_floats())
            if TermOp.GUESS in term.left.ops:
                self._check_compared(subject, where)
        return approximated(self.of(term.left, where), term.data, self.of(subject, where))

    def _check_compared(self, subject: Term, where: Where) -> None:
        """It must be near its real value, or but for a scale a step of the formula that errs as that step may."""
        error, most = self.of(subject, where).in_full(), THRESHOLD_SLACK / 4
        if not (error.relative + error.offset) * UNIT + error.coarse + error.underflow <= most:
            raise NoBound(subject, "{} is rounded too coarsely, or too often, to be compared with a threshold")
        if not self._absolute(error) * UNIT <= most:
            step = unscaled(subject).subject
            self._allowance.check_part(step, self.of(step, where), where.scope)

    def _underflows(self, term: Term, case: Scope) -> bool:
        """Over the reals too, so without what comparisons of floats say."""
        is_sure = term.op is TermOp.EXP and TermOp.GUESS not in term.ops
        return is_sure and self._ranges.within(term.operand, case).hi < -_LAST_EXPONENT
