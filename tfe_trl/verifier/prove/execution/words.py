"""Floats carried as integers. Such a word can be moved about, and nothing is known of its value."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import FLOAT_BITS, INTEGER_BITS
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised
from tfe_trl.triton_ir.program import Op, Type
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution.floats import undefined_float
from tfe_trl.verifier.prove.execution.tiles import lane_variables
from tfe_trl.verifier.prove.execution.trace import Identity

_HALVES = {(Opcode.SHLI, 16): 0, (Opcode.ANDI, ~0xFFFF): 1}


def packed(elements: Sequence[Term], dtype: str, identity: Identity) -> Term:
    """Equal terms need not have equal bits (0 and −0, or two roundings), so `identity` tells words apart."""
    half = 2 ** (len(elements) * FLOAT_BITS[dtype] - 1)
    data = dtype, len(elements), identity.time
    return make(TermOp.PACKED, Sort.INT, (*elements, *identity.indices), data, (-half, half - 1))


@memoised
def unpacked(word: Term, i: int, count: int, dtype: str) -> Term:
    if word.op is TermOp.ITE:
        return t.ite(word.condition, *[unpacked(arm, i, count, dtype) for arm in word.arms])
    if word.op is TermOp.PACKED and word.data[:2] == (dtype, count):
        return word.args[i]
    return undefined_float("an integer whose bits are used as a float", Identity(i, (word,)))


def reinterpreted(term: Term, source: str, target: str, identity: Identity) -> Term:
    if (source in FLOAT_BITS) == (target in FLOAT_BITS):
        raise Unsupported(f"the bits of {source} are used as {target}")
    return packed([term], source, identity) if source in FLOAT_BITS else unpacked(term, 0, 1, target)


def widened_half(op: Op, a: Term, b: Term) -> Term | None:
    """A bf16 is the upper half of the same f32. So of a pair, `<< 16` gives the first and `& ~0xFFFF` the second."""
    word, constant = (b, a) if op.name is Opcode.ANDI and a.op is TermOp.INT else (a, b)
    i = _HALVES.get((op.name, constant.data)) if constant.op is TermOp.INT else None
    if i is None or op.results[0].type.element != "i32":
        return None

    def half(pair: Term) -> Term | None:
        if pair.op is TermOp.ITE:
            then, otherwise = map(half, pair.arms)
            return then and otherwise and t.ite(pair.condition, then, otherwise)
        if pair.op is TermOp.PACKED and pair.data[:2] == ("bf16", 2):
            return packed([pair.args[i]], "f32", Identity(i, (pair,)))
        if pair.op is TermOp.UNDEFINED:  # as in a masked lane
            return make(pair.op, Sort.INT, (pair,), (pair.data[0], i), (pair.lo, pair.hi))
        return pair if pair is t.integer(0) else None

    return half(word) if TermOp.PACKED in word.ops else None


def bitwise(name: Opcode, a: Term, b: Term, kind: Type) -> Term:
    """Opaque, but for x ^ (x₀ ^ x₁) along an axis of two, which is how `tl.flip` swaps them."""
    for x, pair in ((a, b), (b, a)) if name is Opcode.XORI else ():
        for lane in lane_variables(kind.shape) if pair.op is TermOp.BITWISE and pair.data[0] == name else ():
            if lane.hi == 1 and set(pair.args) == {substitute(x, {lane: t.integer(i)}) for i in (0, 1)}:
                return substitute(x, {lane: t.sub(1, lane)})
    half = 2 ** (INTEGER_BITS[kind.element] - 1)
    return make(TermOp.BITWISE, Sort.INT, (a, b), (str(name), kind.element), (-half, half - 1))
