"""What a formula allows: its steps, the magnitude of each, and the roundings that the model makes."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, memoised, subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.intervals import factors, is_a_dot, is_exact, unmasked
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.made import length_of
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.rounding.error import plus, size_of, size_of_clamp, size_of_exact_sum, times

# The roundings that a step may have on its magnitude: at most, with a function or a division, or with neither.
MOST_ROUNDINGS, MOST_WITHOUT_A_SUM, MOST_AMONG_INPUTS = 2.0**17, 2.0**9, 24.0
_PER_TERM = 8  # more for each term of its sums, which leaves room for padding and for rescaling
_PER_TERM_OF_A_LONG_SUM, _MOST_OF_A_LONG_SUM = 9 / 8, 2.0**20  # the model's own accumulator has one
# A logarithm's absolute error is its operand's relative one.
_LOGARITHM, _LOGARITHM_OF_A_SUM = t.real(4), t.real(2048)
# How many times its operand each takes the exponential of, or would if it were computed that way.
EXPONENTIALS = {TermOp.EXP: 1, TermOp.SIGMOID: 1, TermOp.TANH: 2, TermOp.ERF: 2}
_NONE, _SQUARED, _BARE = range(3)  # sums that may cancel, outside functions and divisors
_PASSED_THROUGH = (TermOp.NEG, TermOp.ABS, TermOp.ROUND, TermOp.MODELLED)


class Step(NamedTuple):
    value: Term
    variables: tuple[Term, ...] = ()  # of the sums around it


def most_roundings(step: Term) -> float:
    if (summed := _summed_where_it_cancels(step)) is None:
        return MOST_AMONG_INPUTS
    of_a_long_sum = min(_PER_TERM_OF_A_LONG_SUM * summed, _MOST_OF_A_LONG_SUM)
    return max(min(MOST_ROUNDINGS, MOST_WITHOUT_A_SUM + _PER_TERM * summed), of_a_long_sum)


@memoised
def _summed_where_it_cancels(step: Term) -> float | None:
    """A factor of the whole, such as a norm's, is no excuse for an error in one of its terms."""
    if step.op in (TermOp.SUM, TermOp.ADD, TermOp.SUB, TermOp.TANH, TermOp.ERF):
        return _summed(step)
    is_open = step.op in (TermOp.MUL, TermOp.DIV, TermOp.ITE, *EXTREMA, *_PASSED_THROUGH)
    operands = step.real_args[: 1 if step.op is TermOp.DIV else None] if is_open else []
    counts = [count for operand in operands if (count := _summed_where_it_cancels(operand)) is not None]
    return (sum if step.op is TermOp.MUL else max)(counts) if counts else None


@memoised
def _summed(step: Term) -> float | None:
    """How many terms of sums weigh on it; None if it has no sum, function or division.

    A logarithm starts afresh, so that a loss may not err by a long sum's roundings of its largest logit.
    """
    if step.op is TermOp.LOG or is_constant(step):
        return None
    if step.op is TermOp.SUM:
        terms = 1.0
        while step.op is TermOp.SUM:  # over several axes, which a kernel may walk as one
            terms, step = terms * length_of(step), _without_scales(step.body)
        return terms + (_summed(step) or 0)
    counts = [count for arg in step.real_args if (count := _summed(arg)) is not None]
    is_costly = step.op in (TermOp.SQRT, *EXPONENTIALS) or (step.op is TermOp.DIV and not is_constant(step.right))
    if not counts:
        return 0 if is_costly else None
    return sum(counts) if step.op in (TermOp.MUL, TermOp.DIV) else max(counts)


def _without_scales(step: Term) -> Term:
    """Nor masks, as between the sums of a mean over several axes."""
    step = unmasked(step)
    varying = [arg for arg in step.real_args if not is_constant(arg)]
    is_scaled = len(varying) == 1 and (step.op is TermOp.MUL or (step.op is TermOp.DIV and varying == [step.left]))
    return _without_scales(varying[0]) if is_scaled else step


