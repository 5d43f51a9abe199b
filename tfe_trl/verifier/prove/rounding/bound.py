"""The rounding bound of one stored value, and a list of what it allowed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.triton_ir.program import Program
from tfe_trl.verifier.intervals import Interval, hull, is_narrow
from tfe_trl.verifier.prove.numerics.ranges import Known
from tfe_trl.verifier.prove.outlines import outline
from tfe_trl.verifier.prove.rounding.allowance import Allowance
from tfe_trl.verifier.prove.rounding.analysis import Analysis
from tfe_trl.verifier.prove.rounding.arithmetic import Where
from tfe_trl.verifier.prove.rounding.error import Carried, NoBound, worse
from tfe_trl.verifier.prove.rounding.factors import refuse_parts_of_factors
from tfe_trl.verifier.prove.rounding.formula import Formula
from tfe_trl.verifier.prove.rounding.modelled import with_the_models_roundings
from tfe_trl.verifier.prove.rounding.precisions import refuse_dots_of_two_precisions
from tfe_trl.verifier.prove.rounding.vocabulary import refuse_foreign_steps
from tfe_trl.verifier.prove.rounding.weights import check_underflow
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace

_KEEP_SUBNORMALS = {Opcode.ADDF, Opcode.SUBF, Opcode.MULF, Opcode.FMA, Opcode.ABSF, Opcode.POWF}  # but for libdevice
_EXACT = {TermOp.READ, TermOp.TO_REAL, TermOp.ITE, TermOp.NEG, TermOp.ABS, *EXTREMA}


def flushes_everywhere(program: Program) -> bool:
    return any(
        (op.name in _KEEP_SUBNORMALS and op.attrs.get("libdevice"))
        or op.attrs.get("precision") == "tf32x3"
        or op.name is Opcode.ATOMIC
        for op in program.walk()
    )


class Bound(NamedTuple):
    allowed: list[str]
    interval: Interval
    error: Carried


def allowances(workspace: Workspace, value: Term, scope: Scope, tensor: str, index: Sequence[Term]) -> list[str]:
    """Raises `NoBound`."""
    dtype = workspace.goal.candidate.outputs[tensor].dtype
    if not DTYPES[dtype].is_float:
        _refuse_inexact_steps(value, workspace.flushes)
        return []
    return bound_of(workspace, value, workspace.goal.as_modelled(tensor, index), scope, dtype).allowed


def bound_of(workspace: Workspace, value: Term, modelled: Term, scope: Scope, dtype: str) -> Bound:
    """Raises `NoBound`. The ranges also meet the side conditions that the algebra took for granted."""
    ranges = workspace.ranges
    if not (cases := ranges.fitting_cases(value, scope, dtype)):
        step, trouble = ranges.first_trouble(value, scope)
        raise NoBound(step, f"in {{}}, {trouble}")
    formula = Formula(modelled)
    written, interval = value, hull(ranges.at(value, scope, known) for known in cases)
    try:
        analysis = _bounded(workspace, value, formula, scope, cases, dtype)
    except NoBound:
        if not (found := with_the_models_roundings(workspace.normal, value, formula, scope)):
            raise
        value, analysis = found[0], _bounded(workspace, found[0], Formula(found[1]), scope, cases, dtype)
    refuse_foreign_steps(workspace.normal, written, formula, scope)
    refuse_parts_of_factors(workspace.normal, written, formula.result, scope)
    refuse_dots_of_two_precisions(written, formula.result)
    ranges.sharpener.presumed.clear()
    entering = {outline(rounding) for rounding in analysis.entering_dots}
    allowed = [words for step in subterms(value) if (words := _in_words(step, entering))]
    error = reduce(worse, (analysis.of(value, Where(scope, known)) for known in cases))
    return Bound(allowed, interval, Carried(error.steps, error.bias, error.underflow))


def _refuse_inexact_steps(value: Term, flushes: bool) -> None:
    """An integer or a boolean must be matched exactly, so no float that decides it may be rounded."""
    for step in subterms(value):
        if step.op is TermOp.REAL:
            is_exact = abs(step.data) < 2**127 and float(np.float32(step.data)) == step.data
        else:
            is_exact = step.sort is not Sort.REAL or (step.op in _EXACT and not flushes)
        if not is_exact:
            raise NoBound(step, "{} may be rounded, and an output that is no float must be exact")


def _bounded(
    workspace: Workspace, value: Term, formula: Formula, scope: Scope, cases: list[Known], dtype: str
) -> Analysis:
    allowance = Allowance(workspace.ranges, formula, workspace.goal.candidate.problem.dtype, value)
    analysis = Analysis(workspace.ranges, allowance, workspace.flushes)
    for known in cases:
        allowance.check_result(value, analysis.of(value, Where(scope, known)), scope, dtype)
    analysis.check_presumed()
    if analysis.leaves_out_underflow:
        check_underflow(workspace.ranges, value, scope, formula.weighted)
    return analysis


def _in_words(step: Term, entering_dots: set[str]) -> str | None:
    if step.op is TermOp.APPROXIMATION:
        return f"{outline(step.left)} stands for {outline(step.right)}, within {max(step.data):.1g}"
    if step.op is not TermOp.MODELLED and not is_narrow(step):
        return None
    how = ", as in the model" if step.op is TermOp.MODELLED else " for a dot" if outline(step) in entering_dots else ""
    return f"{outline(step.operand)} is rounded to {step.data}{how}"
