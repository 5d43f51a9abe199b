"""A choice that floats make among a sum's terms. There are no cases under a sum, so each side is an atom, 1 or 0."""

from __future__ import annotations

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace
from tfe_trl.terms.term import Term, TermOp, subterms, unbound_subterms
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values import algebra as poly
from tfe_trl.verifier.prove.values.algebra import Algebra, Exponent, Polynomial, atom, minus, plus, scaled
from tfe_trl.verifier.prove.values.sums import Normalise

_SIDES = (t.ONE, t.ZERO), (t.ZERO, t.ONE)


def is_a_side(base: Term) -> bool:
    return base.op is TermOp.ITE and base.arms in _SIDES


def by_sides(choice: Term, scope: Scope, algebra: Algebra, normalised: Normalise) -> Polynomial | None:
    """None unless a sum moves its comparison, and both arms are defined on both sides."""
    test = choice.condition
    if not test.compares_reals or test.op is TermOp.EQ or test.free.isdisjoint(scope.bound) or _is_partial(choice):
        return None
    # As `gap < 0`, of which `a ≤ b` is the other side.
    order = 1 if test.op is TermOp.LT else -1
    gap, arms = minus(*(normalised(x, scope) for x in test.args[::order])), choice.arms[::order]
    if poly.to_term(gap).free.isdisjoint(scope.bound):
        return None
    below = t.lt(poly.to_term(scaled(gap, 1 / abs(poly.leading_coefficient(gap)))), t.ZERO)

    def power(base: Term, exponent: Exponent) -> Polynomial:
        """|x|² is x²."""
        is_a_square = base.op is TermOp.ABS and exponent % 2 == 0
        return algebra.power(normalised(base.operand, scope), exponent) if is_a_square else atom(base, exponent)

    return plus(*[
        scaled(algebra.product([atom(t.ite(below, *side)), *(power(*each) for each in monomial)]), coefficient)
        for side, arm in zip(_SIDES, arms, strict=True)
        for monomial, coefficient in normalised(arm, scope).items()
    ])  # fmt: skip


def by_flag(step: Term, scope: Scope, algebra: Algebra, normalised: Normalise) -> Polynomial | None:
    """Likewise for a choice or a conversion of a loaded 0 or 1, such as a mask's element, that a sum moves."""
    test = step.args[0]
    flags = [node for node in subterms(test) if node.op is TermOp.READ] if TermOp.READ in test.ops else []
    if len(flags) != 1 or (flags[0].lo, flags[0].hi) != (0, 1) or flags[0].free.isdisjoint(scope.bound):
        return None
    if _is_partial(step) or flags[0] not in unbound_subterms(step):
        return None
    arms = (replace(step, {flags[0]: t.integer(bit)}) for bit in (0, 1))
    sides = (atom(t.ite(t.eq(flags[0], 0), *side)) for side in _SIDES)
    return plus(*[algebra.times(side, normalised(arm, scope)) for side, arm in zip(sides, arms, strict=True)])


def _is_partial(term: Term) -> bool:
    divides = (not is_constant(node.right) for node in subterms(term) if node.op is TermOp.DIV)
    powers = (node.data < 0 or node.data.denominator > 1 for node in subterms(term) if node.op is TermOp.POWER)
    return term.uses(TermOp.SQRT, TermOp.LOG) or any(divides) or any(powers)
