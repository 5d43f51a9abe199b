"""Steps that keep the better of two pairs of a value and an index, as in an argmax.

Such a step only compares and chooses. So what it does in each order of the values and of the indices is all it does.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp, comparison_of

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


class Tie(Enum):
    """Which of two pairs with equal values is kept."""

    OLD = auto()
    NEW = auto()
    LOWER_PLACE = auto()


class Selection(NamedTuple):
    """A pair is better if its value times `sign` is greater."""

    sign: int
    tie: Tie

    def oriented(self, value: Term) -> Term:
        return value if self.sign > 0 else t.neg(value)

    def beats(self, a: Term, b: Term) -> Term:
        return t.lt(b, a) if self.sign > 0 else t.lt(a, b)

    def matches(self, a: Term, b: Term) -> Term:
        return t.le(b, a) if self.sign > 0 else t.le(a, b)

    def place_after(self, trip: Term, trips: Term, start: Pair, new: Pair, live: Term, top: Term) -> Term:
        """What a loop keeps, which meets `new` on each `live` trip. The best of those values is `top`."""
        is_top = t.and_(live, self.matches(new.value, top))
        is_beaten, has_run = self.beats(top, start.value), t.lt(0, trips)
        if self.tie is Tie.OLD:
            first = {trip: lowest_where(trip, trips, is_top, trip)}
            return t.ite(is_beaten, substitute(new.place, first), start.place)
        if self.tie is Tie.NEW:
            last = {trip: extreme_over(TermOp.MAX, trip, trips, t.ite(is_top, trip, 0))}
            is_matched = t.and_(has_run, substitute(live, last), self.matches(top, start.value))
            return t.ite(is_matched, substitute(new.place, last), start.place)
        lowest = extreme_over(TermOp.MIN, trip, trips, t.ite(is_top, new.place, start.place))
        tied = t.ite(t.and_(has_run, t.eq(top, start.value)), t.minimum(start.place, lowest), start.place)
        return t.ite(is_beaten, lowest_where(trip, trips, is_top, new.place), tied)


def selection_by(step: Pair, old: Pair, new: Pair, masks: Sequence[Term] = ()) -> Selection | None:
    """What `step` does where all `masks` hold, if it keeps `old` elsewhere. The values must be unrounded."""
    if len(masks) > _MOST_MASKS or not _only_chooses(step, {*old, *new, *masks}):
        return None

    def agrees(selection: Selection, value: int, place: int, *live: int) -> bool:
        ranks = dict(zip((*old, *new, *masks), (0, 0, value, place, *live), strict=True))
        wins_a_tie = place < 0 if selection.tie is Tie.LOWER_PLACE else selection.tie is Tie.NEW
        is_better = selection.sign * value > 0 if value else wins_a_tie
        return [_rank(part, ranks) for part in step] == ([value, place] if is_better and all(live) else [0, 0])

    cases = list(itertools.product(_ORDERS, _ORDERS, *[(False, True)] * len(masks)))
    selections = itertools.starmap(Selection, itertools.product((1, -1), Tie))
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
    term = term if term in ranks else comparison_of(term)
    return ranks[term] if term in ranks else _RULES[term.op](*[_rank(arg, ranks) for arg in term.args])
