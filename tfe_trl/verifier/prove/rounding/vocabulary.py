"""Refuses a divisor or a function that the formula has no use for.

Only those can turn a last bit into an overflow, a NaN or a large error, and one that cancels over the reals gains a
kernel nothing. So the ranges and the bound are trusted only with the formula's own, in their various spellings.
"""

from __future__ import annotations

from functools import cache

from tfe_trl.terms import build as t
from tfe_trl.terms.term import BINDERS, Term, TermOp, comparison_of, memoised
from tfe_trl.verifier.intervals import factors
from tfe_trl.verifier.prove.constants import is_plain_constant, value_of
from tfe_trl.verifier.prove.numerics.forms import tensors, unshifted_tensors
from tfe_trl.verifier.prove.numerics.ranges import comparisons_in
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.rounding.formula import EXPONENTIALS, Formula
from tfe_trl.verifier.prove.rounding.matching import instances, scale_between, worst_case
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.normal import Normaliser

_AMPLIFYING = (TermOp.DIV, TermOp.SQRT, TermOp.LOG, *EXPONENTIALS)
_KEEPS_POSITIVE = (TermOp.ADD, TermOp.MUL, TermOp.DIV, TermOp.SUM, TermOp.MAX, TermOp.MIN, TermOp.ROUND, TermOp.ITE)
_NAMES = {TermOp.DIV: "a divisor", TermOp.SQRT: "a root", TermOp.LOG: "a logarithm"}


def refuse_foreign_steps(normal: Normaliser, value: Term, formula: Formula, scope: Scope) -> None:
    """Raises `NoBound`, also for a step in a comparison or a maximum, or in a product with 0."""

    def is_an_operand(term: Term, scope: Scope) -> bool:
        steps = [step.value for step in instances(formula.operands, term)]
        return not worst_case(normal, scope, lambda case: not any(scale_between(normal, term, s, case) for s in steps))

    def is_known(op: TermOp, operand: Term, scope: Scope) -> bool:
        if op in EXPONENTIALS:
            own = unshifted_tensors(operand)
            return any(own <= tensors(step.value) for step in formula.exponents) or (
                not own and operand.uses(TermOp.LOG)
            )
        if _is_of_positives(operand) and not (op is TermOp.SQRT and operand.uses(TermOp.EXP)):
            return True
        parts = [part for part in factors(_unrounded(operand)) if not is_plain_constant(part)]
        is_of_parts = op is TermOp.DIV and all(_unrounded(part).op is TermOp.SQRT for part in parts)
        return is_of_parts or is_an_operand(operand, scope)

    @cache
    def visit(term: Term, scope: Scope) -> None:
        if not term.uses(*_AMPLIFYING) or is_plain_constant(term):
            return
        if term.op in BINDERS:
            inner, body = scope.open(term)
            return visit(body, inner)
        if term.op is TermOp.ITE:
            for side in (side for test in comparisons_in(term.condition) for side in comparison_of(test).args):
                visit(side, scope)
            for arm, fact in zip(term.arms, (term.condition, t.not_(term.condition)), strict=True):
                visit(arm, scope.assume(fact) if term.is_masked else scope)
            return None
        operands = term.args[:1] if term.op is TermOp.APPROXIMATION else term.real_args
        for operand in operands:
            visit(operand, scope)
        if (
            term.op in _AMPLIFYING
            and not is_plain_constant(operands[-1])
            and not is_known(term.op, operands[-1], scope)
        ):
            name = _NAMES.get(term.op, "an exponential")
            raise NoBound(term, f"{{}} has {name} that the formula has no use for")
        return None

    visit(value, scope)


def _unrounded(term: Term) -> Term:
    return _unrounded(term.operand) if term.op is TermOp.ROUND else term


@memoised
def _is_of_positives(term: Term) -> bool:
    """Exponentials, counts and constants, such as a softmax's total, 1 + exp(x) or the length of a row."""
    if term.op is TermOp.EXP or (term.op is TermOp.MUL and t.ZERO in term.args):
        return True
    if term.op is TermOp.TO_REAL:
        return True
    if is_plain_constant(term):
        return value_of(term) >= 0
    if term.op is TermOp.APPROXIMATION:
        return _is_of_positives(term.left)
    is_chosen_by_data = term.op is TermOp.ITE and not term.is_masked and not any(a.uses(TermOp.EXP) for a in term.arms)
    return term.op in _KEEPS_POSITIVE and not is_chosen_by_data and all(map(_is_of_positives, term.real_args))