class Formula:
    def __init__(self, modelled: Term) -> None:
        """`modelled` is one element of an output, with the model's roundings marked."""
        self.result = modelled
        self.exponents: list[Step] = []
        self.operands: list[Step] = []  # divisors, and those of roots and logarithms
        self.narrow: list[Step] = []  # rounded by the model, before the result is
        self.weighted: set[str] = set()  # tensors whose elements a sum weighs by something computed
        self.scored: set[str] = set()  # tensors that meet in a dot, in the exponent of such a weight
        self.dotted: set[frozenset[str]] = set()  # the tensors of each dot or convolution
        self._seen: set[tuple[Term, bool]] = set()
        self._collect(modelled, (), True)

    def _collect(self, term: Term, variables: tuple[Term, ...], is_the_result: bool) -> None:
        if term.sort is not Sort.REAL or is_constant(term) or (term, is_the_result) in self._seen:
            return
        self._seen.add((term, is_the_result))
        operands = term.real_args
        if term.op in BINDERS:
            fresh = t.var(f"step{len(variables)}")
            operands, variables = [substitute(term.body, {term.variable: fresh})], (*variables, fresh)
            self._note_weights(term)
            self.dotted |= {tensors(term.body)} if is_a_dot(term) else set()
        elif operands:
            step = Step(operands[-1], tuple(v for v in variables if v in operands[-1].free))
            if term.op in EXPONENTIALS:
                self.exponents.append(step._replace(value=times(t.real(EXPONENTIALS[term.op]), step.value)))
            elif term.op in (TermOp.DIV, TermOp.SQRT, TermOp.LOG) and not is_constant(step.value):
                self.operands.append(step)
            elif term.op is TermOp.ROUND and not is_the_result:
                self.narrow.append(step)
        for operand in operands:
            self._collect(operand, variables, is_the_result and term.op in (TermOp.ITE, TermOp.NEG))

    def _note_weights(self, total: Term) -> None:
        if (found := _weighing(total)) is not None:
            tensor, weights = found
            self.weighted.add(tensor)
            exponents = [node for weight in weights for node in subterms(weight) if node.op is TermOp.EXP]
            dots = [node for power in exponents for node in subterms(power) if node.op is TermOp.SUM]
            self.scored |= {read.name for dot in dots for read in _varying_factors(dot) if read.reads_a_real}


def _varying_factors(total: Term) -> list[Term]:
    return [factor for factor in factors(unmasked(total.body)).elements() if not is_constant(factor)]


def _weighing(total: Term) -> tuple[str, list[Term]] | None:
    """For Σ w · T[k] where w is computed: T, and the factors of w."""
    varying = _varying_factors(total) if total.op is TermOp.SUM else []
    read = next((f for f in reversed(varying) if f.reads_a_real and total.variable in f.free), None)
    weights = [factor for factor in varying if factor is not read]
    return (read.name, weights) if read and (len(weights) > 1 or any(not w.reads_a_real for w in weights)) else None


@memoised
def magnitude(step: Term, is_summed: bool = False) -> Term:
    """The step with every sum multiplied out and every term made positive, down to its functions and divisors."""
    if is_constant(step):
        return t.real(abs(step.data)) if step.op is TermOp.REAL else size_of(step)
    sizes = [magnitude(arg, is_summed or step.op is TermOp.SUM) for arg in step.real_args]
    match step.op:
        case TermOp.ADD | TermOp.SUB if _is_of_two_inputs(step):
            return size_of_exact_sum(step)
        case TermOp.ADD | TermOp.SUB if any(map(_is_of_two_inputs, step.args)) and any(map(is_exact, step.args)):
            return size_of(step)  # three may be added in any order
        case TermOp.ADD | TermOp.SUB:
            return plus(*sizes)
        case TermOp.MUL:
            return times(*sizes)
        case TermOp.DIV:
            return times(sizes[0], size_of(t.div(1, step.right)))
        case TermOp.ITE:
            return t.ite(step.condition, *sizes)
        case TermOp.SUM:
            return t.binder(TermOp.SUM, step.variable, step.count, sizes[0])
        case TermOp.TANH | TermOp.ERF:
            return t.ONE
        case TermOp.LOG:
            return plus(size_of(step), _LOGARITHM_OF_A_SUM if TermOp.SUM in step.ops else _LOGARITHM)
        case _ if step.op in EXTREMA:
            if not is_summed and (operand := clamped(step)) and _cancelling(operand) == _NONE:
                return size_of_clamp(step, operand, magnitude(operand))
            return reduce(plus, (magnitude(arg, is_summed) for arg in operands_that_size(step)))
    return sizes[0] if step.op in _PASSED_THROUGH else size_of(step)


