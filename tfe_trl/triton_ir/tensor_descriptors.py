"""Tensor descriptors as pointers and masks. What the copy engine (TMA) requires becomes a claim to prove."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tfe_trl.answer.kernel.refusals import UnsupportedKernel
from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir.program import Program, Type, Value
from tfe_trl.triton_ir.statement_parts import Parts
from tfe_trl.triton_ir.translation import ASSIGNED_DESCRIPTOR, Emitter

OPERATIONS = ("tt.make_tensor_descriptor", "tt.descriptor_load", "tt.descriptor_store")

_CHUNK_BYTES = 16  # the engine addresses, and writes, whole chunks
_STRIDE_BYTES = 1 << 40
_LEAST_LOAD_BYTES = 128  # Triton packs a loop's stages in shared memory, where the engine needs this alignment
_PADDINGS = {1: 0, 2: math.nan}


@dataclass(frozen=True)
class _Descriptor:
    base: Value
    shape: Sequence[Value]
    strides: Sequence[Value]
    padding: float
    line: int | None

    def access_at(self, offsets: Sequence[Value]) -> dict[str, Sequence[Value]]:
        """The attrs by which a load or store is known as this descriptor's."""
        return {"offsets": offsets, "extents": self.shape}


class Descriptors:
    """A descriptor is no value of the `Program`: each access is written out from the values that made it."""

    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._made: dict[Value, _Descriptor] = {}

    def read(self, name: str, parts: Parts, operands: list[Value]) -> list[Value]:
        if parts.words.strip("[] "):
            raise UnsupportedKernel(f"The operation `{name}` with `{parts.words}` is not modelled.")
        if name == "tt.make_tensor_descriptor":
            return [self._make(parts, operands[0], operands[1:])]
        if operands[0] not in self._made:
            raise UnsupportedKernel(ASSIGNED_DESCRIPTOR)
        if name == "tt.descriptor_load":
            return [self._load(self._made[operands[0]], operands[1:], parts.result_types()[0])]
        self._store(self._made[operands[0]], operands[1:-1], operands[-1])
        return []

    def refuse_barriers(self, program: Program, inputs: Collection[str]) -> None:
        """A barrier does not wait for the engine. Without one, two accesses that meet are a race, as they should be."""
        arguments = zip(program.parameters, program.body.arguments, strict=True)
        read_only = {value for name, value in arguments if name in inputs}
        written = [made for made in self._made.values() if self._origin(made.base)[0] not in read_only]
        if written and any(op.name is Opcode.BARRIER for op in program.walk()):
            reason = "A barrier is not modelled together with an output's tensor descriptor, which it does not order."
            raise UnsupportedKernel(reason, written[0].line)

    def _make(self, parts: Parts, base: Value, numbers: list[Value]) -> Value:
        shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
        padding = _PADDINGS.get(parts.integer("padding") if "padding" in parts.attributes else 1)
        width = byte_width(base.type.element)
        if padding is None or (padding and width == 1):
            raise UnsupportedKernel("This padding of a tensor descriptor is not modelled.")
        self._require_aligned(base)
        for extent in shape:
            self._require(self._compare("sgt", extent, 0), "a descriptor's shape must be positive")
        self._require(self._compare("eq", strides[-1], 1), "a descriptor's last stride must be 1")
        for stride in strides[:-1]:
            within = self._is_below(stride, _STRIDE_BYTES // width)
            self._require(within, "a descriptor's strides must be at least 0 and below 2**40 bytes")
            self._require(self._is_whole(stride, width), "a descriptor's strides must be multiples of 16 bytes")
        handle = self._out.value(base.type)
        self._out.handles.add(handle)
        self._made[handle] = _Descriptor(base, shape, strides, padding, self._out.line)
        return handle

    def _load(self, descriptor: _Descriptor, offsets: list[Value], block: Type) -> Value:
        if math.prod(block.shape) * byte_width(block.element) < _LEAST_LOAD_BYTES:
            raise UnsupportedKernel(f"A descriptor's load of fewer than {_LEAST_LOAD_BYTES} bytes is not modelled.")
        pointers, mask = self._accessed(descriptor, offsets, block.shape)
        padding = self._out.constant(float(descriptor.padding) if block.is_float else 0, block)
        return self._out.one(Opcode.LOAD, [pointers, mask, padding], block, **descriptor.access_at(offsets))

    def _store(self, descriptor: _Descriptor, offsets: list[Value], tile: Value) -> None:
        for offset in offsets:
            self._require(self._compare("sge", offset, 0), "a descriptor's store must not have a negative offset")
        start, extent = offsets[-1], descriptor.shape[-1]
        cases = [
            self._is_whole(extent, byte_width(tile.type.element)),
            self._compare("sle", start, self._binary(Opcode.SUBI, extent, tile.type.shape[-1])),
            self._compare("sge", start, extent),
        ]
        self._require(self._fold(Opcode.ORI, cases), "a descriptor's store is clipped only at a multiple of 16 bytes")
        pointers, mask = self._accessed(descriptor, offsets, tile.type.shape)
        self._out.emit(Opcode.STORE, [pointers, tile, mask], [], descriptor.access_at(offsets))

    def _accessed(self, descriptor: _Descriptor, offsets: list[Value], shape: tuple[int, ...]) -> list[Value]:
        """Triton's optimiser folds a reshape that drops leading axes of one lane into the access."""
        block = (1,) * (len(offsets) - len(shape)) + shape
        tiles = self._lanes(descriptor, offsets, block)
        return [self._view(Opcode.RESHAPE, tile, shape) for tile in tiles]

    def _lanes(self, descriptor: _Descriptor, offsets: list[Value], block: tuple[int, ...]) -> tuple[Value, Value]:
        """The address of each lane of a block, and whether it is within the descriptor's shape."""
        out, base = self._out, descriptor.base
        is_aligned = self._is_whole(offsets[-1], byte_width(base.type.element))
        self._require(is_aligned, "a descriptor's last offset must be a multiple of 16 bytes")
        steps, inside = [], []
        axes = zip(offsets, descriptor.shape, descriptor.strides, strict=True)
        for axis, (offset, extent, stride) in enumerate(axes):
            # Coordinates have 32 bits, and addresses 64.
            index = self._binary(Opcode.ADDI, out.one(Opcode.ARANGE, [], Type("i32", (block[axis],)), start=0), offset)
            inside.append(self._along(self._is_below(index, extent), axis, block))
            steps.append(self._along(self._binary(Opcode.MULI, self._wide(index), stride), axis, block))
        bases = self._view(Opcode.SPLAT, base, block)
        pointers = out.one(Opcode.ADDPTR, [bases, self._fold(Opcode.ADDI, steps)], bases.type)
        return pointers, self._fold(Opcode.ANDI, inside)

    def _origin(self, pointer: Value) -> tuple[Value, list[tuple[Value, int]]]:
        """The pointer that this one was computed from, and each offset from it with the bytes that it counts."""
        offsets = []
        while (op := self._out.definitions.get(pointer)) and op.name in (Opcode.ADDPTR, Opcode.BITCAST):
            offsets += [(offset, byte_width(pointer.type.element)) for offset in op.operands[1:]]
            pointer = op.operands[0]
        return pointer, offsets

    def _require_aligned(self, base: Value) -> None:
        origin, offsets = self._origin(base)
        if origin not in self._out.parameters or any(offset.type.element == "i1" for offset, _ in offsets):
            self._out.emit(Opcode.HINT, [base], [], {"claim": "divisibility", "values": (_CHUNK_BYTES,)})
        elif offsets:  # Lean has no claims about pointers, so say it of integers where that can be done
            parts = [self._binary(Opcode.MULI, self._wide(offset), width) for offset, width in offsets]
            total = self._fold(Opcode.ADDI, parts)
            self._require(self._is_whole(total, 1), "a descriptor's base must be 16-byte aligned")

    def _require(self, condition: Value, rule: str) -> None:
        self._out.emit(Opcode.ASSUME, [condition], [], {"rule": rule})

    def _is_whole(self, count: Value, width: int) -> Value:
        return self._compare("eq", self._binary(Opcode.REMSI, count, _CHUNK_BYTES // width), 0)

    def _is_below(self, a: Value, bound: Value | int) -> Value:
        return self._binary(Opcode.ANDI, self._compare("sge", a, 0), self._compare("slt", a, bound))

    def _fold(self, name: Opcode, values: list[Value]) -> Value:
        return reduce(partial(self._binary, name), values)

    def _compare(self, predicate: str, a: Value, b: Value | int) -> Value:
        return self._out.one(Opcode.CMPI, [a, self._like(a, b)], Type("i1", a.type.shape), predicate=predicate)

    def _binary(self, name: Opcode, a: Value, b: Value | int) -> Value:
        return self._out.one(name, [a, self._like(a, b)], a.type)

    def _like(self, model: Value, value: Value | int) -> Value:
        if isinstance(value, int):
            return self._out.constant(value, model.type)
        return value if value.type == model.type else self._out.one(Opcode.SPLAT, [value], model.type)

    def _wide(self, a: Value) -> Value:
        return a if a.type.element == "i64" else self._out.one(Opcode.EXTSI, [a], Type("i64", a.type.shape))

    def _view(self, name: Opcode, a: Value, shape: tuple[int, ...], **attrs: int) -> Value:
        return a if a.type.shape == shape else self._out.one(name, [a], replace(a.type, shape=shape), **attrs)

    def _along(self, line: Value, axis: int, block: tuple[int, ...]) -> Value:
        """A tile of one axis, as axis `axis` of the block."""
        for new in (other for other in range(len(block)) if other != axis):
            line = self._view(Opcode.EXPAND_DIMS, line, (*line.type.shape[:new], 1, *line.type.shape[new:]), axis=new)
        return self._view(Opcode.BROADCAST, line, block)
