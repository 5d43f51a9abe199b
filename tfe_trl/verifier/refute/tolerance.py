"""How far a right kernel may be from the spec: the model's own roundings, and those that any kernel may add."""

from __future__ import annotations

from tfe_trl.spec.problem import Problem
from tfe_trl.terms.dtypes import TF32
from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.verifier.intervals import is_a_dot
from tfe_trl.verifier.refute.formats import roundoff, smallest

HARMLESS_GAP = 2.0**-50  # absolute, in an output
_MARGIN = 2.0  # since the formula's error is an estimate, and rounding toward zero loses twice as much
_FREE_ROUNDINGS = 5  # to the task's dtype, relative to the result, with that of the store
_FREE_SPACINGS = 4  # of the output's subnormals
_PEAK_SHARE = 2.0**-18  # of a program's largest result: an error that is let off in any element


def with_roundings(problem: Problem, output: str) -> Term:
    """The formula as the model rounds it before the store, with the operands of attention's two dots rounded too."""

    def rounded(term: Term, dtype: str = problem.dtype) -> Term:
        return make(TermOp.ROUND, Sort.REAL, (term,), dtype)

    def score(dot: Term) -> Term:
        return make(TermOp.SUM, Sort.REAL, (dot.variable, dot.count, rounded(dot.body)))

    def weight(exponential: Term) -> Term:
        return rounded(rewrite(exponential, TermOp.SUM, score)) if TermOp.SUM in exponential.ops else exponential

    def in_tf32(total: Term) -> Term:
        body = rounded(rounded(total.body, TF32.name), TF32.name) if is_a_dot(total) else total.body
        return make(TermOp.SUM, Sort.REAL, (total.variable, total.count, body))

    formula = problem.as_modelled(output)
    formula = rewrite(formula, TermOp.SUM, in_tf32) if problem.allows_tf32 else formula
    unstored = formula.operand if formula.op is TermOp.ROUND else formula
    return rewrite(unstored, TermOp.SUM, lambda total: rewrite(total, TermOp.EXP, weight))


def tolerance(problem: Problem, output: str, expected: Array, error: Array) -> Array:
    """For results of one program, to which the formula's steps may add `error`."""
    size = abs(expected)
    free = _FREE_ROUNDINGS * roundoff(problem.dtype) * size + _FREE_SPACINGS * smallest(problem.outputs[output].dtype)
    return _MARGIN * error + free + (_PEAK_SHARE * size.max(initial=0.0) + HARMLESS_GAP)
