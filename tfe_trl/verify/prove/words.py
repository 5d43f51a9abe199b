"""Floats carried as integers. Such a word can be moved about, and nothing is known of its value."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.kernel.program import FLOAT_BITS, INTEGER_BITS, Type
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, make, memoised
from tfe_trl.verify.prove.floats import is_exact, undefined_float
from tfe_trl.verify.prove.limits import Unsupported
from tfe_trl.verify.prove.tiles import lane_variables


def packed(elements: Sequence[Term], dtype: str, when: int) -> Term:
    """Equal terms need not be equal floats, so `when` tells rounded ones apart."""
    half = 2 ** (len(elements) * FLOAT_BITS[dtype] - 1)
    return make(
        "packed", Sort.INT, tuple(elements), (dtype, None if all(map(is_exact, elements)) else when), (-half, half - 1)
    )


@memoised
def unpacked(word: Term, i: int, count: int, dtype: str) -> Term:
    if word.op == "ite":
        return t.ite(word.args[0], *[unpacked(arm, i, count, dtype) for arm in word.args[1:]])
    if word.op == "packed" and (len(word.args), word.data[0]) == (count, dtype):
        return word.args[i]
    return undefined_float("an integer whose bits are used as a float", [word], i)


def reinterpreted(term: Term, source: str, target: str, when: int) -> Term:
    if (source in FLOAT_BITS) == (target in FLOAT_BITS):
        raise Unsupported(f"the bits of {source} are used as {target}")
    return packed([term], source, when) if source in FLOAT_BITS else unpacked(term, 0, 1, target)


def bitwise(name: str, a: Term, b: Term, kind: Type) -> Term:
    """Opaque, but for x ^ (x₀ ^ x₁) along an axis of two, which is how `tl.flip` swaps them."""
    for x, pair in ((a, b), (b, a)) if name == "xori" else ():
        for lane in lane_variables(kind.shape) if pair.op == "bitwise" and pair.data[0] == name else ():
            if lane.hi == 1 and set(pair.args) == {substitute(x, {lane: t.integer(i)}) for i in (0, 1)}:
                return substitute(x, {lane: t.sub(1, lane)})
    half = 2 ** (INTEGER_BITS[kind.element] - 1)
    return make("bitwise", Sort.INT, (a, b), (name, kind.element), (-half, half - 1))
