"""The input values at which a kernel's comparisons are likely to flip, or its differences to vanish."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from tfe_trl.terms.opcodes import CASTS, COMPARISONS, EXTREMA, VIEWS, Opcode
from tfe_trl.triton_ir.program import Op, Value
from tfe_trl.verifier.refute.slicing import Dependencies

_MOST_THRESHOLDS = 8
_LONGEST_CHAIN = 16
_COMPARING = COMPARISONS | EXTREMA
_KEEPS_VALUE = VIEWS | CASTS - {Opcode.UITOFP, Opcode.FPTOUI} | {Opcode.ABSF, Opcode.FLOOR, Opcode.CEIL}

# The x for which op(x), op(x, c) or op(c, x) is y.
_UNARY_INVERSES: dict[Opcode, Callable[[float], float]] = {
    Opcode.NEGF: lambda y: -y, Opcode.EXP: math.log, Opcode.EXP2: math.log2,
    Opcode.LOG: math.exp, Opcode.LOG2: math.exp2, Opcode.SQRT: lambda y: y * y, Opcode.RSQRT: lambda y: 1 / (y * y),
}  # fmt: skip
_Inverse = Callable[[float, float], float]
_BINARY_INVERSES: dict[str, tuple[_Inverse, _Inverse]] = {
    "add": (lambda y, c: y - c, lambda y, c: y - c),
    "sub": (lambda y, c: y + c, lambda y, c: c - y),
    "mul": (lambda y, c: y / c, lambda y, c: y / c),
    "div": (lambda y, c: y * c, lambda y, c: c / y),
    "rem": (lambda y, c: y + c, lambda y, c: y),
}


def thresholds(dependencies: Dependencies, floats: bool) -> list[float]:
    """The constants that something loaded is compared with, traced back towards the load where that is simple."""
    loads = dependencies.results_of(Opcode.LOAD)
    found: list[float] = []
    for op in dependencies.ops:
        if op.name not in _COMPARING or op.operands[0].type.is_float != floats:
            continue
        for varying, fixed in (op.operands, op.operands[::-1]):
            origins = dependencies.behind([fixed])
            if loads.isdisjoint(origins) and not loads.isdisjoint(dependencies.behind([varying])):
                for value in sorted(origins, key=lambda origin: origin.number):
                    if (source := dependencies.definition.get(value)) and source.name is Opcode.CONSTANT:
                        found += _traced_back(dependencies, varying, source.attrs["value"])
    return [value for value in dict.fromkeys(found) if abs(value) < 1e12][:_MOST_THRESHOLDS]


def offsets(dependencies: Dependencies) -> list[float]:
    """The values at which a sum with a constant is 0, traced back likewise."""
    sums = (op for op in dependencies.ops if op.name in (Opcode.ADDF, Opcode.SUBF))
    found = (list(_traced_back(dependencies, op.results[0], 0.0))[-1] for op in sums)
    return [value for value in dict.fromkeys(found) if 0 < abs(value) < 1e12][:_MOST_THRESHOLDS]


def _traced_back(dependencies: Dependencies, value: Value, level: float) -> Iterator[float]:
    """What each step on the way to `value` must be for it to equal `level`."""
    for _ in range(_LONGEST_CHAIN):
        yield level
        op = _source(dependencies, value)
        try:
            earlier = None if op is None else _step_back(dependencies, op, level)
        except (ArithmeticError, ValueError):  # no operand gives that result
            return
        if earlier is None:
            return
        value, level = earlier


def _step_back(dependencies: Dependencies, op: Op, level: float) -> tuple[Value, float] | None:
    if op.name in _UNARY_INVERSES:
        return op.operands[0], _UNARY_INVERSES[op.name](level)
    if op.name is Opcode.MULF and op.operands[0] is op.operands[1]:
        return op.operands[0], math.sqrt(level)
    for side, inverse in enumerate(_BINARY_INVERSES.get(op.name[:3], ())):
        if (other := _source(dependencies, op.operands[1 - side])) and other.name is Opcode.CONSTANT:
            return op.operands[side], inverse(level, other.attrs["value"])
    return None


def _source(dependencies: Dependencies, value: Value) -> Op | None:
    op = dependencies.definition.get(value)
    while op is not None and op.name in _KEEPS_VALUE:
        op = dependencies.definition.get(op.operands[0])
    return op
