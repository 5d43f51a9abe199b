"""A kernel as small, typed, structured SSA: Triton's unoptimised TTIR with calls inlined and early returns nested."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfe_trl.terms.dtypes import FLOAT_BITS, INTEGER_BITS, byte_width  # noqa: F401
from tfe_trl.terms.opcodes import Opcode


@dataclass(frozen=True)
class Type:
    element: str  # a dtype; for a pointer, what it points to
    shape: tuple[int, ...] = ()
    pointer: bool = False

    @property
    def is_float(self) -> bool:
        return not self.pointer and self.element in FLOAT_BITS


@dataclass(frozen=True, eq=False)
class Value:
    number: int
    type: Type


@dataclass(frozen=True, eq=False)
class Op:
    name: Opcode
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    regions: tuple[Block, ...] = ()
    position: int = 0  # in `Program.walk()`; unlike `line`, the same whatever the comments and names
    line: int | None = None  # in the source as the policy wrote it

    @property
    def is_float_literal(self) -> bool:
        return self.name is Opcode.CONSTANT and self.results[0].type.is_float

    @property
    def takes_bits_of_float(self) -> bool:
        return self.name is Opcode.BITCAST and self.operands[0].type.is_float


@dataclass(frozen=True, eq=False)
class Block:
    arguments: tuple[Value, ...]
    ops: tuple[Op, ...]
    yields: tuple[Value, ...]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(frozen=True, eq=False)
class Program:
    parameters: tuple[str, ...]  # names of `body.arguments`: the spec's parameters without the constexprs
    body: Block

    def walk(self) -> Iterator[Op]:
        return self.body.walk()
