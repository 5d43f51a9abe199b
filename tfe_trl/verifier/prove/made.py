"""How a kernel made a sum or a maximum. Over the reals that is no matter, but it decides which float comes out."""

from __future__ import annotations

from typing import NamedTuple

from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.intervals import is_exact
from tfe_trl.verifier.prove.constants import is_constant


class Made(NamedTuple):
    """The data of a sum or a maximum."""

    by: str
    roundings: float = 1  # that a sum's total suffers for each term


def made_at(time: object, element: Term) -> Made | None:
    """Two ops that take the maximum of equal terms give one float only if no rounding went into them."""
    return None if is_exact(element) else Made(str(time))


def marked(term: Term, time: object) -> Term:
    """Likewise for a maximum of two values, where one is a reduction's, or may turn out to be."""
    if term.op is not TermOp.MAX or not any(map(_may_be_peak, term.args)):
        return term
    return make(TermOp.MAX, Sort.REAL, term.args, made_at(time, term))


def is_peak(term: Term) -> bool:
    """A maximum that the algebra never looks into. What it proves holds for any value, so for the float itself."""
    return term.op is TermOp.MAXOF or (term.op is TermOp.MAX and term.data is not None and TermOp.MAXOF in term.ops)


@memoised
def is_shift(term: Term) -> bool:
    """Such as a maximum or a log-sum-exp, whose size the formula need not have."""
    if term.op in (TermOp.MAXOF, TermOp.LOGSUM, *EXTREMA):
        return True
    is_scaled = term.op in (TermOp.MUL, TermOp.DIV) and any(map(is_constant, term.args))
    passes_on = is_scaled or term.op in (TermOp.ADD, TermOp.SUB, TermOp.NEG, TermOp.ITE, TermOp.ROUND)
    return passes_on and any(map(is_shift, term.real_args))


@memoised
def _may_be_peak(term: Term) -> bool:
    passes_on = term.op in (TermOp.MAX, TermOp.ITE) or (term.op is TermOp.MUL and not term.right.free)
    return term.op in (TermOp.MAXOF, TermOp.HOLE) or (passes_on and any(map(_may_be_peak, term.real_args)))
