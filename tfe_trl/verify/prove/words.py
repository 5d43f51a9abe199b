"""Floats moved through memory as wider integers. Such a word can be copied, and nothing is known of its value."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.kernel.program import FLOAT_BITS
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort, Term, make
from tfe_trl.verify.prove.floats import undefined_float


def packed(elements: Sequence[Term], dtype: str) -> Term:
    half = 2 ** (len(elements) * FLOAT_BITS[dtype] - 1)
    return make("packed", Sort.INT, tuple(elements), dtype, (-half, half - 1))


def unpacked(word: Term, i: int, count: int, dtype: str) -> Term:
    if word.op == "ite":
        return t.ite(word.args[0], *[unpacked(arm, i, count, dtype) for arm in word.args[1:]])
    if word.op == "packed" and (len(word.args), word.data) == (count, dtype):
        return word.args[i]
    return undefined_float("an integer that is stored as floats")
