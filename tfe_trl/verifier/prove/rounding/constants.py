"""The value of a term that is a plain number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tfe_trl.terms.term import Term, TermOp

_FUNCTIONS: dict[TermOp, Callable[..., float]] = {
    TermOp.MUL: operator.mul, TermOp.DIV: operator.truediv, TermOp.NEG: operator.neg,
    TermOp.SQRT: math.sqrt, TermOp.LOG: math.log, TermOp.PI: lambda: math.pi,
}  # fmt: skip


def value_of(constant: Term) -> float:
    """Of what a literal is read as."""
    return float(constant.data) if constant.op is TermOp.REAL else _FUNCTIONS[constant.op](*map(value_of, constant.args))
