"""The ops that work lane by lane, as NumPy functions, in each kind of arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tfe_trl.terms.accuracy import FLUSHED
from tfe_trl.terms.dtypes import FLOAT_BITS, INTEGER_BITS, byte_width
from tfe_trl.terms.evaluate import Array, erf
from tfe_trl.terms.opcodes import BITWISE, COMPARISONS, DIVISIONS, PARTIAL, ROUNDED, SHIFTS, Opcode
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.leads import Readings
from tfe_trl.verifier.refute.formats import STORED, held_as, round_to, round_toward_zero, to_stored

Function = Callable[..., Array]

# Far above float64's own rounding, so that jitters all but never cancel down to it, and far below fp32's.
_JITTERS = 1 + 2.0**-38 * np.random.RandomState(0).uniform(-1, 1, 4099)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """Faithful arithmetic rounds as the GPU does. Exact arithmetic stands for the reals, in float64.

    The compiler has a choice in faithful arithmetic. With `fuses`, it fuses every product that it can into the next
    addition, and sums a tile thread by thread. Without, it fuses none, and sums pairwise.

    With `jitter`, a seed, each exact result is moved a little and exponentials are cut off at both ends. What such
    a run changes is an artefact of float64, or is open to the reading that exp(t) is 0 below −200.
    """

    exact: bool = False
    literals: Readings = field(default_factory=dict)
    jitter: int = 0
    fuses: bool = False

    def dtype(self, element: str) -> Any:
        return np.float64 if self.exact and element in FLOAT_BITS else held_as(element)

    def number(self, value: float, element: str) -> Array:
        if element not in FLOAT_BITS:
            return np.asarray(value).astype(STORED[element])[()]
        return np.float64(self.literals.get(value, value)) if self.exact else held_as(element)(value)

    def rounded(self, function: Function, op: Op) -> Function:
        """`function`, followed by the rounding of `op`'s result."""
        element = op.results[0].type.element
        if self.jitter and element in FLOAT_BITS:
            return partial(_jittered, function, _IS_EXACT.get(op.name), self.jitter * 1009 + op.position * 31)
        if not self.exact and FLOAT_BITS.get(element, 32) < 32:
            return lambda *args: round_to(function(*args), element)
        if not self.exact and element == "f32" and _flushes(op):
            return lambda *args: _flushed(function(*map(_flushed, args)))
        return function


FAITHFUL = Arithmetic()
FUSED = Arithmetic(fuses=True)


def _flushes(op: Op) -> bool:
    """Whether its PTX has `.ftz`. That of `tl.exp`, `/` and the logarithms has not."""
    if op.attrs.get("libdevice"):
        return op.name not in (Opcode.LOG, Opcode.LOG2)
    return op.name in (Opcode.EXP2, Opcode.SQRT, Opcode.RSQRT)


def _flushed(a: Array) -> Array:
    return a * (abs(a) >= FLUSHED)


# Exact results are left alone, so that an equality that holds over the reals still does.
_IS_EXACT: dict[Opcode, Function] = {
    Opcode.ADDF: lambda total, a, b: (total - a == b) & (total - b == a),
    Opcode.SUBF: lambda gap, a, b: (a - gap == b) & (gap + b == a),
    Opcode.MULF: lambda product, a, b: (a.astype(np.float32) == a) & (b.astype(np.float32) == b),
}


def _jittered(function: Function, is_exact: Function | None, start: int, *args: Array) -> Array:
    values = function(*args)
    moved = values * _jitters(start, np.shape(values))
    return moved if is_exact is None else np.where(is_exact(values, *args), values, moved)


@lru_cache(maxsize=64)
def _jitters(start: int, shape: tuple[int, ...]) -> Array:
    return np.resize(np.roll(_JITTERS, start), shape)


def signed(a: Array) -> Array:
    return -a.astype(np.int8) if a.dtype == np.bool_ else a


