"""Where the formula multiplies sums that may cancel, a kernel must take those sums whole.

The product's magnitude is that of the sums multiplied out, which is far more than the model's own error, and would
leave room for other terms to cancel.
"""

from __future__ import annotations

from functools import cache

from tfe_trl.terms.term import Term, TermOp, memoised, unbound_subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.rounding.matching import scale_between, worst_case
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.normal import Normaliser

_SUMS = (TermOp.ADD, TermOp.SUB, TermOp.SUM)
_LINEAR = (*_SUMS, TermOp.NEG, TermOp.ROUND, TermOp.MUL, TermOp.DIV)


def refuse_parts_of_factors(normal: Normaliser, value: Term, formula: Term, scope: Scope) -> None:
    """Raises `NoBound`."""
    steps = list(unbound_subterms(formula))
    if not any(step.op is TermOp.MUL and all(map(_has_a_bare_sum, step.args)) for step in steps):
        return
    wholes = [step for step in steps if is_a_linear_sum(step)]
    summed = frozenset().union(*map(tensors, wholes))

    def is_whole(step: Term, case: Scope) -> bool:
        return any(scale_between(normal, step, whole, case) for whole in wholes)

    @cache
    def visit(step: Term) -> None:
        if summed.isdisjoint(tensors(step)):
            return
        if not step.reads_a_real and not (step.op in _SUMS and is_linear(step)):
            for operand in step.args[:1] if step.op is TermOp.APPROXIMATION else step.real_args:
                visit(operand)
        elif worst_case(normal, scope, lambda case: not is_whole(step, case)):
            raise NoBound(step, "{} is only a part of a sum that the formula multiplies")

    visit(value)


def is_a_linear_sum(step: Term) -> bool:
    return step.op in _SUMS and TermOp.SUM in step.ops and is_linear(step)


@memoised
def _has_a_bare_sum(step: Term) -> bool:
    """Outside functions and divisors."""
    if step.op is TermOp.SUM:
        return is_linear(step)
    is_open = step.op in (*_LINEAR, TermOp.ITE, TermOp.ABS, *EXTREMA)
    return is_open and any(map(_has_a_bare_sum, step.real_args[: 1 if step.op is TermOp.DIV else None]))


@memoised
def is_linear(step: Term) -> bool:
    """In each tensor, with no product of sums."""
    if step.reads_a_real or is_constant(step):
        return True
    if step.op is TermOp.MUL and tensors(step.left) & tensors(step.right):
        return False
    if step.op is TermOp.MUL and all(TermOp.SUM in arg.ops for arg in step.args):
        return False
    is_open = step.is_masked or (step.op in _LINEAR and (step.op is not TermOp.DIV or is_constant(step.right)))
    return is_open and all(map(is_linear, step.real_args))
