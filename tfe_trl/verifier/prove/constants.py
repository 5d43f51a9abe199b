"""Terms that are plain numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term, TermOp

LOG_2 = t.log(2)

_FUNCTIONS: dict[TermOp, Callable[..., float]] = {
    TermOp.MUL: operator.mul, TermOp.DIV: operator.truediv, TermOp.NEG: operator.neg,
    TermOp.SQRT: math.sqrt, TermOp.LOG: math.log, TermOp.PI: lambda: math.pi,
}  # fmt: skip


def is_constant(term: Term) -> bool:
    return not term.free and TermOp.READ not in term.ops


def value_of(constant: Term) -> float:
    """Of what a literal is read as."""
    if constant.op is TermOp.REAL:
        return float(constant.data)
    return _FUNCTIONS[constant.op](*map(value_of, constant.args))
