"""A rounded comparison at a knee counts as the real one, and the few roundings that this may cost are charged."""

from __future__ import annotations

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.verifier.prove.rounding.error import MOST_RELATIVE, Gap
from tfe_trl.verifier.prove.values.knees import knee_of


def with_real_knees(value: Term) -> Term:
    def marked(choice: Term) -> Term:
        knee = knee_of(choice) if choice.condition.op is TermOp.GUESS else None
        if knee is None or knee.gap > MOST_RELATIVE:
            return choice
        return make(TermOp.APPROXIMATION, Sort.REAL, (knee.strict, knee.strict, t.ZERO), Gap(relative=knee.gap))

    # Two knees may become one term, and a maximum of one would then be taken to bound the other.
    return rewrite(value, TermOp.ITE, marked) if TermOp.GUESS in value.ops and TermOp.MAXOF not in value.ops else value
