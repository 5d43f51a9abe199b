"""Finds the roundings that a kernel shares with the model.

They are no error if the kernel equals the formula with those same roundings in it. So a step that is rounded for one
use and not for another, or twice, or at another scale, gets no licence.
"""

from __future__ import annotations

from functools import cache

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.verifier.intervals import FORMATS
from tfe_trl.verifier.prove.constants import is_a_power_of_two
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.forms import forms, tensors
from tfe_trl.verifier.prove.rounding.formula import Formula
from tfe_trl.verifier.prove.rounding.matching import instances, scale_between, worst_case
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.equality import Equality
from tfe_trl.verifier.prove.values.normal import Normaliser


def with_the_models_roundings(
    normal: Normaliser, value: Term, formula: Formula, scope: Scope
) -> tuple[Term, Term] | None:
    """The kernel's value and the formula, with those roundings marked in both. None if there are none."""
    dtype = normal.state.goal.candidate.problem.dtype
    least_scale = 1 if FORMATS[dtype].least_normal > FORMATS["f32"].least_normal else 0  # or it would underflow sooner
    spellings: dict[object, set[object]] = {}  # for each step of the model, how the kernel computes it

    def is_the_models(rounding: Term, scope: Scope) -> bool:
        candidates = [
            step.value for step in instances(formula.narrow, rounding) if tensors(step.value) == tensors(rounding)
        ]
        matched = set()

        def misses(case: Scope) -> bool:
            if normal.is_an_input(normal.of(rounding, case), dtype):  # as when masks leave one term, or a factor of 1
                return False
            scales = ((scale_between(normal, rounding, step, case), step) for step in candidates)
            exact = {step: abs(scale.data) for scale, step in scales if scale and is_a_power_of_two(scale)}
            nearest = min(exact, key=lambda step: max(exact[step], 1 / exact[step]), default=None)
            if nearest is None or exact[nearest] < least_scale:
                return True
            matched.add(forms(nearest) or nearest)
            return False

        if (not candidates and TermOp.ITE not in rounding.ops) or worst_case(normal, scope, misses):
            return False
        for step in matched:
            spellings.setdefault(step, set()).add(forms(rounding) or rounding)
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
        rebuilt = t.rebuild(term, [marked(arg, scope) for arg in term.args])
        is_shared = term.op is TermOp.ROUND and term.data == dtype and is_the_models(term, scope)
        return _as_modelled(rebuilt) if is_shared else rebuilt

    computed = marked(value, scope)
    # Two ways to compute a step differ in their last bits, and so may round to different neighbours.
    if TermOp.MODELLED not in computed.ops or any(len(ways) > 1 for ways in spellings.values()):
        return None
    meant = rewrite(formula.result, TermOp.ROUND, lambda r: _as_modelled(r) if forms(r.operand) in spellings else r)
    return None if any(Equality(normal, computed, meant).differences(scope)) else (computed, meant)


def _as_modelled(rounding: Term) -> Term:
    return make(TermOp.MODELLED, Sort.REAL, rounding.args, rounding.data)
