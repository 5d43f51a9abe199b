"""How a kernel made a step, where there are several ways: no matter over the reals, but it decides the float."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfe_trl.terms.build import rebuild
from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised
from tfe_trl.terms.term_ops import ARITHMETIC, EXTREMA, FUNCTIONS
from tfe_trl.verifier.intervals import is_exact
from tfe_trl.verifier.prove.constants import is_constant


class Made(NamedTuple):
    """The data of such a term."""

    by: str
    roundings: float = 1  # that a sum's total suffers for each term
    site: str = ""  # where two that are written alike may be compiled otherwise
    of_each_term: float = 0  # roundings that a sum's terms have, and that a total which it joins does not


ONE_BY_ONE = Made("a loop, which adds each operand to its total")
ATOMICS = "atomics"  # which keep a running total as a loop does, but in any order
RIVALS = "rivals"  # the site of a maximum that the compiler cannot remove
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
    return _roundings_of_additions(addend) if is_a_dot(addend) else 0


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
        _roundings_of_additions(addition.left) if is_a_dot(addition.left) else 0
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


def is_a_dot(term: Term) -> bool:
    return term.op is TermOp.SUM and term.data is not None and term.data.by.endswith(" dot")


@memoised
def _may_be_peak(term: Term) -> bool:
    passes_on = term.op in (TermOp.MAX, TermOp.ITE) or (term.op is TermOp.MUL and not term.right.free)
    return term.op in (TermOp.MAXOF, TermOp.HOLE) or (passes_on and any(map(_may_be_peak, term.real_args)))