def _is_of_two_inputs(step: Term) -> bool:
    return step.op in (TermOp.ADD, TermOp.SUB) and all(map(is_exact, step.args))


def with_constants_apart(size: Term) -> Term:
    """|1 + w| as 1 + |w|, which a few roundings cannot make much of, since w has few bits."""

    def apart(whole: Term) -> Term:
        is_whole = whole.operand.op is TermOp.ABS and _is_of_two_inputs(whole.operand.operand)
        return (
            size_of(whole.operand.operand) if is_whole and any(map(is_constant, whole.operand.operand.args)) else whole
        )

    return rewrite(size, TermOp.SIZE, apart)


def clamped(extremum: Term) -> Term | None:
    """Its operand, if the other is a number."""
    varying = [arg for arg in extremum.args if arg.op is not TermOp.REAL]
    return varying[0] if len(varying) == 1 else None


def operands_that_size(extremum: Term) -> list[Term]:
    """max(x, −7) is no larger than x."""
    away = -1 if extremum.op is TermOp.MAX else 1
    return [arg for arg in extremum.args if arg.op is not TermOp.REAL or arg.data * away < 0] or list(extremum.args)


def is_a_variance(step: Term) -> bool:
    """Whether it has sums that may cancel, and squares each of them."""
    return _cancelling(step) == _SQUARED


@memoised
def _cancelling(step: Term) -> int:
    match step.op:
        case TermOp.ADD | TermOp.SUB if _is_of_two_inputs(step):
            return _NONE
        case TermOp.MUL:
            return max(min(_cancelling(f), _BARE if n % 2 else _SQUARED) for f, n in factors(step).items())
        case TermOp.ADD | TermOp.SUM if not all(map(_is_natural, step.real_args)):
            return _BARE
        case TermOp.ADD | TermOp.SUM | TermOp.ITE | TermOp.MAX | TermOp.MIN:
            return max(map(_cancelling, step.real_args))
        case _ if step.op is TermOp.DIV or step.op in _PASSED_THROUGH:
            return _cancelling(step.args[0])
    return _BARE if step.op in (TermOp.SUB, TermOp.TANH, TermOp.ERF, TermOp.LOG) else _NONE


@memoised
def _is_natural(step: Term) -> bool:
    if step.op is TermOp.MUL:
        return all(count % 2 == 0 or _is_natural(factor) for factor, count in factors(step).items())
    if step.op in (TermOp.ADD, TermOp.SUM, TermOp.DIV, TermOp.ROUND, TermOp.MODELLED, TermOp.ITE):
        return all(map(_is_natural, step.real_args))
    always = (TermOp.EXP, TermOp.SIGMOID, TermOp.SQRT, TermOp.ABS, TermOp.PI)
    return step.op in always or (step.op is TermOp.REAL and step.data >= 0) or step.op is TermOp.TO_REAL


@memoised
def in_squares(size: Term) -> Term:
    """At least `size`, with each (Σ x)² as n · Σ x², so that variances compare however their means are grouped."""
    if size.op is TermOp.MUL:
        powers = [[_square(f)] * (count // 2) + [in_squares(f)] * (count % 2) for f, count in factors(size).items()]
        return reduce(times, (factor for power in powers for factor in power))
    if size.op is TermOp.SUM:
        return t.binder(TermOp.SUM, size.variable, size.count, in_squares(size.body))
    if size.op is TermOp.ITE:
        return t.ite(size.condition, *map(in_squares, size.arms))
    return plus(*map(in_squares, size.args)) if size.op is TermOp.ADD else size


@memoised
def _square(size: Term) -> Term:
    match size.op:
        case TermOp.MUL:
            return times(*map(_square, size.args))
        case TermOp.ITE:
            return t.ite(size.condition, *map(_square, size.arms))
        case TermOp.SUM if math.isfinite(count := length_of(size)):
            return times(t.real(int(count)), t.binder(TermOp.SUM, size.variable, size.count, _square(size.body)))
        case TermOp.ADD:
            # Cauchy and Schwarz, weighted by how many terms each side has
            counts = [_term_count(arg) for arg in size.args]
            weighted = (times(t.div(sum(counts), n), _square(arg)) for n, arg in zip(counts, size.args, strict=True))
            return plus(*weighted)
    return t.mul(size, size)


@memoised
def _term_count(size: Term) -> int:
    return sum(map(_term_count, size.args)) if size.op is TermOp.ADD else 1
