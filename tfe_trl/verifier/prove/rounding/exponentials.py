"""Exponentials of one score cancel in the algebra, as between attention's weights and their total.

The formula lets a score err by roundings of its terms, which at large scores is a large factor in a weight. That is
harmless only if every exponential of the score has the same error.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.verifier.prove.goal import twins
from tfe_trl.verifier.prove.numerics.forms import core, ingredients, with_places
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.numerics.residue import residue
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.coordinates import indices

_HARMLESS_RESIDUE = 2.0**-8


class _Use(NamedTuple):
    exponent: Term
    scope: Scope
    places: dict[tuple[str, int], set[Term]]  # the indices of its score, by tensor and axis


class Exponentials:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges, self._solver = ranges, ranges.normal.state.solver
        self._uses: list[_Use] = []

    def note(self, power: Term, terms: Term, scope: Scope) -> None:
        """`terms` are those on which its exponent errs. Raises `NoBound`."""
        use = _Use(power.operand, scope, defaultdict(set))
        for tensor, axis, index in indices(terms):
            use.places[tensor, axis].add(index)
        for other in self._uses:
            if use.places.keys() & other.places.keys() and not self._err_alike(use, other) and self._meet(use, other):
                raise NoBound(power, "{} must cancel with an exponential of the same score that is rounded otherwise")
        self._uses.append(use)

    def _err_alike(self, a: _Use, b: _Use) -> bool:
        if core(with_places(a.exponent)) is core(with_places(b.exponent)):
            return True
        sources = [{each.form for member in ingredients(use.exponent) for each in member} for use in (a, b)]
        if sources[0] != sources[1]:
            return False
        largest = max(residue(use.exponent, use.scope, self._ranges, trusts_constants=False) for use in (a, b))
        return largest <= _HARMLESS_RESIDUE

    def _meet(self, a: _Use, b: _Use) -> bool:
        """Whether both may be of the same elements. Loops over different keys are not."""
        other = twins(b.scope.bound)
        same = [
            t.or_(*[t.eq(i, substitute(j, other)) for i in a.places[place] for j in b.places[place]])
            for place in a.places.keys() & b.places.keys()
        ]
        return self._solver.possible(a.scope.facts, t.and_(substitute(b.scope.facts, other), *same))
