"""Steps that keep the better of two pairs of a value and an index, as in an argmax.

Such a step only compares and chooses. So what it does in each order of the values and of the indices is all it does.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of

_MOST_MASKS = 3
_ORDERS = -1, 0, 1
_RULES: dict[TermOp, Callable[..., int]] = {
    TermOp.LT: operator.lt,
    TermOp.LE: operator.le,
    TermOp.EQ: operator.eq,
    TermOp.MIN: min,
    TermOp.MAX: max,
    TermOp.NOT: operator.not_,
    TermOp.AND: lambda *parts: all(parts),
    TermOp.OR: lambda *parts: any(parts),
    TermOp.ITE: lambda condition, then, otherwise: then if condition else otherwise,
}


class Pair(NamedTuple):
    value: Term
    place: Term


class Selection(NamedTuple):
    """A pair is better if its value times `sign` is greater. Of equal values it keeps the old, or the lower place."""

    sign: int
    by_place: bool

    def oriented(self, value: Term) -> Term:
        return value if self.sign > 0 else t.neg(value)

    def beats(self, a: Term, b: Term) -> Term:
        return t.lt(b, a) if self.sign > 0 else t.lt(a, b)

    def matches(self, a: Term, b: Term) -> Term:
        return t.le(b, a) if self.sign > 0 else t.le(a, b)


def selection_by(step: Pair, old: Pair, new: Pair, masks: Sequence[Term] = ()) -> Selection | None:
    """What `step` does where all `masks` hold, if it keeps `old` elsewhere. The values must be unrounded."""
    if len(masks) > _MOST_MASKS or not _only_chooses(step, {*old, *new, *masks}):
        return None

    def agrees(selection: Selection, value: int, place: int, *live: int) -> bool:
        ranks = dict(zip((*old, *new, *masks), (0, 0, value, place, *live), strict=True))
        is_better = selection.sign * value > 0 or (selection.by_place and value == 0 and place < 0)
        return [_rank(part, ranks) for part in step] == ([value, place] if is_better and all(live) else [0, 0])

    cases = list(itertools.product(_ORDERS, _ORDERS, *[(False, True)] * len(masks)))
    selections = itertools.starmap(Selection, itertools.product((1, -1), (False, True)))
    return next((each for each in selections if all(agrees(each, *case) for case in cases)), None)


def extreme_over(op: TermOp, variable: Term, count: Term, integer: Term) -> Term:
    """Its minimum or its maximum, if `count` is positive."""
    sign = 1 if op is TermOp.MIN else -1
    return t.mul(sign, t.binder(TermOp.LEAST, variable, count, t.mul(sign, integer)))


def lowest_where(variable: Term, count: Term, condition: Term, place: Term) -> Term:
    """The least `place` at which `condition` holds, or a bound on them all if it never does."""
    return extreme_over(TermOp.MIN, variable, count, t.ite(condition, place, int(min(place.hi, 2**63 - 1))))


def _only_chooses(terms: Iterable[Term], leaves: set[Term]) -> bool:
    inner = (term if term in leaves else comparison_of(term) for term in terms)
    return all(term in leaves or (term.op in _RULES and _only_chooses(term.args, leaves)) for term in inner)


def _rank(term: Term, ranks: Mapping[Term, int]) -> int:
    if term in ranks:
        return ranks[term]
    term = comparison_of(term) if term.sort is Sort.BOOL else term
    return ranks[term] if term in ranks else _RULES[term.op](*[_rank(arg, ranks) for arg in term.args])
