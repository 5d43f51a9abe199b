"""What the GPU's fp32 instructions may lose. `benchmarks/gpu_instructions.py` checks each figure on a card.

The unit is one rounding: a relative error of 2^-24.
"""

from __future__ import annotations

from tfe_trl.terms.term_ops import TermOp

# The worst over every spelling that lowers to the operation.
ROUNDINGS: dict[TermOp, float] = {
    TermOp.ADD: 1,
    TermOp.SUB: 1,
    TermOp.MUL: 1,
    TermOp.DIV: 4,
    TermOp.SQRT: 4,
    TermOp.EXP: 4,
    TermOp.LOG: 8,
    TermOp.TANH: 4,
    TermOp.ERF: 4,
}
EXPONENT_ROUNDINGS = 2  # more for each unit of |x| in exp(x), which is 2^(x·log2 e) with the product rounded
LOG_ABSOLUTE = 8  # an absolute error of log, in the same unit
FLUSHED = 2.0**-126  # an operand or result below this may be taken for 0 by a function or a division
SUBNORMAL = 2.0**-149  # the spacing there, for the operations that keep such values
