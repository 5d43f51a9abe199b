"""Float ops as terms over the extended reals. A rounding leaves a mark, unless it is that of fp32 arithmetic."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce

from tfe_trl.terms import build as t
from tfe_trl.terms import opcodes
from tfe_trl.terms.accuracy import POWER_ROUNDINGS, UNIT
from tfe_trl.terms.dtypes import FLOAT_BITS
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.terms.term_ops import FUNCTIONS
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.intervals import FORMATS
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.constants import LOG_2
from tfe_trl.verifier.prove.execution.literals import Readings, literal
from tfe_trl.verifier.prove.execution.trace import Identity
from tfe_trl.verifier.prove.fusion import may_be_fused, rounded_unless_fused
from tfe_trl.verifier.prove.made import Made, made_by, made_throughout, marked

_AS_INEXACT_AS_POW = literal(1 + POWER_ROUNDINGS * UNIT, t.ONE)


def _power(base: Term, exponent: Term) -> Term:
    if exponent.op is TermOp.REAL and (2 * exponent.data).denominator == 1 and 0 < abs(exponent.data) <= 8:
        whole, half = divmod(int(abs(2 * exponent.data)), 2)
        result = reduce(t.mul, [base] * whole + [t.sqrt(base)] * half + [_AS_INEXACT_AS_POW])
        return result if exponent.data > 0 else t.div(1, result)
    return t.exp(t.mul(exponent, t.log(base)))


def _maximum(a: Term, b: Term) -> Term:
    return t.absolute(a) if b is t.neg(a) else t.absolute(b) if a is t.neg(b) else t.maximum(a, b)


def _minimum(a: Term, b: Term) -> Term:
    return t.neg(_maximum(a, b)) if b is t.neg(a) or a is t.neg(b) else t.minimum(a, b)


# A NaN operand fails the proof either way, so the two kinds of maximum need not differ.
_OVER_THE_REALS: dict[Opcode, Callable[..., Term]] = {
    Opcode.NEGF: t.neg,
    Opcode.ABSF: t.absolute,
    Opcode.MAXNUMF: _maximum,
    Opcode.MAXIMUMF: _maximum,
    Opcode.MINNUMF: _minimum,
    Opcode.MINIMUMF: _minimum,
    Opcode.ADDF: t.add,
    Opcode.SUBF: lambda a, b: t.neg(b) if a is t.ZERO else t.sub(a, b),  # Triton writes -x as 0 - x
    Opcode.MULF: t.mul,
    Opcode.DIVF: t.div,
    Opcode.FAST_DIVF: t.div,
    Opcode.POWF: _power,
    Opcode.FMA: lambda a, b, c: t.add(t.mul(a, b), c),
    Opcode.EXP2: lambda a: t.exp(t.mul(a, LOG_2)),
    Opcode.EXPM1: lambda a: t.sub(t.exp(a), 1),
    Opcode.LOG2: lambda a: t.div(t.log(a), LOG_2),
    Opcode.LOG1P: lambda a: t.log(t.add(1, a)),
    Opcode.RSQRT: lambda a: t.div(1, t.sqrt(a)),
    **{code: t.CONSTRUCTORS[TermOp(code)] for code in Opcode if code in FUNCTIONS},  # those of the same name
}
_PLAIN = {Opcode.ADDF, Opcode.SUBF, Opcode.MULF, Opcode.DIVF, *(code for code in Opcode if code in FUNCTIONS)}
RULES = frozenset({*_OVER_THE_REALS, Opcode.CONVERTF, Opcode.SITOFP, Opcode.UITOFP})


def constant(value: float, readings: Readings) -> Term:
    if math.isfinite(value):
        return readings.read(value)
    return t.sub(t.INFINITY, t.INFINITY) if math.isnan(value) else t.INFINITY if value > 0 else t.MINUS_INFINITY


def rounded(term: Term, dtype: str) -> Term:
    stays_infinite = term.op is TermOp.INF and not FORMATS[dtype].saturates
    if stays_infinite or term in (t.ZERO, t.ONE) or (term.op is TermOp.ROUND and term.data == dtype):
        return term
    return make(TermOp.ROUND, Sort.REAL, (term,), dtype)


def _rounded_constant(term: Term, dtype: str) -> Term | None:
    """The exact result, such as what `other=-1e30` becomes in a bf16 load."""
    kind = FORMATS[dtype]
    if term.op is not TermOp.REAL or dtype == "f64" or not kind.least_normal <= abs(term.data) <= kind.largest:
        return None
    spacing = Fraction(2) ** (math.frexp(term.data)[1] - kind.significand_bits)
    return t.real(round(term.data / spacing) * spacing)


def evaluate(op: Op, operands: Sequence[Term], time: int) -> Term:
    source, target = op.operands[0].type.element, op.results[0].type.element
    if op.name in opcodes.EXACT:
        exact = marked(_OVER_THE_REALS[op.name](*operands), time)
        return rounded(exact, "f32") if op.attrs.get("libdevice") else exact  # which flushes subnormals
    value = operands[0]
    if op.name is Opcode.CONVERTF:
        if FLOAT_BITS[source] < FLOAT_BITS[target]:
            return value
        if op.attrs["rounding"] == "rtne":
            return _rounded_constant(value, target) or rounded(value, target)
        if target not in ("f32", "bf16"):
            raise Unsupported(f"a rounding to {target} toward zero, which does not overflow to infinity")
        once = rounded(value, target)  # toward zero, it loses as much as two roundings
        return once if once is value else make(TermOp.ROUND, Sort.REAL, (once,), target)
    if op.name in _OVER_THE_REALS:
        is_a_sum = op.name in (Opcode.ADDF, Opcode.SUBF)
        if is_a_sum and target != "f32":
            operands = [rounded_unless_fused(operand, f"{time} {side}") for side, operand in enumerate(operands)]
        value = _OVER_THE_REALS[op.name](*operands)
        if is_a_sum and may_be_fused(*operands):
            value = made_by(Made(str(time)), value)
        elif op.name is Opcode.FMA:
            value = made_by(Made(op.attrs.get("spelling", op.name)), value)
        elif "spelling" in op.attrs or op.name not in _PLAIN:
            value = made_throughout(Made(op.attrs.get("spelling", op.name)), value, operands)
    elif value.sort is Sort.BOOL:
        return t.ite(value, t.ONE if op.name is Opcode.UITOFP else t.real(-1), t.ZERO)
    elif op.name is Opcode.UITOFP and value.lo < 0:
        raise Unsupported("an unsigned integer that may have its top bit set is converted to a float")
    else:
        value = _as_real(value) if max(-value.lo, value.hi) <= 2**24 else rounded(t.to_real(value), "f32")
    if target == "f64" and op.name.startswith(("exp", "pow")):
        raise Unsupported("an exponential in fp64, which does not underflow where one in fp32 does")
    return value if target == "f32" else rounded(value, target)


def _as_real(whole: Term) -> Term:
    """A choice among numbers, such as the lengths of a row's tiles, stays one, so that a sum can take it by cases."""
    if whole.is_masked and whole.hi > 1 and not whole.uses(TermOp.READ, TermOp.UNDEFINED, TermOp.HOLE):
        arms = [_as_real(arm) for arm in whole.arms]
        if not any(arm.uses(TermOp.TO_REAL) for arm in arms):
            return t.ite(whole.condition, *arms)
    return t.to_real(whole)


def undefined_float(why: str, identity: Identity) -> Term:
    return make(TermOp.UNDEFINED, Sort.REAL, identity.indices, (why, identity.time))


def single(value: Fraction) -> float:
    """The nearest fp32."""
    return float(struct.unpack("f", struct.pack("f", float(value)))[0])
