"""Finds the programs that may write an element, without running the others.

Integer ranges are pushed through the kernel for a whole box of program ids at once. A box whose stores all miss the
element is dropped, and any other is halved.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence

from tfe_trl.terms.dtypes import INTEGER_BITS, byte_width
from tfe_trl.terms.opcodes import CASTS, COMPARISONS, DIVISIONS, INTEGER, SHIFTS, VIEWS, WRITES, Opcode
from tfe_trl.triton_ir.program import Block, Op, Program, Type, Value
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Instance, ProgramId
from tfe_trl.verifier.refute.slicing import Slice

Range = tuple[int, int] | None
"""The least and greatest value of any lane of any program in the box. None is any value; a true i1 is 1."""

_UNROLLED_TRIPS = 64
_SAME_RANGE = VIEWS | {Opcode.SPLIT, Opcode.HINT}
_FROM_OPERANDS = VIEWS | INTEGER | {Opcode.ADDPTR}  # most of a run, which is spared the look-ups of enum members
_Binary = Callable[[int, int], int]
_LOGIC: dict[str, _Binary] = {Opcode.ANDI: operator.and_, Opcode.ORI: operator.or_, Opcode.XORI: operator.xor}
_MONOTONE: dict[str, _Binary] = {
    Opcode.ADDI: operator.add, Opcode.SUBI: operator.sub, Opcode.MULI: operator.mul, Opcode.MINSI: min,
    Opcode.MAXSI: max, "slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge,
}  # fmt: skip


def possible_writers(
    program: Program,
    stores: Slice,
    instance: Instance,
    element: tuple[str, int],
    spend: Callable[[int], None],
    last: int = 0,
) -> Iterator[ProgramId]:
    """Every program that writes `element`, or one from there to `last`, is among these.

    `spend` is told of the steps taken, and may raise.
    """
    tensor = instance.tensors[element[0]]
    target = tensor.base + element[1] * tensor.width, tensor.base + (max(element[1], last) + 1) * tensor.width - 1
    boxes = [[(0, extent - 1) for extent in instance.grid]]
    while boxes:
        box = boxes.pop()
        if not _RangeRun(stores, instance, box, target, spend).reaches(program):
            continue
        axis = max(range(3), key=lambda a: box[a][1] - box[a][0])
        lo, hi = box[axis]
        if lo == hi:
            yield box[0][0], box[1][0], box[2][0]
        else:
            middle = (lo + hi) // 2
            boxes += [[*box[:axis], half, *box[axis + 1 :]] for half in ((middle + 1, hi), (lo, middle))]


class _Reached(Exception):
    pass


class _RangeRun:
    def __init__(
        self,
        stores: Slice,
        instance: Instance,
        box: Sequence[tuple[int, int]],
        target: tuple[int, int],
        spend: Callable[[int], None],
    ) -> None:
        self.stores, self.instance, self.box, self.target, self.spend = stores, instance, box, target, spend
        self.ranges: dict[Value, Range] = {}

    def reaches(self, program: Program) -> bool:
        known = {name: tensor.base for name, tensor in self.instance.tensors.items()} | self.instance.sizes
        try:
            self.block(program.body, [(known[n], known[n]) if n in known else None for n in program.parameters])
        except _Reached:
            return True
        return False

    def block(self, block: Block, arguments: Sequence[Range]) -> list[Range]:
        ranges = self.ranges
        ranges.update(zip(block.arguments, arguments, strict=True))
        ops = [op for op in block.ops if op in self.stores.ops]
        self.spend(1 + len(ops))
        for op in ops:
            found = self.op(op, [ranges.get(operand) for operand in op.operands])
            ranges.update((value, _fitted(bounds, value.type)) for value, bounds in zip(op.results, found, strict=True))
        return [ranges.get(value) if value in self.stores.values else None for value in block.yields]

    def op(self, op: Op, operands: list[Range]) -> list[Range]:
        match op.name:
            case name if name in _FROM_OPERANDS:
                return [_range_of(op, operands)]
            case Opcode.CONSTANT:
                return [(op.attrs["value"],) * 2]
            case Opcode.ARANGE:
                return [(op.attrs["start"], op.attrs["start"] + op.results[0].type.shape[0] - 1)]
            case Opcode.STORE | Opcode.ATOMIC:
                pointer, width = operands[0], byte_width(op.operands[0].type.element)
                misses = pointer is not None and (pointer[0] > self.target[1] or pointer[1] + width <= self.target[0])
                if not misses and operands[2:] != [(0, 0)]:
                    raise _Reached
                return []
            case Opcode.BARRIER:
                return []
            case Opcode.IF:
                sides = [self.block(op.regions[1 - side], ()) for side in (1, 0) if operands[0] != (1 - side, 1 - side)]
                return _hulls(sides[0], sides[-1])
            case Opcode.FOR:
                return self.counted_loop(op, operands)
            case Opcode.WHILE:
                return self.while_loop(op, operands)
            case Opcode.PROGRAM_ID:
                return [self.box[op.attrs["axis"]]]
            case Opcode.NUM_PROGRAMS:
                return [(self.instance.grid[op.attrs["axis"]],) * 2]
        if any(inner.name in WRITES for region in op.regions for inner in region.walk()):
            raise Undecided("a combiner stores")
        return [_range_of(op, operands)] * len(op.results)

    def counted_loop(self, op: Op, operands: list[Range]) -> list[Range]:
        (body,), (lower, upper, step, *carried) = op.regions, operands
        unknown: list[Range] = [None] * len(carried)
        if lower is None or upper is None or step is None or step[0] <= 0:
            self.block(body, [None, *unknown])
            return unknown
        most = max(0, -((lower[0] - upper[1]) // step[0]))
        if most > _UNROLLED_TRIPS or (most and self.stores.values.isdisjoint(body.arguments[1:])):
            self.block(body, [(lower[0], upper[1] - 1), *unknown])
            return unknown
        results = carried
        for trip in range(most):
            counter = (lower[0] + trip * step[0], min(lower[1] + trip * step[1], upper[1] - 1))
            carried = self.block(body, [counter, *carried])
            results = _hulls(results, carried)
        return results

    def while_loop(self, op: Op, carried: list[Range]) -> list[Range]:
        test, body = op.regions
        results: list[Range] | None = None
        for trip in range(_UNROLLED_TRIPS + 1):
            condition, *passed = self.block(test, carried if trip < _UNROLLED_TRIPS else [None] * len(carried))
            results = _hulls(results or passed, passed)
            if condition == (0, 0):
                break
            carried = self.block(body, passed)
        return results or []


def _hull(a: Range, b: Range) -> Range:
    return a and b and (min(a[0], b[0]), max(a[1], b[1]))


def _hulls(left: Sequence[Range], right: Sequence[Range]) -> list[Range]:
    return list(map(_hull, left, right))


def _fitted(bounds: Range, kind: Type) -> Range:
    """What may have wrapped around may be anything."""
    if kind.is_float:
        return None
    if kind.element == "i1" and not kind.pointer:
        return bounds or (0, 1)
    half = 1 << (63 if kind.pointer else INTEGER_BITS[kind.element] - 1)
    return bounds if bounds and -half <= bounds[0] and bounds[1] < half else None


def _corners(function: _Binary, a: tuple[int, int], b: tuple[int, int]) -> Range:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _range_of(op: Op, operands: list[Range]) -> Range:
    name, kind = op.name, op.results[0].type
    if kind.is_float:
        return None
    if name in _SAME_RANGE or (kind.pointer and name is Opcode.BITCAST):
        return operands[0]
    if name is Opcode.SELECT:
        return operands[1] if operands[0] == (1, 1) else operands[2] if operands[0] == (0, 0) else _hull(*operands[1:])
    known = [bounds for bounds in operands if bounds is not None]
    if not known or len(known) < len(operands):
        return None
    if any(value.type.element == "i1" and not value.type.pointer for value in op.operands):
        return _corners(_LOGIC[name], *known) if name in _LOGIC else known[0] if name is Opcode.EXTUI else None
    if name in CASTS and name in INTEGER:
        return None if kind.element == "i1" or (name is Opcode.EXTUI and known[0][0] < 0) else known[0]
    return _binary(op, *known) if len(known) == 2 and not op.regions else None


def _binary(op: Op, a: tuple[int, int], b: tuple[int, int]) -> Range:
    name = op.attrs["predicate"] if op.name in COMPARISONS else op.name
    if name in _MONOTONE:
        return _corners(_MONOTONE[name], a, b)
    if name is Opcode.ADDPTR:
        width = byte_width(op.results[0].type.element)
        return a[0] + b[0] * width, a[1] + b[1] * width
    if name is Opcode.JOIN:
        return _hull(a, b)
    if name in ("eq", "ne"):
        apart, same = a[1] < b[0] or b[1] < a[0], a[0] == a[1] == b[0] == b[1]
        return (int(same == (name == "eq")),) * 2 if apart or same else None
    if a[0] < 0 or b[0] < 0:
        return None
    if name in (Opcode.DIVSI, Opcode.DIVUI) and b[0] > 0:
        return _corners(operator.floordiv, a, b)
    if name in DIVISIONS and b[0] > 0:
        one_lap = b[0] == b[1] and a[0] // b[0] == a[1] // b[0]
        return (a[0] % b[0], a[1] % b[0]) if one_lap else (0, min(a[1], b[1] - 1))
    if name in SHIFTS and b[1] < INTEGER_BITS[op.results[0].type.element]:
        return _corners(operator.lshift if name is Opcode.SHLI else operator.rshift, a, b)
    if name in _LOGIC:
        # The bits above those that vary are known.
        varying = (1 << ((a[0] ^ a[1]) | (b[0] ^ b[1])).bit_length()) - 1
        fixed = _LOGIC[name](a[0], b[0]) & ~varying
        return fixed, min(fixed | varying, a[1], b[1]) if name is Opcode.ANDI else fixed | varying
    return None
