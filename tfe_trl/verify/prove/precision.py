"""The numerics rules that the text of a kernel decides: how coarsely it rounds, and in what it accumulates."""

from __future__ import annotations

from functools import cache

from tfe_trl.spec.model import Spec
from tfe_trl.terms.term import Term, subterms
from tfe_trl.verify.prove.intervals import FORMATS
from tfe_trl.verify.prove.reductions import NARROW_ACCUMULATOR

_LONGEST_NARROW_CHAIN = 2  # of additions, as in X + R + B


def lost_precision(value: Term, spec: Spec) -> str | None:
    allowed = [FORMATS[tensor.dtype] for tensor in spec.tensors.values() if tensor.dtype in FORMATS]
    for node in subterms(value) if "round" in value.ops else ():
        if node.op != "round":
            continue
        used = FORMATS[node.data]
        if not any(used.significand_bits >= f.significand_bits and used.largest >= f.largest for f in allowed):
            return f"a value is rounded to {node.data}, which is coarser than the task's dtype in precision or range"
        if _narrow_additions(node) > _LONGEST_NARROW_CHAIN:
            return NARROW_ACCUMULATOR
    return None


@cache
def _narrow_additions(term: Term) -> int:
    """The longest run of additions, ending here, whose results are each rounded to less than fp32."""
    if "round" not in term.ops or term.op not in ("round", "add", "sub", "neg", "ite"):
        return 0
    below = max(map(_narrow_additions, term.args))
    return below + (term.op == "round" and term.data != "f32" and term.args[0].op in ("add", "sub"))
