"""The numerics rules that the text of a kernel decides: how it rounds, accumulates and cancels."""

from __future__ import annotations

from tfe_trl.spec.model import Spec
from tfe_trl.terms.term import Term, memoised, subterms
from tfe_trl.verify.prove.execution.reductions import NARROW_ACCUMULATOR
from tfe_trl.verify.prove.numerics.intervals import FORMATS, is_narrow

_LONGEST_NARROW_CHAIN = 3  # of additions, as in (X + R − mean) · W + B
_PASSES_ON = ("neg", "abs", "ite", "mul", "div", "min", "max")


def lost_precision(value: Term, spec: Spec, cancellations: set[Term]) -> str | None:
    if cancellations and not cancellations.isdisjoint(subterms(value)):
        return "a term that is added and taken away again may swamp the result"
    dtypes = [tensor.dtype for name, tensor in spec.tensors.items() if name not in spec.scratch]
    allowed = [FORMATS[dtype] for dtype in dtypes if dtype in FORMATS]
    for node in subterms(value) if "round" in value.ops else ():
        if node.op != "round":
            continue
        used = FORMATS[node.data]
        if not any(used.significand_bits >= f.significand_bits and used.largest >= f.largest for f in allowed):
            return f"a value is rounded to {node.data}, which is coarser than the task's dtype in precision or range"
        if _narrow_additions(node) > _LONGEST_NARROW_CHAIN or _adds_partial_sums(node):
            return NARROW_ACCUMULATOR
    return None


def _is_narrow_addition(term: Term) -> bool:
    return is_narrow(term) and _adds(term.args[0])


@memoised
def _adds(term: Term) -> bool:
    return term.op in ("add", "sub") or (term.op in _PASSES_ON and any(map(_adds, term.args)))


@memoised
def _narrow_additions(term: Term) -> int:
    """The longest run of additions, ending here, whose results are each rounded to less than fp32."""
    if "round" not in term.ops or term.op not in (*_PASSES_ON, "round", "add", "sub"):
        return 0
    return max(map(_narrow_additions, term.args)) + _is_narrow_addition(term)


def _adds_partial_sums(term: Term) -> bool:
    """As in bf16(bf16(Σ a) + Σ b)."""
    if not is_narrow(term) or term.args[0].op != "add":
        return False
    operands = term.args[0].args
    return any(x.op == "round" for x in operands) and all(
        (x.args[0] if x.op == "round" else x).op == "sum" for x in operands
    )
