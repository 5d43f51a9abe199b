"""TTIR's operations without regions, in the vocabulary of `Program`. What is not in the table is unsupported."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfe_trl.answer.kernel.refusals import InvalidKernel, UnsupportedKernel
from tfe_trl.spec import limits
from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.opcodes import ACCESSES, COMPARISONS, ROUNDED, Opcode
from tfe_trl.triton_ir import atomics
from tfe_trl.triton_ir.program import Block, Op, Type, Value
from tfe_trl.triton_ir.statement_parts import Parts, parse_constant

ASSIGNED_DESCRIPTOR = "A tensor descriptor that a loop or a branch assigns is not modelled."
_REORDERING = "A reshape that may reorder is modelled only where it flattens one tile for a reduction."


@dataclass
class Emitter:
    """Numbers values and operations, and appends operations to the block being built."""

    ops: list[Op] = field(default_factory=list)
    line: int | None = None
    values: int = 0
    positions: int = 0
    constants: dict[Value, int | float] = field(default_factory=dict)
    shuffled: set[Value] = field(default_factory=set)  # tiles whose order is the compiler's choice
    handles: set[Value] = field(default_factory=set)  # stand-ins for tensor descriptors, which no operation may take
    fetched: set[Value] = field(default_factory=set)  # likewise for what atomics return
    parameters: Sequence[Value] = ()
    definitions: dict[Value, Op] = field(default_factory=dict)

    def value(self, type: Type) -> Value:
        self.values += 1
        return Value(self.values - 1, type)

    def position(self) -> int:
        self.positions += 1
        if self.positions > limits.MAX_OPERATIONS:
            raise InvalidKernel(f"With helpers inlined, the kernel has more than {limits.MAX_OPERATIONS:,} operations.")
        return self.positions - 1

    def emit(
        self,
        name: Opcode,
        operands: Sequence[Value],
        types: Sequence[Type],
        attrs: dict[str, Any] | None = None,
        regions: Sequence[Block] = (),
        position: int | None = None,
    ) -> list[Value]:
        if not (name is Opcode.REDUCE and len(operands) == 1 and operands[0] in self.shuffled):
            self.require_plain(operands)
        results = [self.value(type) for type in types]
        position = self.position() if position is None else position
        self.ops.append(Op(name, tuple(operands), tuple(results), attrs or {}, tuple(regions), position, self.line))
        self.definitions.update(dict.fromkeys(results, self.ops[-1]))
        return results

    def require_plain(self, values: Sequence[Value]) -> None:
        if not self.handles.isdisjoint(values):
            raise UnsupportedKernel(ASSIGNED_DESCRIPTOR)
        if not self.fetched.isdisjoint(values):
            raise UnsupportedKernel("An atomic whose result is used is not modelled.")
        if not self.shuffled.isdisjoint(values):
            raise UnsupportedKernel(_REORDERING)

    def one(self, name: Opcode, operands: Sequence[Value], type: Type, **attrs: Any) -> Value:
        return self.emit(name, operands, [type], attrs)[0]

    def constant(self, value: int | float, type: Type) -> Value:
        result = self.one(Opcode.CONSTANT, [], type, value=value)
        self.constants[result] = value
        return result


OPCODES = {name: opcode for opcode in Opcode for name in opcode.ttir}
_BY_SYMBOL = {f"__nv_{symbol}": op for op in Opcode for symbols in op.libdevice.values() for symbol in symbols.split()}
_CACHE_POLICY = re.compile(r"#tt\.cache_policy<(?:(?:cache_modifier|eviction_policy) = \w+(?:, )?)*>")
_PREDICATES = "(eq|ne|[su][lg][te]|[ou](?:eq|ne|[lg][te])|ord|uno)"
# All that may be printed among the operands, where that is not nothing.
_WORDS = {
    Opcode.CONSTANT: "(.*)",
    Opcode.RESHAPE: "(allow_reorder)?",
    Opcode.GATHER: r"[\[\] ]*",
    Opcode.CONVERTF: "(?:rounding = (rtne|rtz))?",
    Opcode.DOT: "(?:inputPrecision = (ieee|tf32|tf32x3))?",
    Opcode.BARRIER: "(?:all)?",
    **dict.fromkeys([Opcode.PROGRAM_ID, Opcode.NUM_PROGRAMS], "([xyz])"),
    **dict.fromkeys(COMPARISONS, _PREDICATES),
    **dict.fromkeys(ACCESSES, r"(?:cacheModifier = \w+)? ?(?:evictionPolicy = \w+)?"),
    # One block's scope would lose what other blocks do.
    Opcode.ATOMIC: "(fadd|u?max|u?min) (?:relaxed|acquire|release|acq_rel) (?:gpu|sys)",
}


def read(out: Emitter, name: str, parts: Parts, operands: list[Value]) -> list[Value]:
    if name == "tt.clampf":
        return _clamp(out, operands, *_words(name, parts, "propagateNan = (none|all)"))
    if name == "tt.extern_elementwise":
        return _libdevice(out, parts, operands, *_words(name, parts, ""))
    if name not in OPCODES or "any*" in OPCODES[name].results:  # those have regions
        raise UnsupportedKernel(f"The operation `{name}` is not modelled.")
    opcode = OPCODES[name]
    attrs = {"spelling": name} if opcode in ROUNDED and name != opcode.ttir[0] else {}  # which may round otherwise
    return _operation(out, opcode, parts, operands, attrs, *_words(name, parts, _WORDS.get(opcode, "")))


def _words(name: str, parts: Parts, pattern: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, parts.words)
    if found is None:
        raise UnsupportedKernel(f"The operation `{name}` with `{parts.words}` is not modelled.")
    return found.groups("")


def _operation(
    out: Emitter, opcode: Opcode, parts: Parts, operands: list[Value], attrs: dict[str, Any], word: str = ""
) -> list[Value]:
    """Most have no attributes, and their result types are printed last."""
    if opcode in ACCESSES and _CACHE_POLICY.fullmatch(parts.attributes.get("cachePolicy", "")):
        del parts.attributes["cachePolicy"]
    match opcode:
        case Opcode.CONSTANT:
            type = parts.result_types()[0] if parts.types else Type("i1")
            return [out.constant(parse_constant(word, type.element), type)]
        case Opcode.PROGRAM_ID | Opcode.NUM_PROGRAMS:
            return [out.one(opcode, [], Type("i32"), axis="xyz".index(word))]
        case Opcode.CMPI | Opcode.CMPF:
            return [out.one(opcode, operands, _boolean(operands[0]), predicate=word)]
        case Opcode.ADDPTR:
            return [out.one(opcode, operands, operands[0].type)]
        case Opcode.LOAD:
            return [out.one(opcode, operands, replace(operands[0].type, pointer=False))]
        case Opcode.ATOMIC:
            return [_atomic(out, word, operands)]
        case Opcode.SELECT if out.fetched.issuperset(operands[1:]):
            return [operands[1]]
        case Opcode.BITCAST if operands[0] in out.fetched:
            return operands
        case Opcode.RESHAPE if word:
            return [_flatten(out, operands, *parts.result_types())]
        case Opcode.BITCAST if parts.result_types() == [operands[0].type]:
            return operands
        case Opcode.ARANGE:
            parts.integer("end")
            attrs["start"] = parts.integer("start")
        case Opcode.GATHER | Opcode.EXPAND_DIMS:
            attrs["axis"] = parts.integer("axis")
        case Opcode.TRANS:
            attrs["order"] = tuple(map(int, re.findall(r" (\d+)", parts.attributes.pop("order"))))
        case Opcode.CONVERTF:
            attrs["rounding"] = word or "rtne"
        case Opcode.DOT:
            attrs["precision"] = word or "ieee"
            if byte_width(operands[0].type.element) > 1 or not operands[0].type.is_float:  # it concerns only fp8
                parts.attributes.pop("maxNumImpreciseAcc", None)
    return out.emit(opcode, operands, parts.result_types() * len(opcode.results) if opcode.results else [], attrs)


def _atomic(out: Emitter, word: str, operands: list[Value]) -> Value:
    is_second = [op.name for op in out.ops[-2:]] == [Opcode.ATOMIC, Opcode.ANDI]  # with only its mask between
    if is_second and (whole := atomics.of_floats(out.ops[-2], word, operands, out.definitions)):
        out.ops[-2] = whole
    else:
        out.emit(Opcode.ATOMIC, operands, [], {"combines": word})
    out.fetched.add(result := out.value(operands[1].type))
    return result


def _boolean(like: Value) -> Type:
    return Type("i1", like.type.shape)


def _flatten(out: Emitter, operands: list[Value], type: Type) -> Value:
    """What `tl.sum(x)` does without an axis. The order cannot matter to a reduction of the whole tile."""
    if len(type.shape) != 1:
        raise UnsupportedKernel(_REORDERING)
    result = out.one(Opcode.RESHAPE, operands, type)
    out.shuffled.add(result)
    return result


def _clamp(out: Emitter, operands: list[Value], propagate: str) -> list[Value]:
    x, lo, hi = operands
    larger, smaller = (Opcode.MAXIMUMF, Opcode.MINIMUMF) if propagate == "all" else (Opcode.MAXNUMF, Opcode.MINNUMF)
    result = out.one(smaller, [out.one(larger, [x, lo], x.type), hi], x.type)

    def undefined_where(predicate: str, a: Value, b: Value) -> Value:
        condition = out.one(Opcode.CMPF, [a, b], _boolean(x), predicate=predicate)
        return out.one(Opcode.SELECT, [condition, out.one(Opcode.POISON, [], x.type), result], x.type)

    # Where the compiler sees that lo = -hi, it clamps the magnitude and keeps the sign. That is another
    # function when lo > hi, and on a NaN, whose sign is anyone's guess.
    are_constant = lo in out.constants and hi in out.constants
    if not (are_constant and out.constants[lo] <= out.constants[hi]):
        result = undefined_where("ugt", lo, hi)
    if propagate == "none" and not (are_constant and out.constants[lo] != -out.constants[hi]):
        result = undefined_where("uno", x, x)
    return [result]


def _libdevice(out: Emitter, parts: Parts, operands: list[Value]) -> list[Value]:
    symbol, (type,) = parts.attributes.pop("symbol").strip('"'), parts.result_types()
    for attribute, usual in (("libname", '""'), ("libpath", '""'), ("pure", "true")):
        if parts.attributes.get(attribute) == usual:
            del parts.attributes[attribute]
    if symbol not in _BY_SYMBOL:
        raise UnsupportedKernel(f"The libdevice function `{symbol.removeprefix('__nv_')}` is not modelled.")
    opcode = _BY_SYMBOL[symbol]

    def call(name: Opcode, *arguments: Value) -> Value:
        return out.one(name, arguments, type, libdevice=True, spelling=symbol)

    def times(value: Value, factor: float) -> Value:
        return call(Opcode.MULF, value, out.constant(float(np.float32(factor)), type))

    match symbol.removeprefix("__nv_fast_"):
        case "powf":  # so a negative base gives NaN, whatever the exponent
            return [call(Opcode.EXP2, call(Opcode.MULF, call(Opcode.LOG2, operands[0]), operands[1]))]
        case "exp10f":
            return [call(opcode, times(operands[0], math.log2(10)))]
        case "log10f":
            return [times(call(opcode, *operands), math.log10(2))]
    if "isnan" in symbol:
        is_nan = out.one(opcode, operands * 2, _boolean(operands[0]), predicate="uno", libdevice=True)
        return [out.one(Opcode.EXTUI, [is_nan], type)]
    if "rcp" in symbol:
        operands = [out.constant(1.0, type), *operands]
    if "powi" in symbol:
        operands = [operands[0], out.one(Opcode.SITOFP, operands[1:], type)]
    return [call(opcode, *operands)]
