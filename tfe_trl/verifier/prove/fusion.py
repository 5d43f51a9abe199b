"""Which products the compiler may fuse into a sum, and so which totals may differ between threads."""

from __future__ import annotations

from collections.abc import Mapping

from tfe_trl.spec.problem import Input
from tfe_trl.terms.build import ZERO, integer, rebuild
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, memoised
from tfe_trl.terms.term_ops import EXTREMA, FUNCTIONS
from tfe_trl.verifier.intervals import FORMATS, is_narrow
from tfe_trl.verifier.prove.constants import is_a_power_of_two
from tfe_trl.verifier.prove.made import ATOMICS, MERGES, REDUCTION, SCAN, Made, is_a_dot, made_by

ACROSS_THREADS = 12  # roundings of a reduction, from a thread's own total to the block's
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
    if is_narrow(term) or is_a_dot(term) or term.op is TermOp.LITERAL or _has_rivals(term):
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
