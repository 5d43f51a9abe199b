"""How a kernel made a step, where there are several ways: no matter over the reals, but it decides the float."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfe_trl.spec.problem import Input
from tfe_trl.terms.build import ZERO, integer, rebuild
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised
from tfe_trl.terms.term_ops import ARITHMETIC, EXTREMA, FUNCTIONS
from tfe_trl.verifier.intervals import FORMATS, is_exact, is_narrow
from tfe_trl.verifier.prove.constants import is_a_power_of_two, is_constant


class Made(NamedTuple):
    """The data of such a term."""

    by: str
    roundings: float = 1  # that a sum's total suffers for each term
    site: str = ""  # where two that are written alike may be compiled otherwise
    of_each_term: float = 0  # roundings that a sum's terms have, and that a total which it joins does not


ONE_BY_ONE = Made("a loop, which adds each operand to its total")
ATOMICS = "atomics"  # which keep a running total as a loop does, but in any order
SCAN = "scan"
ACROSS_THREADS = 12  # roundings of a reduction, from a thread's own total to the block's
_NEVER_UNDERFLOWS = 2.0**-50  # in a product of two such factors
REDUCTION, MERGES = "reduce", "a combiner that may give another float when its sides are swapped"


def made_by(how: Made, step: Term) -> Term:
    """Such as log1p(x), which is another float than log(1 + x)."""
    return make(step.op, Sort.REAL, step.args, how) if step.op in ARITHMETIC | FUNCTIONS else step


def made_throughout(how: Made, step: Term, operands: Sequence[Term]) -> Term:
    """With the steps that it is written in: the exp(x) in expm1(x) is not the float that exp gives."""
    if step.op not in ARITHMETIC | FUNCTIONS:
        return step
    inner = [arg if arg in operands or is_constant(arg) else made_throughout(how, arg, operands) for arg in step.args]
    return made_by(how, rebuild(step, inner))


def made_at(time: object, element: Term, site: str = "") -> Made | None:
    """Two ops that take the maximum of equal terms give one float only if no rounding went into them."""
    return None if is_exact(element) else Made(str(time), site=site)


def marked(term: Term, time: object) -> Term:
    """Likewise for a maximum of two values, where one is a reduction's, or may turn out to be."""
    if term.op is not TermOp.MAX or not any(map(_may_be_peak, term.args)):
        return term
    return make(TermOp.MAX, Sort.REAL, term.args, made_at(time, term))


def length_of(total: Term) -> float:
    return max(0, min(total.count.hi, total.variable.hi + 1))


def roundings_of_sum(total: Term) -> float:
    return _roundings_of_additions(total) + (total.data.of_each_term if total.data else 0)


def _roundings_of_additions(total: Term) -> float:
    return length_of(total) * (total.data.roundings if total.data else 1)


def roundings_of_loop(addend: Term) -> float:
    """Those that the value it is added to may have suffered, as the start of the loop's total."""
    is_running = addend.op is TermOp.SUM and addend.data and addend.data.by in ("loop", ATOMICS)
    return roundings_of_sum(addend) if is_running else 0


@memoised
def roundings_onto(addend: Term) -> float:
    """Likewise, with each term of a dot, whose accumulator that value may become."""
    if roundings_of_loop(addend):
        return roundings_of_loop(addend) + length_of(addend) * _roundings_of_added(addend.body)
    return _roundings_of_additions(addend) if _is_a_dot(addend) else 0


@memoised
def _roundings_of_added(step: Term) -> float:
    """Those of the dots and inner loops in what one trip adds. A product may be a closed form's rescaling."""
    if step.op in (TermOp.ADD, TermOp.SUB, TermOp.NEG, TermOp.MUL, TermOp.ITE, TermOp.ROUND):
        return sum(map(_roundings_of_added, step.real_args))
    return roundings_onto(step)


def roundings_in_a_total(addition: Term) -> float:
    """Those of each operand besides the addition's own, if both may go into a running total: a loop's, or a dot's."""
    if addition.op is not TermOp.ADD:
        return 0
    onto_the_right = (
        _roundings_of_additions(addition.left) if _is_a_dot(addition.left) else 0
    )  # a loop's start is on the left
    return (addition.data == ONE_BY_ONE) + roundings_onto(addition.right) + onto_the_right


def is_peak(term: Term) -> bool:
    """A maximum that the algebra never looks into. What it proves holds for any value, so for the float itself."""
    return term.op is TermOp.MAXOF or (term.op is TermOp.MAX and term.data is not None and TermOp.MAXOF in term.ops)


@memoised
def is_shift(term: Term) -> bool:
    """Such as a maximum or a log-sum-exp, whose size the formula need not have."""
    if term.op in (TermOp.MAXOF, *EXTREMA):
        return True
    is_scaled = term.op in (TermOp.MUL, TermOp.DIV) and any(map(is_constant, term.args))
    passes_on = is_scaled or term.op in (TermOp.ADD, TermOp.SUB, TermOp.NEG, TermOp.ITE, TermOp.ROUND)
    return passes_on and any(map(is_shift, term.real_args))


def _is_a_dot(term: Term) -> bool:
    return term.op is TermOp.SUM and term.data is not None and term.data.by.endswith(" dot")


