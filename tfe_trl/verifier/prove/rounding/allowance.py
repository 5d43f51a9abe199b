"""Holds a kernel's errors against what the formula allows. Each method raises `NoBound` where they exceed it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, memoised, subterms, unbound_subterms
from tfe_trl.verifier.intervals import FORMATS, factors
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.made import is_peak, is_shift
from tfe_trl.verifier.prove.numerics.forms import form_of, loaded_from, tensors, with_places
from tfe_trl.verifier.prove.numerics.ranges import Ranges, as_written
from tfe_trl.verifier.prove.rounding.error import Error, NoBound, plus, size_of, times
from tfe_trl.verifier.prove.rounding.exponentials import (
    may_be_the_formulas,
    nesting,
    spellings_of_exponents,
    unscaled,
)
from tfe_trl.verifier.prove.rounding.formula import (
    MOST_AMONG_INPUTS,
    MOST_ROUNDINGS,
    MOST_WITHOUT_A_SUM,
    Formula,
    Step,
    is_a_variance,
    magnitude,
    most_roundings,
    with_constants_apart,
)
from tfe_trl.verifier.prove.rounding.matching import (
    growth,
    instances,
    scale_between,
    varies_in_a_sum,
    without_shifts,
    worst_case,
)
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.equality import Equality

FEW_COARSE_ROUNDINGS = 5  # with that of the result
LEAST_RESULT = 2.0**-50
_SHARE_OF_THE_LARGEST_RESULT, _MOST_FLUSHED = 2.0**-120, 2.0**-28  # the model's own factors underflow too
_MOST_COARSE_IN_A_PART, _MOST_UNDERFLOW_IN_A_PART = 2.0**-5, 2.0**-20  # within the margin of its presumed range
_SPACINGS = 4  # of the output's subnormals
_GROWTH_OF_A_ROUNDED_OPERAND = 2
_MOST_OF_WEIGHTS = 2.0**18  # roundings, as a fused x · c − max(x) · c has at large logits
_LEAST_SCALE = 0.49  # of an exponent, to the formula's: a half, as in a tanh made of exp(x) and exp(−x)
_CANCELS = "{} may cancel where the formula does not, and leave its operands' rounding errors"
_TOO_MANY = "{} is rounded too often, or amplifies its rounding errors"


class Allowance:
    def __init__(self, ranges: Ranges, formula: Formula, dtype: str, value: Term = t.ZERO) -> None:
        """`dtype` is the task's, and `value` the kernel's."""
        self._depths = {nesting(step.value) for step in formula.exponents}
        self.value, self._spellings = value, spellings_of_exponents(value, self._depths)
        self._operands: dict[frozenset[str], Term] = {}  # how the kernel computes those of the formula that may cancel
        self._ranges, self._normal, self._formula, self._dtype = ranges, ranges.normal, formula, dtype

    def check_result(self, value: Term, error: Error, scope: Scope, dtype: str) -> None:
        result, kind = self._formula.result, FORMATS[dtype]
        if error.stray and error.coarse > FEW_COARSE_ROUNDINGS * 2.0**-kind.significand_bits:
            raise NoBound(error.stray, f"{{}} has been rounded too coarsely, or too often, for a result in {dtype}")
        largest = self._ranges.anywhere(result)
        flushed = largest.magnitude * _SHARE_OF_THE_LARGEST_RESULT if largest.is_finite else 0
        spacing = kind.least_normal * 2.0 ** (1 - kind.significand_bits)
        if not error.underflow <= max(LEAST_RESULT, min(flushed, _MOST_FLUSHED), _SPACINGS * spacing):
            raise NoBound(value, "a step of {} may underflow, overflow or be cut off where that matters")
        self._check(value, error, scope, [result])

    def check_part(self, value: Term, error: Error, scope: Scope) -> None:
        """For a step that equals one of the formula's, whatever becomes of its error later."""
        if not (error.coarse <= _MOST_COARSE_IN_A_PART and error.underflow <= _MOST_UNDERFLOW_IN_A_PART):
            raise NoBound(value, "{} may lose too much to underflow or to coarse roundings")
        parts = [
            node for node in unbound_subterms(self._formula.result) if node.sort is Sort.REAL and TermOp.SUM in node.ops
        ]
        self._check(value, error, scope, parts)

    def _check(self, value: Term, error: Error, scope: Scope, steps: list[Term]) -> None:
        """Against whichever of these it equals."""
        error = error.without_offset()

        def least(case: Scope) -> float:
            equal = (step for step in steps if len(steps) == 1 or not self._normal.gap(value, step, case))
            return min((self._growth(error, step, t.ONE, case) for step in equal), default=math.inf)

        factor = error.terms is not t.ZERO and worst_case(self._normal, scope, least)
        most = max(map(most_roundings, steps), default=0)
        if not self._roundings(value, error, factor, most) <= max(most, MOST_ROUNDINGS):
            raise NoBound(value, _TOO_MANY)

    def of_operand(self, operand: Term, error: Error, scope: Scope) -> float:
        """The roundings that a divisor, or the operand of a root or a logarithm, has on the formula's like step."""
        candidates = (
            [] if error.is_narrowed and error.terms is not t.ZERO else list(instances(self._formula.operands, operand))
        )
        spelling = form_of(with_places(as_written(operand)))

        def least(case: Scope) -> float:
            scales = {step.value: scale_between(self._normal, operand, step.value, case) for step in candidates}
            matched = {step: scale for step, scale in scales.items() if scale is not None}
            # Such an error may be many times the value, so two ways to compute it would not cancel.
            is_another = any(self._operands.setdefault(tensors(step), spelling) is not spelling for step in matched)
            if is_another or any(varies_in_a_sum(operand, spelling, step, scope) for step in matched):
                raise NoBound(operand, "{} may cancel, and is also computed in another way")
            return min((self._growth(error, step, size_of(c), case) for step, c in matched.items()), default=math.inf)

        # A square has its base's roundings twice.
        most = max((most_roundings(step.value) * (1 + is_a_variance(step.value)) for step in candidates), default=0)
        return self._roundings(operand, error, worst_case(self._normal, scope, least), most)

    def of_exponent(
        self, exponent: Term, error: Error, scope: Scope, is_moot: Callable[[Scope], bool]
    ) -> tuple[float, float]:
        """Likewise, with how much that may be in all if it is more than the formula's own exponent may have."""
        if TermOp.FLOORDIV in error.terms.ops:
            error = error._replace(terms=self._normal.sums.pinned(error.terms, scope))
        exponents = [
            step
            for step in self._formula.exponents
            if not tensors(error.terms) or tensors(step.value) & tensors(error.terms)
        ]
        sizes = [magnitude(step.value, bool(step.variables)) for step in exponents]
        sized = [
            Step(size, tuple(v for v in step.variables if v in size.free))
            for step, size in zip(exponents, sizes, strict=True)
        ]
        # The result has the error of an element that it reads itself, such as a loss's target, in any case.
        own = [step.value for step in instances([step for step in sized if step.variables], self._formula.result)]
        allowed = [
            (reduce(plus, own, instance.value), most_roundings(step.value))
            for step, size in zip(exponents, sized, strict=True)
            for instance in instances([size], error.terms)
        ]

        def least(case: Scope) -> float:
            growths = [(growth(self._normal, error.terms, size, case), most) for size, most in allowed or [(t.ZERO, 0)]]
            if fitting := [factor for factor, most in growths if factor * error.depth <= most]:
                return min(fitting)
            if min(growths)[0] < math.inf and self._normal.of(error.terms, case):
                raise NoBound(exponent, _TOO_MANY)
            return 0 if not self._normal.of(error.terms, case) or is_moot(case) else math.inf

        factor = worst_case(self._normal, scope, least)
        roundings = self._roundings(exponent, error._replace(relative=0), factor, math.inf)
        if self._is_one_of(exponent, error.terms, exponents, scope, is_moot):
            return roundings, 0
        if error.is_narrowed:
            raise NoBound(exponent, "{} has a dot of rounded operands, and is no exponent of the formula")
        in_all = roundings * max((self._ranges.anywhere(size).magnitude for size in sizes), default=0)
        own_terms = self._ranges.anywhere(error.terms)
        return roundings, in_all if own_terms.trouble else min(in_all, error.depth * own_terms.magnitude)

    def _is_one_of(
        self, exponent: Term, terms: Term, steps: list[Step], scope: Scope, is_moot: Callable[[Scope], bool]
    ) -> bool:
        """But for a sign, clamps and a scale that is not small. Its error then only moves the formula's exponent."""
        subject, _, gain = unscaled(exponent)
        # A dot has errors of this kind whatever is taken from it, and `Exponentials` sees that they are the same.
        is_a_dot = all(TermOp.SUM in step.value.ops for step in steps)
        if not is_a_dot and (self.is_shifted(exponent) or not self._is_alone(exponent)):
            return False
        steps = [step for step in steps if is_a_dot or self._may_stand_for(nesting(exponent), nesting(step.value))]
        candidates = [step.value for step in instances(steps, terms if is_a_dot else subject)]

        def is_large(scale: Term | None) -> bool:
            return bool(scale and self._ranges.anywhere(t.mul(gain, scale)).least_magnitude >= _LEAST_SCALE)

        def is_none(case: Scope) -> bool:
            own = without_shifts(self._normal, subject, case) if is_a_dot else subject
            found = any(is_large(scale_between(self._normal, own, step, case)) for step in candidates)
            return not found and bool(self._normal.of(terms, case)) and not is_moot(case)

        return not worst_case(self._normal, scope, is_none) or any(
            is_large(t.div(1, step.gain)) and not any(Equality(self._normal, subject, step.subject).differences(scope))
            for step in (
                unscaled(rewrite(each, TermOp.ROUND, lambda rounding: rounding.operand)) for each in candidates
            )
        )

    def _growth(self, error: Error, step: Term, scale: Term, case: Scope) -> float:
        if is_a_variance(step) and not error.is_centred:
            return math.inf
        allowed = magnitude(step) if most_roundings(step) > MOST_AMONG_INPUTS else with_constants_apart(magnitude(step))
        return growth(self._normal, error.terms, times(scale, allowed), case, is_a_variance(step))

    def _roundings(self, step: Term, error: Error, factor: float, most: float) -> float:
        if factor == math.inf or (error.is_narrowed and factor > _GROWTH_OF_A_ROUNDED_OPERAND):
            raise NoBound(step, _CANCELS)
        if not factor * error.depth <= most or not max(1, factor) * error.of_weights <= _MOST_OF_WEIGHTS:
            raise NoBound(step, _TOO_MANY)
        return error.relative + factor * error.depth

    def counts_once(self, exponent: Term, roundings: float, scope: Scope) -> bool:
        """Whether such a relative error only moves one of the formula's exponents, which exp amplifies there as here.

        It does in a weight, less a maximum, or in the formula's own exponent if all its exponentials are of one float.
        """
        steps = [step for step in self._formula.exponents if tensors(step.value) & tensors(exponent)]
        if self.is_shifted(exponent):
            is_modest = roundings <= MOST_WITHOUT_A_SUM and not _is_exponential(exponent)
            return is_modest and any(step.variables for step in steps)
        roots = (node for step in steps for node in subterms(step.value) if node.op is TermOp.SQRT)
        most = MOST_ROUNDINGS if any(TermOp.SUM in root.ops for root in roots) else MOST_WITHOUT_A_SUM
        is_modest = bool(steps) and roundings <= most and self._is_alone(exponent)
        either = dict.fromkeys((exponent, rewrite(exponent, TermOp.ABS, lambda size: size.operand)))  # f(|x|) for ±f(x)
        return is_modest and any(self._is_one_of(x, x, steps, scope, lambda case: False) for x in either)

    def is_shifted(self, exponent: Term) -> bool:
        """By a maximum. Where there is no softmax, that of two values is a clamp or a ReLU."""
        return is_shift(unscaled(exponent).subject) and (self.has_weights or TermOp.MAXOF in exponent.ops)

    def _is_alone(self, exponent: Term) -> bool:
        """Whether it is one of the spellings, and those that share its tensors are one for each formula's exponent."""
        known = {tensors(step.value) for step in self._formula.exponents}
        sharing = [
            (names, depth, ways) for (names, depth), ways in self._spellings.items() if names & tensors(exponent)
        ]
        # A tanh or an erf is no spelling, and is then as alone as the exponentials in it.
        rivals = [(names, ways) for names, depth, ways in sharing if not self._are_stages(depth, nesting(exponent))]
        rivals = rivals or [(names, ways) for names, _, ways in sharing]
        groups = {names for names, _ in rivals}
        are_known = len(groups) == len(rivals) and (len(groups) == 1 or groups <= known)
        return may_be_the_formulas(exponent, self._depths) and are_known and {len(ways) for _, ways in rivals} == {1}

    def _may_stand_for(self, depth: int, formulas: int) -> bool:
        """The kernel's deepest may be for a deeper one, as where the tanh of a softplus has become a quotient."""
        is_deepest = all(depth >= other for _, other in self._spellings)
        return (is_deepest and depth < formulas) or not self._are_stages(depth, formulas)

    def _are_stages(self, depth: int, other: int) -> bool:
        """Whether the formula has exponents at both, so that a kernel's stands only for one of its own depth."""
        return depth != other and {depth, other} <= self._depths

    def is_a_scaled_query(self, operand: Term, other: Term) -> bool:
        """Then this factor of a sum's terms may be rounded."""
        own, scored = _scaled_input(operand), self._formula.scored
        return self._is_fine_enough(operand) and own in scored and _scaled_input(other) in scored - {own}

    @property
    def has_weights(self) -> bool:
        """Whether the formula sums exponentials, as a softmax does."""
        return any(step.variables for step in self._formula.exponents)

    def weighs(self, term: Term) -> bool:
        """Whether it reads a tensor whose elements the formula sums with weights."""
        return not self._formula.weighted.isdisjoint(tensors(term))

    def is_a_weight(self, operand: Term, other: Term) -> bool:
        """Likewise."""
        return self._is_fine_enough(operand) and loaded_from(other) in self._formula.weighted

    def may_be_in_tf32(self, product: Term) -> bool:
        """Whether both factors of a sum's terms may be rounded to it."""
        problem = self._normal.state.goal.candidate.problem
        return problem.allows_tf32 and all(map(tensors, product.args)) and tensors(product) in self._formula.dotted

    def underflows_as_the_model_does(self, weight: Term) -> bool:
        return bool(weight.data == self._dtype)

    def _is_fine_enough(self, rounding: Term) -> bool:
        if rounding.op is not TermOp.ROUND:
            return False
        kind, own = FORMATS[rounding.data], FORMATS[self._dtype]
        is_cut_off = rounding.data == "tf32" and own.significand_bits == kind.significand_bits
        return kind.significand_bits >= own.significand_bits or is_cut_off


@memoised
def _is_exponential(term: Term) -> bool:
    """Whether it has the relative error of one, already amplified."""
    is_fresh = term.op is TermOp.LOG or is_peak(term) or TermOp.EXP not in term.ops
    return not is_fresh and (term.op is TermOp.EXP or any(map(_is_exponential, term.real_args)))


def _scaled_input(term: Term) -> str:
    """Its tensor, if it is an input times constants, which gives the same float wherever it is computed."""
    product = term.operand if term.op is TermOp.ROUND else term
    varying = [factor for factor in factors(product).elements() if not is_constant(factor)]
    return loaded_from(varying[0]) if len(varying) == 1 else ""
