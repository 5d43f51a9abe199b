"""Finds the roundings that a kernel shares with the model.

They are no error if the kernel equals the formula with those same roundings in it. So a step that is rounded for one
use and not for another, or twice, or at another scale, gets no licence.
"""

from __future__ import annotations

from functools import cache

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace, rewrite
from tfe_trl.terms.term import BINDERS, Sort, Term, TermOp, make, unbound_subterms
from tfe_trl.terms.term_ops import ARITHMETIC
from tfe_trl.verifier.intervals import FORMATS, is_exact
from tfe_trl.verifier.prove.constants import is_a_power_of_two, is_constant
from tfe_trl.verifier.prove.fusion import differs_between_threads
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.forms import form_of, tensors, with_places
from tfe_trl.verifier.prove.rounding.formula import Formula
from tfe_trl.verifier.prove.rounding.matching import instances, scale_between, varies_in_a_sum, worst_case
from tfe_trl.verifier.prove.scope import Scope, truth
from tfe_trl.verifier.prove.values.equality import Equality
from tfe_trl.verifier.prove.values.normal import Normaliser

_KEEP_ZERO = (TermOp.DIV, TermOp.NEG, TermOp.ROUND, TermOp.TANH, TermOp.ERF)


def with_the_models_roundings(
    normal: Normaliser, value: Term, formula: Formula, scope: Scope
) -> tuple[Term, Term] | None:
    """The kernel's value and the formula, with those roundings marked in both. None if there are none."""
    dtype = normal.state.goal.candidate.problem.dtype
    least_scale = 1 if FORMATS[dtype].least_normal > FORMATS["f32"].least_normal else 0  # or it would underflow sooner
    spellings: dict[Term, set[Term]] = {}  # for each step of the model, how the kernel computes it

    def is_the_models(rounding: Term, with_marks: Term, scope: Scope) -> bool:
        candidates = [
            step.value for step in instances(formula.narrow, rounding) if tensors(step.value) == tensors(rounding)
        ]
        matched = []

        def misses(case: Scope) -> bool:
            if normal.is_an_input(normal.of(with_marks, case), dtype):  # as when masks leave one term
                return not is_exact(_taken(rounding.operand, normal, case))
            scales = ((scale_between(normal, rounding, step, case), step) for step in candidates)
            exact = {step: abs(scale.data) for scale, step in scales if scale and is_a_power_of_two(scale)}
            nearest = min(exact, key=lambda step: max(exact[step], 1 / exact[step]), default=None)
            if nearest is None or exact[nearest] < least_scale:
                return True
            # One operation on inputs breaks ties as the model does.
            taken = _taken(rounding.operand, normal, case) if _is_one_operation(nearest) else rounding
            matched.append((form_of(nearest), form := form_of(with_places(taken))))
            return varies_in_a_sum(taken, form, nearest, case) or _is_one_operation(nearest) != _is_one_operation(taken)

        if (not candidates and TermOp.ITE not in rounding.ops) or worst_case(normal, scope, misses):
            return False
        if differs_between_threads(rounding, normal.state.goal.candidate.inputs):  # one spelling, but several floats
            return False
        for step, spelling in matched:
            spellings.setdefault(step, set()).add(spelling)
        return True

    @cache
    def marked(term: Term, scope: Scope) -> Term:
        if term.sort is not Sort.REAL or TermOp.ROUND not in term.ops or is_peak(term):
            return term
        scope = scope.about(term)
        if term.op is TermOp.SUM:
            inner, body = scope.open(term)
            return t.binder(term.op, inner.variables[0], term.count, marked(body, inner), term.data)
        if term.is_masked:
            sides = term.condition, t.not_(term.condition)
            return t.ite(term.condition, *(marked(a, scope.assume(s)) for a, s in zip(term.arms, sides, strict=True)))
        if term.op is TermOp.APPROXIMATION:  # the algebra sees only the roundings in what is meant
            return replace(term, {step: marked(step, scope) for step in unbound_subterms(term.right)})
        rebuilt = t.rebuild(term, [marked(arg, scope) for arg in term.args])
        is_shared = term.op is TermOp.ROUND and term.data == dtype and is_the_models(term, rebuilt, scope)
        return _as_modelled(rebuilt) if is_shared else rebuilt

    computed = marked(value, scope)
    # Two ways to compute a step differ in their last bits, and so may round to different neighbours.
    if TermOp.MODELLED not in computed.ops or any(len(ways) > 1 for ways in spellings.values()):
        return None
    meant = rewrite(formula.result, TermOp.ROUND, lambda r: _as_modelled(r) if form_of(r.operand) in spellings else r)
    return None if any(Equality(normal, computed, meant).differences(scope)) else (computed, meant)


def _is_one_operation(step: Term) -> bool:
    def is_given(operand: Term) -> bool:
        if operand.op is TermOp.NEG:
            return is_given(operand.operand)
        return operand.op is TermOp.READ or is_constant(operand)

    return (
        _is_one_operation(step.operand)
        if step.op is TermOp.NEG
        else step.op in ARITHMETIC and all(map(is_given, step.args))
    )


def _taken(term: Term, normal: Normaliser, case: Scope) -> Term:
    """Without what masks leave out, and the steps that that makes idle."""

    @cache
    def taken(step: Term) -> Term:
        if step.is_masked:
            return taken(step.then if truth(normal.state.solver, case, step.condition) else step.otherwise)
        if step.op in BINDERS or step.sort is not Sort.REAL or step.op is TermOp.READ or not step.args:
            return step
        operands = [taken(arg) for arg in step.args]
        if step.op in (TermOp.ADD, TermOp.SUB) and t.ZERO in operands:
            return operands[operands[0] is t.ZERO]  # a sign is no part of a form
        if step.op is TermOp.MUL and t.ONE in operands:
            return operands[operands[0] is t.ONE]
        if (step.op is TermOp.MUL and t.ZERO in operands) or (step.op in _KEEP_ZERO and operands[0] is t.ZERO):
            return t.ZERO
        is_idle = step.op is TermOp.ROUND and operands[0].reads_a_real
        return operands[0] if is_idle else t.rebuild(step, operands)

    return taken(term)


def _as_modelled(rounding: Term) -> Term:
    return make(TermOp.MODELLED, Sort.REAL, rounding.args, rounding.data)