def may_be_fused(*operands: Term, by_underflow: bool = False) -> bool:
    """Whether their sum may take in a product unrounded, or become a dot's accumulator.

    The compiler decides that for each op, by its place and by what else uses its operands.
    """
    joins_a_dot = any(map(_is_a_dot, operands)) and all(term.uses(TermOp.READ, TermOp.HOLE) for term in operands)
    return joins_a_dot or any(fusable(term, by_underflow) for term in operands)


def differs_between_threads(term: Term, inputs: Mapping[str, Input], by_underflow: bool = False) -> bool:
    """In a reduction, each of two threads may fuse its own product and add the other's rounded.

    Two totals of the same atomics may have taken them in other orders. A product of short factors is rounded only
    `by_underflow`, which is enough to decide a comparison or a sign.
    """

    def is_short(factor: Term) -> bool:
        if factor.op in (TermOp.READ, TermOp.ROUND):
            kind = DTYPES[inputs[factor.name].dtype] if factor.op is TermOp.READ else FORMATS[factor.data]
            return kind.significand_bits <= 12 and not (by_underflow and 0 < kind.least_normal < _NEVER_UNDERFLOWS)
        if factor.op is TermOp.REAL:
            is_tiny = by_underflow and abs(factor.data) < _NEVER_UNDERFLOWS
            return factor is ZERO or (is_a_power_of_two(factor) and not is_tiny)
        return factor.op in (TermOp.ITE, TermOp.NEG, TermOp.ABS, *EXTREMA) and all(map(is_short, factor.real_args))

    def rounds(element: Term) -> bool:
        steps = fusable(element, by_underflow)
        return any(step.op is not TermOp.MUL or not all(map(is_short, step.args)) for step in steps)

    return any(total.data.by != REDUCTION or any(map(rounds, total.real_args)) for total in _totals_of_threads(term))


def is_linear_in_one_reduction(term: Term) -> bool:
    """Then nothing amplifies the few additions in which threads join their own totals."""
    if term.op is TermOp.SUM:
        return _totals_of_threads(term) == {term} and term.data.by == REDUCTION
    holders = [arg for arg in term.real_args if _totals_of_threads(arg)]
    is_linear = term.op in (TermOp.ADD, TermOp.SUB, TermOp.NEG, TermOp.MUL, TermOp.ITE)
    return is_linear and len(holders) == 1 and is_linear_in_one_reduction(holders[0])


@memoised
def _totals_of_threads(term: Term) -> frozenset[Term]:
    """That of two lanes is a plain addition."""
    if not term.uses(TermOp.SUM, TermOp.ADD):
        return frozenset()
    is_one = isinstance(term.data, Made) and term.data.by in (REDUCTION, MERGES, ATOMICS)
    return frozenset([term] if is_one else []).union(*map(_totals_of_threads, term.real_args))


@memoised
def rounded_unless_fused(operand: Term, site: str) -> Term:
    """An operand of a sum in another dtype than fp32, where even the rounding of a product may be left out."""
    if operand.op is TermOp.ROUND and operand.operand.op is TermOp.MUL:
        return rebuild(operand, [made_by(Made("a product that may be fused", site=site), operand.operand)])
    if operand.op not in (TermOp.ITE, TermOp.NEG, TermOp.ROUND):
        return operand
    return rebuild(operand, [rounded_unless_fused(a, site) if a.sort is Sort.REAL else a for a in operand.args])


@memoised
def fusable(term: Term, by_underflow: bool = False) -> frozenset[Term]:
    """The steps that may end in a product, and be this very float once the compiler has removed idle steps.

    A maximum may be such a step. A product with a power of two, as ends libdevice's exp, rounds only `by_underflow`.
    """
    if term.op is TermOp.HOLE:  # what a loop carries, and not a combiner's operand
        return frozenset([term] if isinstance(term.data[0], Term) and not term.data[2] else [])
    if is_narrow(term) or _is_a_dot(term) or term.op is TermOp.LITERAL or _has_rivals(term):
        return frozenset()
    if term.op is TermOp.EXP:
        is_libdevices = term.data is not None and term.data.by not in tuple(Opcode)
        return frozenset([term] if by_underflow and is_libdevices else [])
    is_a_product = term.op in (TermOp.MUL, TermOp.DIV) and (
        by_underflow or not any(map(is_a_power_of_two, term.args[term.op is TermOp.DIV :]))
    )
    if is_a_product or term.op in FUNCTIONS - {TermOp.NEG, TermOp.ABS}:
        return frozenset([term])
    return frozenset().union(*(fusable(arg, by_underflow) for arg in term.real_args))


@memoised
def _has_rivals(term: Term) -> bool:
    """Whether it is a maximum of different values, which the compiler cannot remove. A scan's first has only one."""
    if term.op is TermOp.MAX:
        return any(map(_has_rivals, term.args))
    if term.op is not TermOp.MAXOF or (term.data and term.data.site == SCAN):
        return False
    first, second = (substitute(term.body, {term.variable: integer(i)}) for i in (0, 1))
    return bool(fusable(first) and fusable(second)) and fusable(first).isdisjoint(fusable(second))


@memoised
def _may_be_peak(term: Term) -> bool:
    passes_on = term.op in (TermOp.MAX, TermOp.ITE) or (term.op is TermOp.MUL and not term.right.free)
    return term.op in (TermOp.MAXOF, TermOp.HOLE) or (passes_on and any(map(_may_be_peak, term.real_args)))
