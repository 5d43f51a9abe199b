"""Numbers that a kernel divides up into coordinates, as those digits. The solver stalls on the divisions."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp, subterms
from tfe_trl.terms.term_ops import INTEGER_DIVISIONS
from tfe_trl.verifier.prove.goal import counter


def dividends(terms: Sequence[Term], variables: Sequence[Term]) -> list[Term]:
    """The divisions by a constant of something that these variables move, innermost first."""
    nodes = [node for term in terms for node in subterms(term) if node.op in INTEGER_DIVISIONS]
    return [n for n in reversed(nodes) if n.right.op is TermOp.INT and not n.left.free.isdisjoint(variables)]


def in_digits(formula: Term, variables: Sequence[Term]) -> tuple[Term, list[Term], list[Term]]:
    """The formula over digits, those digits, and each of the variables in them."""
    digits, wholes = list(variables), list(variables)
    while divisions := [d for d in dividends([formula], digits) if d.left in digits and d.right.data > 1]:
        number, base = max(divisions, key=lambda division: division.right.data).args
        high = counter(f"{number.name} // {base.data}", t.integer(int(number.hi) // base.data + 1))
        low = counter(f"{number.name} % {base.data}", base)
        whole = t.add(t.mul(high, base), low)
        formula = t.and_(substitute(formula, {number: whole}), t.le(whole, int(number.hi)))
        digits = [v for v in (*digits, high, low) if v is not number and v.op is TermOp.VAR]
        wholes = [substitute(each, {number: whole}) for each in wholes]
    return formula, digits, wholes
