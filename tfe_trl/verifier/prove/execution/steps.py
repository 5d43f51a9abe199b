"""The shape of what one trip of a loop does to a float that it carries. The old value is a hole in the step."""

from __future__ import annotations

from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import ROUNDINGS
from tfe_trl.terms.term import Sort, Term, TermOp, memoised
from tfe_trl.terms.term_ops import ARITHMETIC
from tfe_trl.verifier.intervals import is_narrow
from tfe_trl.verifier.prove.made import ONE_BY_ONE, made_by, roundings_of_loop

# Factors that the step's shape implies. A 0 or 1 that the kernel wrote is another matter: 0 · ∞ is NaN.
DROPPED, KEPT = t.var("dropped", Sort.REAL), t.var("kept", Sort.REAL)


class Affine(NamedTuple):
    """step = hole · factor + addend"""

    factor: Term
    addend: Term
    narrow: bool = False  # the running value is rounded to less than fp32
    roundings: float = 0  # of the running value


@memoised
def holes(term: Term) -> frozenset[Term]:
    if TermOp.HOLE not in term.ops:
        return frozenset()
    return frozenset([term]) if term.op is TermOp.HOLE else frozenset().union(*map(holes, term.args))


def depends(term: Term, hole: Term) -> bool:
    """On that slot, in any lane."""
    return any(other.data[:2] == hole.data[:2] for other in holes(term))


@memoised
def operands(step: Term, trip: Term) -> frozenset[Term]:
    """The largest parts of a step that use nothing which this loop carries."""
    if all(hole.data[0] is not trip for hole in holes(step)):
        return frozenset([step])
    parts = () if step.op is TermOp.HOLE else step.args[:1] if step.op is TermOp.GUESS else step.args
    return frozenset().union(*(operands(part, trip) for part in parts))


@memoised
def entrant(step: Term, hole: Term) -> Term | None:
    """g, if step = max(hole, g)."""
    if step is hole:
        return t.MINUS_INFINITY
    if step.op is TermOp.MAX:
        for a, b in (step.args, step.args[::-1]):
            if (inner := entrant(a, hole)) is not None:
                return b if inner is t.MINUS_INFINITY else t.maximum(inner, b)
    if step.op is TermOp.ITE:
        then, otherwise = (entrant(arm, hole) for arm in step.arms)
        return then and otherwise and t.ite(step.condition, then, otherwise)
    return None


@memoised
def affine(step: Term, hole: Term) -> Affine | None:
    if not depends(step, hole):
        return Affine(DROPPED, step)
    if step is hole:
        return Affine(KEPT, t.ZERO)
    if step.op is TermOp.ROUND:
        inner = affine(step.operand, hole)
        return inner and inner._replace(narrow=inner.narrow or is_narrow(step))
    if step.op not in ARITHMETIC and (step.op is not TermOp.ITE or depends(step.condition, hole)):
        return None
    a, b = (affine(arg, hole) for arg in step.args[-2:])
    if a is None or b is None:
        return None
    if step.op is TermOp.ITE:
        factor = a.factor if a.factor is b.factor else t.ite(step.condition, a.factor, b.factor)
        addend = t.ZERO if a.addend is b.addend is t.ZERO else t.ite(step.condition, a.addend, b.addend)
        return Affine(factor, addend, a.narrow or b.narrow, max(a.roundings, b.roundings))
    if a.factor is DROPPED and step.op in (TermOp.ADD, TermOp.MUL):
        a, b = b, a
    if b.factor is not DROPPED:
        return None
    if step.op in (TermOp.ADD, TermOp.SUB):
        added = b.addend if step.op is TermOp.ADD else t.neg(b.addend)
        addend = plus(a.addend, added) if t.ZERO in (a.addend, added) else made_by(ONE_BY_ONE, t.add(a.addend, added))
        return a._replace(addend=addend, roundings=a.roundings + 1 + roundings_of_loop(b.addend))
    if a.factor is not KEPT or a.addend is not t.ZERO:
        return None  # the closed form would hide a step that may overflow or cancel
    scale = b.addend if step.op is TermOp.MUL else t.div(1, b.addend)
    return Affine(scale, t.ZERO, a.narrow, a.roundings + ROUNDINGS[step.op])


def plus(a: Term, b: Term) -> Term:
    return b if a is t.ZERO else a if b is t.ZERO else t.add(a, b)
