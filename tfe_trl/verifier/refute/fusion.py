"""What the compiler usually makes of float arithmetic: fused multiply-adds, and sums taken thread by thread."""

from __future__ import annotations

import numpy as np

from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir.program import Op, Value
from tfe_trl.verifier.refute.lanewise import FUNCTIONS, Function
from tfe_trl.verifier.refute.slicing import Dependencies

_THREADS = 128
_LANES_PER_LOAD = 8


def fused(op: Op, dependencies: Dependencies) -> tuple[Function, tuple[Value, ...]] | None:
    """An addition or subtraction of a product as one multiply-add, and that one's operands."""
    if op.name not in (Opcode.ADDF, Opcode.SUBF) or op.attrs.get("libdevice"):  # `add_rn` and the like are never fused
        return None
    for side, operand in enumerate(op.operands):
        product = dependencies.definition.get(operand)
        if product is None or product.name is not Opcode.MULF or product.attrs.get("libdevice"):
            continue
        if dependencies.parent.get(product) is dependencies.parent.get(op):
            function = FUNCTIONS[Opcode.FMA] if op.name is Opcode.ADDF else (_less, _taken_from)[side]
            return function, (*product.operands, op.operands[1 - side])
    return None


def _less(a: Array, b: Array, c: Array) -> Array:
    return FUNCTIONS[Opcode.FMA](a, b, -c)


def _taken_from(a: Array, b: Array, c: Array) -> Array:
    return FUNCTIONS[Opcode.FMA](-a, b, c)


def sum_by_threads(lanes: Array, axis: int) -> Array:
    """Each thread adds up the runs of lanes that it loaded, and then the threads meet. Extents are powers of two."""
    lanes = np.moveaxis(lanes, axis, -1)
    run = min(lanes.shape[-1], _LANES_PER_LOAD)
    threads = min(lanes.shape[-1] // run, _THREADS)
    return lanes.reshape(*lanes.shape[:-1], -1, threads, run).sum(axis=-3).sum(axis=-1).sum(axis=-1)
