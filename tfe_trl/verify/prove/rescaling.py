"""The factor that carries a sum from one running maximum to the next, such as exp(m − m')."""

from __future__ import annotations

from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term
from tfe_trl.verify.prove.floats import MINUS_INFINITY
from tfe_trl.verify.prove.scope import Scope, Undecided
from tfe_trl.verify.prove.workspace import Workspace

OLD, NEW = t.var("old maximum", Sort.REAL), t.var("new maximum", Sort.REAL)


class Rescaling(NamedTuple):
    law: Term  # over OLD and NEW

    def __call__(self, old: Term, new: Term) -> Term:
        return substitute(self.law, {OLD: old, NEW: new})

    def composes(self, workspace: Workspace) -> bool:
        """E(u, v) · E(v, w) = E(u, w), E(u, u) = 1 and E(−∞, v) = 0; and E(−∞, −∞) is 0 or NaN."""
        if self.law.free != {OLD, NEW} or not self.law.ops.isdisjoint(("round", "hole", "read")):
            return False
        scope, u, v, w = Scope(t.TRUE), OLD, NEW, t.var("newer maximum", Sort.REAL)

        def vanishes(term: Term) -> bool:
            number = workspace.extended.of(term, scope)
            return number.finite is t.TRUE and workspace.algebra.is_zero(workspace.normal.of(number.value, scope))

        both_empty = self(MINUS_INFINITY, MINUS_INFINITY)
        try:
            return (
                vanishes(t.sub(t.mul(self(u, v), self(v, w)), self(u, w)))
                and vanishes(t.sub(self(u, u), 1))
                and vanishes(self(MINUS_INFINITY, v))
                and (workspace.extended.of(both_empty, scope).nan is t.TRUE or vanishes(both_empty))
            )
        except Undecided:
            return False
