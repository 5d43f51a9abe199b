"""When a rounded part may be read as an input, which is the same float in every use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfe_trl.spec.problem import Input
from tfe_trl.verifier.prove.fusion import differs_between_threads
from tfe_trl.verifier.prove.numerics.forms import form_of, with_places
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
