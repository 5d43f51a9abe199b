"""The factor that carries a sum from one running maximum to the next, such as exp(m − m')."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of
from tfe_trl.verifier.prove.constants import is_plain_constant, value_of
from tfe_trl.verifier.prove.numerics.ranges import comparisons_in
from tfe_trl.verifier.prove.scope import Scope, Undecided
from tfe_trl.verifier.prove.workspace import Workspace

OLD, NEW = t.var("old maximum", Sort.REAL), t.var("new maximum", Sort.REAL)

_SLOPES = {(OLD, NEW): 1.0, (NEW, OLD): -1.0}
_MODEST = 2.0**16


class Rescaling(NamedTuple):
    """exp(c · (m − m')) for a positive c, with guards against −∞ and no other steps.

    It only shrinks a total. The roundings in its exponent are relative to differences, which add up to the closed
    form's, so a trip adds only that of the exponential.
    """

    law: Term  # over `OLD` and `NEW`

    @classmethod
    def of(cls, law: Term, workspace: Workspace) -> Rescaling | None:
        decay = _unguarded(law)
        if decay.op is not TermOp.EXP or not _slope(decay.operand) > 0:
            return None
        try:
            return cls(law) if cls(law)._composes(workspace) else None
        except Undecided:
            return None

    def __call__(self, old: Term, new: Term) -> Term:
        return substitute(self.law, {OLD: old, NEW: new})

    def _composes(self, workspace: Workspace) -> bool:
        """E(u, v) · E(v, w) = E(u, w), E(u, u) = 1 and E(−∞, v) = 0; and E(−∞, −∞) is 0 or NaN."""
        scope, (u, v, w) = Scope(t.TRUE), (t.var(f"maximum {when}", Sort.REAL) for when in "uvw")

        def vanishes(term: Term) -> bool:
            number = workspace.extended.of(term, scope)
            return number.finite is t.TRUE and workspace.normal.vanishes(number.value, scope)

        both_empty = self(t.MINUS_INFINITY, t.MINUS_INFINITY)
        return (
            vanishes(t.sub(t.mul(self(u, v), self(v, w)), self(u, w)))
            and vanishes(t.sub(self(u, u), 1))
            and vanishes(self(t.MINUS_INFINITY, v))
            and (workspace.extended.of(both_empty, scope).nan is t.TRUE or vanishes(both_empty))
        )


def provided_finite(value: Term, *hidden: Term) -> Term:
    """So that the ranges see steps which the kernel computes and the closed form has not."""
    return reduce(t.add, (t.mul(t.ZERO, step) for step in hidden), value)


def _unguarded(term: Term) -> Term:
    """Without the choices that put a number in its place where a maximum is −∞."""
    if term.op is not TermOp.ITE or not term.condition.free <= {OLD, NEW}:
        return term
    compared = {side for test in comparisons_in(term.condition) for side in comparison_of(test).args}
    varying = [arm for arm in term.arms if arm.op not in (TermOp.REAL, TermOp.INF)]
    return _unguarded(varying[0]) if len(varying) == 1 and compared <= {OLD, NEW, t.MINUS_INFINITY} else term


def _slope(exponent: Term, scalings: int = 3) -> float:
    """The sign of c in c · (m − m'), or NaN.

    Not of m · c − m' · c, of which a fused multiply-add leaves a residue on every trip, even where m = m'.
    """
    exponent = _unguarded(exponent)
    if exponent.op is TermOp.SUB:
        return _SLOPES.get((_unguarded(exponent.left), _unguarded(exponent.right)), math.nan)
    varying = [arg for arg in exponent.real_args if not is_plain_constant(arg)]
    is_scaled = exponent.op in (TermOp.MUL, TermOp.NEG) or (exponent.op is TermOp.DIV and varying == [exponent.left])
    if not (scalings and is_scaled and len(varying) == 1):
        return math.nan
    (scale,) = [value_of(arg) for arg in exponent.args if arg not in varying] or [-1.0]
    is_modest = 1 / _MODEST < abs(scale) < _MODEST
    return math.copysign(1, scale) * _slope(varying[0], scalings - 1) if is_modest else math.nan
