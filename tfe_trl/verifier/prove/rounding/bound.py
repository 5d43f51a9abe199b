"""The rounding bound of one stored value, and a list of what it allowed."""

from __future__ import annotations

from collections.abc import Sequence

from tfe_trl.terms.opcodes import Opcode
from tfe_trl.terms.term import Term, TermOp, subterms
from tfe_trl.triton_ir.program import Program
from tfe_trl.verifier.intervals import is_narrow
from tfe_trl.verifier.prove.outlines import outline
from tfe_trl.verifier.prove.rounding.allowance import Allowance
from tfe_trl.verifier.prove.rounding.analysis import Analysis, Where
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.rounding.formula import Formula
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace

_KEEP_SUBNORMALS = {Opcode.ADDF, Opcode.SUBF, Opcode.MULF, Opcode.FMA, Opcode.ABSF, Opcode.POWF}  # but for libdevice


def flushes_everywhere(program: Program) -> bool:
    return any(
        (op.name in _KEEP_SUBNORMALS and op.attrs.get("libdevice")) or op.attrs.get("precision") == "tf32x3"
        for op in program.walk()
    )


def allowances(workspace: Workspace, value: Term, scope: Scope, tensor: str, index: Sequence[Term]) -> list[str]:
    """Raises `NoBound`. The ranges also meet the side conditions that the algebra took for granted."""
    ranges, problem = workspace.ranges, workspace.goal.candidate.problem
    dtype = problem.outputs[tensor].dtype
    if not (cases := ranges.fitting_cases(value, scope, dtype)):
        step, trouble = ranges.first_trouble(value, scope)
        raise NoBound(step, f"in {{}}, {trouble}")
    allowance = Allowance(ranges, Formula(workspace.goal.as_modelled(tensor, index)), problem.dtype)
    analysis, modelled = Analysis(ranges, allowance, workspace.flushes), set()
    for known in cases:
        error = analysis.of(value, Where(scope, known))
        allowance.check_result(value, error, scope, dtype)
        modelled |= {outline(rounding) for rounding in error.narrowed}
    analysis.check_presumed()
    return [_in_words(step, modelled) for step in subterms(value) if is_narrow(step) or step.op is TermOp.APPROXIMATION]


def _in_words(step: Term, modelled: set[str]) -> str:
    if step.op is TermOp.APPROXIMATION:
        return f"{outline(step.left)} stands for {outline(step.right)}, within {max(step.data):.1g}"
    how = ", as the model may round it" if outline(step) in modelled else ""
    return f"{outline(step.operand)} is rounded to {step.data}{how}"
