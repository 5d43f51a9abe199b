"""The maximum or minimum of floats, found again in the two integer atomics that Triton makes of it.

Floats without a sign bit are ordered as their bits are, and those with one the other way round. So a maximum is a
signed `max` in the lanes of the first kind and an unsigned `umin` in the others, whatever sign the element has.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfe_trl.terms.opcodes import Opcode
from tfe_trl.triton_ir.program import Op, Value

_FOR_NEGATIVES = {"max": "umin", "min": "umax"}


def of_floats(first: Op, word: str, operands: Sequence[Value], definitions: Mapping[Value, Op]) -> Op | None:
    """One atomic for `first` and the next, of which `word` and `operands` are given, if they are such a pair."""

    def made_by(name: Opcode, value: Value) -> tuple[Value, ...]:
        op = definitions.get(value)
        return op.operands if op and op.name is name else ()

    def is_number(value: Value, number: int) -> bool:
        op = definitions.get((*made_by(Opcode.SPLAT, value), value)[0])
        return op is not None and op.name is Opcode.CONSTANT and op.attrs["value"] == number

    def beside(number: int, name: Opcode, value: Value | None) -> Value | None:
        """The left operand, if the right one is that number."""
        pair = made_by(name, value) if value else ()
        return pair[0] if pair and is_number(pair[1], number) else None

    if _FOR_NEGATIVES.get(first.attrs["combines"]) != word or not len(first.operands) == len(operands) == 3:
        return None
    sources = [made_by(Opcode.BITCAST, value) for value in (*first.operands[:2], *operands[:2])]
    masks = [made_by(Opcode.ANDI, value) for value in (first.operands[2], operands[2])]
    if not all((*sources, *masks)) or sources[:2] != sources[2:]:
        return None
    ((pointer,), (value,)), ((mask, positive), (other_mask, negative)) = sources[:2], masks
    bits = beside(31, Opcode.SHRUI, beside(0, Opcode.CMPI, negative))
    is_the_sign = (
        bits and made_by(Opcode.BITCAST, bits) == (value,) and definitions[negative].attrs["predicate"] == "ne"
    )
    splits_the_lanes = is_the_sign and mask is other_mask and beside(1, Opcode.XORI, positive) is negative
    is_fp32 = pointer.type.element == value.type.element == "f32"
    return replace(first, operands=(pointer, value, mask)) if splits_the_lanes and is_fp32 else None
