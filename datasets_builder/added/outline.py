"""What a formula does to reals, whatever its sizes, indices and constants."""

from __future__ import annotations

from tfe_trl.terms.term import Term, TermOp, memoised
from tfe_trl.terms.term_ops import BINDERS


@memoised
def outline(term: Term) -> int:
    """A hash."""
    if not term.uses(TermOp.READ):
        return 0
    if term.op is TermOp.READ:
        return hash(term.name)
    if term.op in BINDERS:
        return hash((term.op, outline(term.body)))
    parts = list(map(outline, term.args))
    if term.op is TermOp.ITE and not parts[0] and not all(parts[1:]):  # a mask, which some sizes make needless
        return sum(parts)
    return hash((term.op, *sorted(parts)))
