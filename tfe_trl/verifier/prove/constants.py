"""Terms that are plain numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term, TermOp, memoised

LOG_2 = t.log(2)

_FUNCTIONS: dict[TermOp, Callable[..., float]] = {
    TermOp.MUL: operator.mul, TermOp.DIV: operator.truediv, TermOp.NEG: operator.neg,
    TermOp.SQRT: math.sqrt, TermOp.LOG: math.log, TermOp.PI: lambda: math.pi,
}  # fmt: skip


def is_constant(term: Term) -> bool:
    return not term.free and not term.uses(TermOp.READ, TermOp.LEAST)


@memoised
def is_plain_constant(term: Term) -> bool:
    """A product of literals, or the log 2 that stands in for exp2."""
    if term.op in (TermOp.MUL, TermOp.DIV, TermOp.NEG, TermOp.SQRT):
        return all(map(is_plain_constant, term.args))
    return term.op in (TermOp.REAL, TermOp.LITERAL) or term is LOG_2


def is_a_power_of_two(term: Term) -> bool:
    """Or the negative of one."""
    return term.op is TermOp.REAL and all(n.bit_count() == 1 for n in term.data.as_integer_ratio())


def value_of(constant: Term) -> float:
    """Over the reals."""
    if constant.op is TermOp.REAL:
        return float(constant.data)
    if constant.op is TermOp.LITERAL:
        return value_of(constant.operand)
    return _FUNCTIONS[constant.op](*map(value_of, constant.args))
