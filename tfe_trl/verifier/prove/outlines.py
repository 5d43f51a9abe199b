"""A step in a few words, without masks and roundings: for messages, and to find the op that computes it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.printing import ATOM, CALL, COMPARISON, PRODUCT, SIGN, Printer, Text
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, memoised, subterms
from tfe_trl.terms.term_ops import ARITHMETIC
from tfe_trl.verifier.prove.made import is_peak

_SHOWN, _COMPARED = 60, (240, 60, 24)  # characters
_OMITTED = Text("…")
_PRINTER = Printer()
_NAMES = {TermOp.ITE: "where", TermOp.MAXOF: "max", TermOp.SIZE: "abs"}


def outline(step: Term, room: int = _SHOWN, *, indexed: bool = False) -> str:
    """As much as fits in about `room` characters. `indexed` adds the indices of reads and the ranges of sums."""
    return _outline(step, room, indexed).text


def position_of(step: Term, results: Sequence[tuple[int, Term]]) -> int | None:
    """Of the first op whose result looks most like it."""

    def looks(term: Term, room: int) -> tuple[object, str]:
        return term.op is TermOp.ROUND and term.data, outline(term, room)

    for room in _COMPARED:
        if alike := [(at, term) for at, term in results if looks(term, room) == looks(step, room)]:
            return next((at for at, term in alike if _addressing(term) == _addressing(step)), alike[0][0])
    return None


def _addressing(term: Term) -> set[object]:
    """The arithmetic in its indices, which tells loads of one tensor apart whatever their lanes are called."""
    indices = [index for node in subterms(term) if node.reads_a_real for index in node.indices]
    nodes = [node for index in indices for node in subterms(index) if node.op is not TermOp.VAR]
    return {(n.data[0], *sorted(n.data[1])) if n.op is TermOp.LINEAR else (n.op, n.data) for n in nodes}


@memoised
def _outline(term: Term, room: int, indexed: bool) -> Text:
    term = _unwrapped(term)
    if (leaf := _leaf(term, indexed)) is not None:
        return leaf
    operands = _operands(term)
    room -= len(_joined(term, [_OMITTED] * len(operands), indexed).text) - len(operands)
    if not operands or room < len(operands):
        return _OMITTED
    texts = [_outline(operand, room, indexed) for operand in operands]
    # The shortest go first, and leave what they do not need of their share to the others.
    for done, i in enumerate(sorted(range(len(texts)), key=lambda i: len(texts[i].text))):
        if len(texts[i].text) > (share := room // (len(texts) - done)):
            texts[i] = _outline(operands[i], share, indexed)
        room -= len(texts[i].within(PRODUCT))
    is_bare = term.op in (*ARITHMETIC, TermOp.NEG) and all(text is _OMITTED for text in texts)
    return _OMITTED if is_bare else _joined(term, texts, indexed)


def _leaf(term: Term, indexed: bool) -> Text | None:
    if term.op in (TermOp.REAL, TermOp.LITERAL):
        return _number(float(term.data))
    if term.op is TermOp.INF:
        return _number(term.data * math.inf)
    if term.op is TermOp.PI:
        return _PRINTER.show(term)
    if term.op not in (TermOp.READ, TermOp.TO_REAL):
        return None
    if indexed and _is_printable(term):
        return _PRINTER.show(term)
    return Text(term.name if term.op is TermOp.READ else "an index")


def _is_printable(term: Term) -> bool:
    return term.ops <= _PRINTER.covers


def _number(value: float) -> Text:
    """A reciprocal shows as one, so that 1 / 5119 can be told from 1 / 5120."""
    text = f"{value:.7g}"
    if 1e-7 < value < 1 and len(text) > 8 and math.isclose(divisor := round(1 / value), 1 / value, rel_tol=2**-23):
        return Text(f"1 / {divisor}", PRODUCT)
    return Text(text, SIGN if value < 0 else ATOM)


def _operands(term: Term) -> list[Term]:
    if term.op is TermOp.ITE and comparison_of(term.condition).compares_reals:
        return [comparison_of(term.condition), *term.arms]
    return term.real_args


def _joined(term: Term, operands: Sequence[Text], indexed: bool) -> Text:
    if term.op in ARITHMETIC:
        return _PRINTER.infix(term.op, *operands)
    if term.op is TermOp.NEG:
        return Text("-" + operands[0].within(CALL), SIGN)
    if term.op is TermOp.POWER:
        return Text(f"{operands[0].within(CALL)} ** {float(term.data):g}", SIGN)
    if term.compares_reals:
        return Text(f" {_PRINTER.symbols[term.op]} ".join(operand.text for operand in operands), COMPARISON)
    over = _range(term) if indexed and term.op is TermOp.SUM else ""
    return Text(f"{_NAMES.get(term.op, term.op)}({', '.join(operand.text for operand in operands)}{over})")


def _range(total: Term) -> str:
    """Of a sum in normal form, whose mask says it all."""
    while total.body.op is TermOp.SUM:
        total = total.body
    if not total.body.is_masked or not _is_printable(total.body.condition):
        return ""
    text = _PRINTER(total.body.condition)
    return f" for {text if len(text) <= 2 * _SHOWN else _OMITTED.text}"


def _inside(term: Term) -> Term | None:
    """What it comes to, but for padding, loops and roundings."""
    if term.op in (TermOp.ROUND, TermOp.MODELLED, TermOp.APPROXIMATION):
        return term.args[0]
    if term.op in (TermOp.SUM, TermOp.MAXOF) and _unwrapped(term.body).op is term.op:
        return term.body
    if term.is_masked or (term.op is TermOp.MAX and t.MINUS_INFINITY in term.args):
        varying = [arm for arm in term.real_args if arm.sort is Sort.REAL and TermOp.READ in arm.ops]
        return (varying or [arm for arm in term.real_args if arm is not t.ZERO] or term.real_args)[-1]
    if term.op is TermOp.POWER and term.operand.op is TermOp.EXP:
        return t.exp(t.real(term.data) if term.operand.operand is t.ONE else t.mul(term.operand.operand, term.data))
    if term.op is TermOp.MAX and is_peak(term):
        return next(arg for arg in reversed(term.args) if TermOp.MAXOF in arg.ops)
    return without_zero(term)


def without_zero(term: Term) -> Term | None:
    """The other operand, if it adds 0 or a multiple of 0, as a loop does with the start of its total."""
    for zero, other in (term.args, term.args[::-1]) if term.op is TermOp.ADD else ():
        if zero is t.ZERO or (zero.op is TermOp.MUL and zero.left is t.ZERO):
            return other
    return None


@memoised
def _unwrapped(term: Term) -> Term:
    return term if (inner := _inside(term)) is None else _unwrapped(inner)
