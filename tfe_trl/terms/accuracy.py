"""What the GPU's fp32 instructions may lose. `benchmarks/gpu_instructions.py` checks each figure on a card.

The unit is one rounding: a relative error of 2^-24. NVIDIA gives errors in ulp from the correctly rounded result, in
the PTX ISA and, for libdevice, the CUDA programming guide. So n ulp are at most 2n + 1 roundings.
"""

from __future__ import annotations

from tfe_trl.terms.term_ops import TermOp

UNIT = 2.0**-24
# The worst over every spelling that lowers to the operation.
ROUNDINGS: dict[TermOp, float] = {
    TermOp.ADD: 1,
    TermOp.SUB: 1,
    TermOp.MUL: 1,
    TermOp.DIV: 5,  # div.full and div.approx: 2 ulp
    TermOp.SQRT: 4,  # sqrt.approx: 2^-23; rsqrt.approx: 2^-22.9
    TermOp.EXP: 5,  # ex2.approx and expf: 2 ulp
    TermOp.LOG: 8,  # logf: 1 ulp; lg2.approx: 2^-22
    TermOp.TANH: 5,  # tanhf: 2 ulp
    TermOp.ERF: 5,  # erff: 2 ulp
}
EXPONENT_ROUNDINGS = 2.5  # more for each unit of |x| in exp(x), which is 2^(x·log2 e): 1.173 ulp
LOG_ABSOLUTE = 8  # an absolute error of log, in the same unit
POWER_ROUNDINGS = 9  # powf: 4 ulp, even where the exponent makes it a product
TF32X3_ROUNDINGS = 24  # of each product in such a dot, which truncates two small parts and drops their product
# An operand or result below this may be taken for 0 by a function, by libdevice and by a tf32x3 dot. powf takes such a
# base for 2^-127. Other dots keep such an operand, but round the sum as if it were its dtype's least normal number.
FLUSHED = 2.0**-126
SUBNORMAL = 2.0**-149  # the spacing there, for the operations that keep such values
