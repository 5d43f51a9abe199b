"""The factor that carries a sum from one running maximum to the next, such as exp(m − m')."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp
from tfe_trl.verifier.prove.rounding.laws import roundings_of_rescaling
from tfe_trl.verifier.prove.scope import Scope, Undecided
from tfe_trl.verifier.prove.workspace import Workspace

OLD, NEW = t.var("old maximum", Sort.REAL), t.var("new maximum", Sort.REAL)


class Rescaling(NamedTuple):
    """An exponential of the maxima's difference. It only shrinks a total, so none on the way is out of range."""

    law: Term  # over `OLD` and `NEW`
    roundings: float

    @classmethod
    def of(cls, law: Term, workspace: Workspace) -> Rescaling | None:
        if law.free != {OLD, NEW} or law.uses(TermOp.ROUND, TermOp.HOLE, TermOp.READ):
            return None
        try:
            rescaling = cls(law, roundings_of_rescaling(workspace, law))
            return rescaling if math.isfinite(rescaling.roundings) and rescaling._composes(workspace) else None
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
