"""When a rounded part may be read as an input, which is the same float in every use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfe_trl.spec.problem import Input
from tfe_trl.terms.term import BINDERS, Term
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.fusion import differs_between_threads
from tfe_trl.verifier.prove.numerics.forms import form_of, tensors, with_places
from tfe_trl.verifier.prove.parts.members import Pair
from tfe_trl.verifier.prove.scope import Scope


class Copy(NamedTuple):
    """One step of a kernel that computes the part."""

    pairs: list[Pair]
    scope: Scope


def is_one_float(copies: Sequence[Copy], inputs: Mapping[str, Input]) -> bool:
    members = [pair.own for copy in copies for pair in copy.pairs]
    if any(differs_between_threads(member, inputs, by_underflow=True) for member in members):
        return False
    if len(copies) == 1 and not copies[0].scope.bound:
        return True
    forms = {form_of(with_places(member)) for member in members}
    return len(forms) == 1 and not forms.pop().free


def is_used_once(name: str, value: Term) -> bool:
    """And alike by all the lanes of a reduction, so that no two copies of it can cancel."""

    @cache
    def is_once(step: Term, lanes: frozenset[Term]) -> bool:
        if not (holders := [arg for arg in step.args if name in tensors(arg)]):
            return True
        holder, *more = holders
        if step.op in BINDERS:
            return not more and is_once(holder, lanes | {step.variable})
        is_a_fill = step.is_masked and any(map(is_constant, step.arms))
        is_alike = is_a_fill or all(arg is holder or arg.free.isdisjoint(lanes) for arg in step.args)
        return not more and is_alike and is_once(holder, lanes)

    return is_once(value, frozenset())
