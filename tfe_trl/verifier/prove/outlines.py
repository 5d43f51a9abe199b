"""A step in a few words, without indices, masks and detail: for messages, and to find the op that computes it."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.printing import ATOM, SIGN, Printer, Text
from tfe_trl.terms.term import Sort, Term, TermOp, memoised
from tfe_trl.terms.term_ops import ARITHMETIC

_SHOWN, _COMPARED = 3, 6  # levels of a term
_PRINTER = Printer()


def outline(step: Term, levels: int = _SHOWN) -> str:
    return _outline(step, levels).text


def position_of(step: Term, results: Sequence[tuple[int, Term]]) -> int | None:
    """Of the first op whose result looks most like it."""

    def looks(term: Term, levels: int) -> tuple[object, str]:
        return term.op is TermOp.ROUND and term.data, outline(term, levels)

    matches = (at for n in (_COMPARED, _SHOWN) for at, term in results if looks(term, n) == looks(step, n))
    return next(matches, None)


@memoised
def _outline(term: Term, levels: int) -> Text:
    if term.op in (TermOp.REAL, TermOp.LITERAL):
        return Text(f"{float(term.data):.7g}", SIGN if term.data < 0 else ATOM)
    if term.op is TermOp.READ:
        return Text(term.name)
    if (inner := _inside(term)) is not None:
        return _outline(inner, levels)
    if term.op is TermOp.TO_REAL:
        return Text("an index")
    if not levels or not term.real_args:
        return Text("…")
    operands = [_outline(arg, levels - 1) for arg in term.real_args]
    if term.op in ARITHMETIC:
        return _PRINTER.infix(term.op, *operands)
    if term.op is TermOp.NEG:
        return Text("-" + operands[0].within(ATOM), SIGN)
    name = {TermOp.ITE: "where", TermOp.MAXOF: "max"}.get(term.op, term.op)
    return Text(f"{name}({', '.join(operand.text for operand in operands)})")


def _inside(term: Term) -> Term | None:
    """What it comes to, but for padding, loops and roundings."""
    if term.op in (TermOp.ROUND, TermOp.APPROXIMATION, TermOp.LOGSUM):
        return term.args[0]
    if term.op in (TermOp.SUM, TermOp.MAXOF) and _unwrapped(term.body).op is term.op:
        return term.body
    if term.is_masked or (term.op is TermOp.MAX and t.MINUS_INFINITY in term.args):
        varying = [arm for arm in term.real_args if arm.sort is Sort.REAL and TermOp.READ in arm.ops]
        return (varying or term.real_args)[-1]
    is_idle = term.op is TermOp.ADD and term.right.op is TermOp.MUL and term.right.left is t.ZERO
    return term.left if is_idle else None


def _unwrapped(term: Term) -> Term:
    return term if (inner := _inside(term)) is None else _unwrapped(inner)
