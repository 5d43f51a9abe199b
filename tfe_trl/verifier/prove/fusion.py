"""Which products the compiler may fuse into a sum, and so which totals may differ between threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import cache

from tfe_trl.spec.problem import Input
from tfe_trl.terms.build import ZERO, rebuild, sub
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, memoised
from tfe_trl.terms.term_ops import EXTREMA, FUNCTIONS
from tfe_trl.verifier.intervals import FORMATS, is_narrow
from tfe_trl.verifier.prove.constants import is_a_power_of_two, is_constant
from tfe_trl.verifier.prove.made import ATOMICS, MERGES, REDUCTION, RIVALS, Made, is_a_dot, made_by

ACROSS_THREADS = 12  # roundings of a reduction, from a thread's own total to the block's
TWO_COPIES = "two copies of a sum that threads may round differently"
_NEVER_UNDERFLOWS = 2.0**-50  # in a product of two such factors


def may_be_fused(*operands: Term, by_underflow: bool = False) -> bool:
    """Whether their sum may take in a product unrounded, or become a dot's accumulator.

    The compiler decides that for each op, by its place and by what else uses its operands.
    """
    joins_a_dot = any(map(is_a_dot, operands)) and all(term.uses(TermOp.READ, TermOp.HOLE) for term in operands)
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


def may_be_a_false_square(product: Term, inputs: Mapping[str, Input]) -> bool:
    """Whether the product of two values may, in some lane, read as the square of one that threads disagree on."""
    own, others = (
        [factor for factor in _factors_of_any_lane(side) if differs_between_threads(factor, inputs, by_underflow=True)]
        for side in product.args
    )
    return any(itertools.starmap(_may_coincide, itertools.product(own, others)))


@memoised
def _factors_of_any_lane(term: Term) -> frozenset[Term]:
    is_open = term.op in (TermOp.MUL, TermOp.ITE)
    return frozenset().union(*map(_factors_of_any_lane, term.real_args)) if is_open else frozenset([term])


@memoised
def _may_coincide(a: Term, b: Term) -> bool:
    """Whether they may become one term, as on the diagonal of an outer product, once their lanes are put in."""
    if TermOp.ITE in (a.op, b.op):
        choice, other = (a, b) if a.op is TermOp.ITE else (b, a)
        return any(_may_coincide(arm, other) for arm in choice.arms)
    if a.op is not b.op or a.data != b.data:
        return {a.op, b.op} <= {TermOp.TO_REAL, TermOp.REAL} and TermOp.TO_REAL in (a.op, b.op)
    if a.op is TermOp.READ:
        return not any(gap.op is TermOp.INT and gap.data for gap in map(sub, a.indices, b.indices))
    return all(map(_may_coincide, a.real_args, b.real_args))


def has_one_use(value: Term, is_a_copy: Callable[[Term], bool]) -> bool:
    """Of such steps together, and alike in all the lanes of a reduction. Then no two copies of them can cancel."""

    @cache
    def holds_one(step: Term) -> bool:
        return is_a_copy(step) or any(holds_one(arg) for arg in step.args if arg.has_reals)

    step, lanes = value, set[Term]()
    while holders := [arg for arg in step.args if holds_one(arg)]:
        is_a_fill = step.is_masked and any(map(is_constant, step.arms))
        is_alike = is_a_fill or all(arg in holders or arg.free.isdisjoint(lanes) for arg in step.args)
        if len(holders) > 1 or is_a_copy(step) or not is_alike:
            return False
        lanes |= {step.variable} if step.op in BINDERS else set()
        (step,) = holders
    return is_a_copy(step)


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

    A maximum may be such a step, in a lane where the compiler finds its other members masked or the same.
    A product with a power of two, as ends libdevice's exp, rounds only `by_underflow`.
    """
    if term.op is TermOp.HOLE:  # what a loop carries, and not a combiner's operand
        return frozenset([term] if isinstance(term.data[0], Term) and not term.data[2] else [])
    if is_narrow(term) or is_a_dot(term) or term.op is TermOp.LITERAL or is_kept(term):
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
def is_kept(term: Term) -> bool:
    """Whether it is a maximum that the compiler cannot remove. One with such a member has a rival for every other."""
    if term.op is TermOp.MAXOF:
        return (term.data is not None and term.data.site == RIVALS) or is_kept(term.body)
    if term.op is TermOp.MAX and any(arg.op is TermOp.REAL for arg in term.args):  # no dot is known to pass a number
        products = frozenset().union(*map(fusable, term.args))
        if products and all(x.op is TermOp.MUL and any(map(is_a_dot, x.args)) for x in products):
            return True
    is_open = term.op is TermOp.MAX or term.is_masked  # as after a loop that may have no trip
    return is_open and any(map(is_kept, term.real_args))