def unsigned(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def _on_unsigned(function: Function) -> Function:
    return lambda a, b: function(unsigned(a), unsigned(b)).view(a.dtype)


def _fma(a: Array, b: Array, c: Array) -> Array:
    return (np.multiply(a, b, dtype=np.float64) + c).astype(c.dtype)


def _unordered(a: Array, b: Array) -> Array:
    return np.isnan(a) | np.isnan(b)


FUNCTIONS: dict[Opcode, Function] = {
    Opcode.ADDI: np.add, Opcode.SUBI: np.subtract, Opcode.MULI: np.multiply, Opcode.ABSI: np.abs,
    Opcode.DIVSI: lambda a, b: (a - np.fmod(a, b)) // b, Opcode.REMSI: np.fmod,
    Opcode.DIVUI: _on_unsigned(np.floor_divide), Opcode.REMUI: _on_unsigned(np.mod),
    Opcode.ANDI: np.bitwise_and, Opcode.ORI: np.bitwise_or, Opcode.XORI: np.bitwise_xor,
    Opcode.SHLI: np.left_shift, Opcode.SHRSI: np.right_shift, Opcode.SHRUI: _on_unsigned(np.right_shift),
    Opcode.MINSI: np.minimum, Opcode.MINUI: _on_unsigned(np.minimum), Opcode.MINNUMF: np.fmin,
    Opcode.MAXSI: np.maximum, Opcode.MAXUI: _on_unsigned(np.maximum), Opcode.MAXNUMF: np.fmax,
    Opcode.MINIMUMF: np.minimum, Opcode.MAXIMUMF: np.maximum,
    Opcode.NEGF: np.negative, Opcode.ABSF: np.abs, Opcode.FLOOR: np.floor, Opcode.CEIL: np.ceil,
    Opcode.ADDF: np.add, Opcode.SUBF: np.subtract, Opcode.MULF: np.multiply, Opcode.FMA: _fma,
    Opcode.DIVF: np.divide, Opcode.REMF: np.fmod, Opcode.POWF: np.power,
    Opcode.FAST_DIVF: lambda a, b: np.where((b.dtype == np.float32) & (abs(b) > 2.0**126), a * 0, a / b),
    Opcode.EXP: np.exp, Opcode.EXP2: np.exp2, Opcode.EXPM1: np.expm1,
    Opcode.LOG: np.log, Opcode.LOG2: np.log2, Opcode.LOG1P: np.log1p,
    Opcode.SQRT: np.sqrt, Opcode.RSQRT: lambda a: 1 / np.sqrt(a),
    Opcode.TANH: np.tanh, Opcode.ERF: erf, Opcode.SIN: np.sin, Opcode.COS: np.cos,
}  # fmt: skip
_CUT_OFF: dict[Opcode, Function] = {
    Opcode.EXP: lambda a: np.where(a < -200, 0.0, np.exp(np.minimum(a, 300))),
    Opcode.EXP2: lambda a: np.where(a < -200, 0.0, np.exp2(np.minimum(a, 400))),
}
_RELATIONS: dict[str, Function] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip


def lanewise(op: Op, arithmetic: Arithmetic) -> Function | None:
    """What `op` does to its operands' lanes, or None if it is another kind of op."""
    name = op.name
    function = (_CUT_OFF.get(name) if arithmetic.jitter else None) or FUNCTIONS.get(name)
    if function and name in ROUNDED:
        return arithmetic.rounded(function, op)
    if function and name not in BITWISE and op.results[0].type.element == "i1":
        return lambda *args: function(*map(signed, args)) & 1 != 0
    if name is Opcode.ADDPTR:
        width = np.int64(byte_width(op.results[0].type.element))
        return lambda pointer, offset: pointer + signed(offset) * width
    if name in COMPARISONS:
        return (_compare_integers if name is Opcode.CMPI else _compare_floats)(op.attrs["predicate"])
    return function or _conversion(op, arithmetic)


def _compare_integers(predicate: str) -> Function:
    relation, view = _RELATIONS[predicate[-2:]], unsigned if predicate[0] == "u" else signed
    return lambda a, b: relation(view(a), view(b))


def _compare_floats(predicate: str) -> Function:
    if predicate in ("ord", "uno"):
        return _unordered if predicate == "uno" else lambda a, b: ~_unordered(a, b)
    relation = _RELATIONS[predicate[1:]]
    if predicate[0] == "u":
        return lambda a, b: relation(a, b) | _unordered(a, b)
    return (lambda a, b: (a < b) | (a > b)) if predicate == "one" else relation


def _conversion(op: Op, arithmetic: Arithmetic) -> Function | None:
    if len(op.operands) != 1 or len(op.results) != 1:
        return None
    source, target = op.operands[0].type.element, op.results[0].type.element
    dtype = arithmetic.dtype(target)

    def to_float(a: Array) -> Array:
        return a.astype(dtype) if arithmetic.exact else round_to(a.astype(dtype, copy=False), target)

    match op.name:
        case Opcode.EXTSI | Opcode.TRUNCI:
            return (lambda a: a & 1 != 0) if target == "i1" else lambda a: signed(a).astype(dtype)
        case Opcode.EXTUI:
            return lambda a: unsigned(a).astype(dtype)
        case Opcode.SITOFP:
            return lambda a: to_float(signed(a))
        case Opcode.UITOFP:
            return lambda a: to_float(unsigned(a))
        case Opcode.FPTOSI:
            return lambda a: np.trunc(a).astype(dtype)
        case Opcode.FPTOUI:
            return lambda a: np.trunc(a).astype(np.uint64).astype(dtype)
        case Opcode.CONVERTF if not arithmetic.exact:
            return (lambda a: round_toward_zero(a, target)) if op.attrs.get("rounding") == "rtz" else to_float
        case Opcode.BITCAST if not op.results[0].type.pointer:
            return lambda a: to_stored(a, source).view(STORED[target]).astype(dtype)
        case Opcode.CONVERTF | Opcode.BITCAST:
            return lambda a: a
    return None


def precondition(op: Op) -> tuple[Function, str] | None:
    """A test for the lanes in which `op` is not defined, and what a program that has one does."""
    if op.name not in PARTIAL:
        return None
    bits = INTEGER_BITS[op.results[0].type.element]
    least = -(1 << bits - 1)
    if op.name in (Opcode.DIVSI, Opcode.REMSI):
        return lambda a, b: (b == 0) | ((b == -1) & (a == least)), "divides an integer by zero, or overflows a quotient"
    if op.name in DIVISIONS:
        return lambda a, b: b == 0, "divides an integer by zero"
    if op.name in SHIFTS:
        return lambda a, b: unsigned(b) >= bits, f"shifts a {bits}-bit integer by a count outside 0..{bits - 1}"
    lo = {Opcode.FPTOSI: float(least), Opcode.FPTOUI: 0.0}[op.name]
    hi = lo + 2.0**bits
    return lambda a: ~((np.trunc(a) >= lo) & (a < hi)), f"casts a float to a {bits}-bit integer that cannot hold it"
