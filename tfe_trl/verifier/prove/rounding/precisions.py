"""Where the formula uses a dot's results more than once, as a log-softmax does, they must have one precision.

The model's errors cancel between those uses, so it may be accurate even in tf32.
"""

from __future__ import annotations

from tfe_trl.terms.dtypes import TF32
from tfe_trl.terms.term import Term, TermOp, memoised, subterms
from tfe_trl.verifier.intervals import factors, is_a_dot, unmasked
from tfe_trl.verifier.prove.numerics.forms import tensors
from tfe_trl.verifier.prove.rounding.error import NoBound


def refuse_dots_of_two_precisions(value: Term, formula: Term) -> None:
    """Raises `NoBound`."""
    dots = list(filter(_is_an_innermost_dot, subterms(value)))
    finer = {tensors(dot) for dot in dots if not _is_in_tf32(dot)}
    for dot in filter(_is_in_tf32, dots):
        if tensors(dot) in finer and _uses(formula, tensors(dot)) > 1:
            raise NoBound(dot, "{} is in tf32 here and not elsewhere, so its errors would not cancel")


def _is_an_innermost_dot(step: Term) -> bool:
    return step.height == 1 and is_a_dot(step)


def _is_in_tf32(dot: Term) -> bool:
    return any(x.op is TermOp.ROUND and x.data == TF32.name for x in factors(unmasked(dot.body)))


@memoised
def _uses(step: Term, names: frozenset[str]) -> int:
    """Of dots of these tensors."""
    if _is_an_innermost_dot(step):
        return int(tensors(step) == names)
    return sum(_uses(arg, names) for arg in step.args if arg.height)
