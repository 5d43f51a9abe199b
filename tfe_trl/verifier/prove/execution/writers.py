"""Which program, trip and lane make a store hit an element."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.prove.execution.digits import in_digits
from tfe_trl.verifier.prove.goal import for_some
from tfe_trl.verifier.prove.scope import conjuncts
from tfe_trl.verifier.prove.solver import Solver


def writer_of(
    solver: Solver, facts: Term, variables: Sequence[Term], meets: Term
) -> tuple[dict[Term, Term], Term] | None:
    """Values of a store's `variables` at which it `meets` an element, and where there are any. None if not found."""
    affine = t.and_(*[fact for fact in conjuncts(meets) if not fact.has_reals])
    writer = dict(zip(variables, _witness(solver, facts, variables, affine), strict=True))
    found = t.and_(*[t.below(writer[v], int(v.hi) + 1) for v in variables], substitute(meets, writer))
    return None if solver.possible(facts, t.and_(for_some(variables, meets), t.not_(found))) else (writer, found)


def _witness(solver: Solver, facts: Term, variables: Sequence[Term], meets: Term) -> list[Term]:
    """Each digit of a program's number mostly follows from one coordinate, where the whole number has many cases."""
    formula, digits, wholes = in_digits(meets, variables)
    if formula is not meets:
        values = solver.witness(facts, digits, formula)
        if not any(TermOp.ITE in value.ops for value in values):
            return [substitute(whole, dict(zip(digits, values, strict=True))) for whole in wholes]
    return solver.witness(facts, variables, meets)
