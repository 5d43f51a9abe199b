"""What a `reduce` computes. Its order depends on the layout, so the combiner must be a sum or maximum in disguise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import ROUNDINGS
from tfe_trl.terms.substitute import replace
from tfe_trl.terms.term import Sort, Term, TermOp, memoised, subterms
from tfe_trl.terms.term_ops import ARITHMETIC, EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution.rescaling import NEW, OLD, Rescaling, provided_finite
from tfe_trl.verifier.prove.rounding import merges
from tfe_trl.verifier.prove.scope import Scope, Undecided
from tfe_trl.verifier.prove.workspace import Workspace

Terms = Sequence[Term]
Combine = Callable[[Terms, Terms], list[Term]]
"""Runs the combiner on a left and a right tuple."""


class Fold(Protocol):
    def __call__(self, combiner: TermOp, element: Term, roundings: float = 1) -> Term:
        """The sum, maximum or minimum of an element over the reduced axis, with so many roundings at each merge."""


_MOST_PER_LANE = 16  # so that the count of a whole tile is exact in fp32


def rescaled_sums(
    workspace: Workspace, left: Terms, right: Terms, combined: Terms, elements: Terms, fold: Fold
) -> list[Term] | None:
    """(m, l) ⊕ (m', l') = (M, l · E(m, M) + l' · E(m', M)), where M = max(m, m')."""
    peaks = [i for i, term in enumerate(combined) if term.op is TermOp.MAX and set(term.args) == {left[i], right[i]}]
    if len(peaks) != 1:
        return None
    (peak,) = peaks

    def law(product: Term, side: Terms, slot: int) -> Term | None:
        if product.op is not TermOp.MUL or side[slot] not in product.args:
            return None
        factor = product.right if product.left is side[slot] else product.left
        return replace(factor, {side[peak]: OLD, combined[peak]: NEW})

    own, top = elements[peak], fold(TermOp.MAX, elements[peak])
    results = []
    for slot, term in enumerate(combined):
        if slot == peak:
            results.append(top)
            continue
        orders = (term.args, term.args[::-1]) if term.op is TermOp.ADD else ()
        shared = next((f for a, b in orders if (f := law(a, left, slot)) and f is law(b, right, slot)), None)
        if shared is None or (rescaling := Rescaling.of(shared, workspace)) is None:
            return None
        carried = t.ite(t.eq(own, t.MINUS_INFINITY), t.ZERO, rescaling(own, top))
        total = fold(TermOp.ADD, t.mul(elements[slot], carried), 2 + ROUNDINGS[TermOp.EXP])
        # Any two lanes may meet, so one at −∞ must be able to meet its like.
        meeting = t.ite(t.eq(own, t.MINUS_INFINITY), rescaling(t.MINUS_INFINITY, t.MINUS_INFINITY), t.ZERO)
        results.append(provided_finite(total, fold(TermOp.ADD, elements[slot]), fold(TermOp.ADD, meeting)))
    workspace.used("reduce_rescaled_sum")
    return results


def moments(workspace: Workspace, combine: Combine, elements: Terms, fold: Fold) -> list[Term] | None:
    """Welford's (count, mean, M2), in any order: a sum in the coordinates (n, n · mean, M2 + n · mean²)."""
    for order in itertools.permutations(range(3)) if len(elements) == 3 else ():
        count, mean, spread = (elements[slot] for slot in order)
        fit = _is_count(count) and merges.are_modest_moments(workspace, count, mean, spread)
        if fit and (roundings := _adds_moments(workspace, combine, order)) is not None:
            total = fold(TermOp.ADD, count)
            centre = t.div(fold(TermOp.ADD, t.mul(count, mean), roundings), total)
            gap = t.sub(mean, centre)
            results = total, centre, fold(TermOp.ADD, t.add(spread, t.mul(count, t.mul(gap, gap))), roundings)
            workspace.used("reduce_moments")
            return [results[order.index(slot)] for slot in range(3)]
    return None


@memoised
def _is_count(term: Term) -> bool:
    if term.op is TermOp.ITE:
        return all(map(_is_count, term.arms))
    return term.op is TermOp.REAL and term.data in range(_MOST_PER_LANE + 1)


def _adds_moments(workspace: Workspace, combine: Combine, order: Sequence[int]) -> float | None:
    """The roundings of a merge, if it does."""

    def coordinates(triple: Terms) -> tuple[Term, ...]:
        n, mean, spread = (triple[slot] for slot in order)
        return n, t.mul(n, mean), t.add(spread, t.mul(n, t.mul(mean, mean)))

    def triple(side: str, empty: bool) -> list[Term]:
        n, mean, spread = (t.var(f"{side} {name}", Sort.REAL) for name in ("count", "mean", "M2"))
        values = t.ZERO if empty else t.minimum(t.maximum(n, 1), 2**24), mean, spread
        return [values[order.index(slot)] for slot in range(3)]

    roundings = 0.0
    for empties in itertools.product((False, True), repeat=2):
        left, right = triple("left", empties[0]), triple("right", empties[1])
        merged = combine(left, right)
        if not all(_is_total(workspace, term) for term in merged):
            return None
        try:
            for whole, a, b in zip(*map(coordinates, (merged, left, right)), strict=True):
                if not workspace.normal.vanishes(t.sub(whole, t.add(a, b)), Scope(t.TRUE)):
                    return None
            no_means = {side[order[1]]: t.ZERO for side in (left, right)}
            if not workspace.normal.vanishes(replace(merged[order[1]], no_means), Scope(t.TRUE)):
                return None  # two empty lanes would gain a mean
        except (Undecided, Unsupported):
            return None
        in_order = ([side[slot] for slot in order] for side in (left, right, merged))
        roundings = max(roundings, merges.roundings_of_moments(workspace, *in_order))
    return roundings if math.isfinite(roundings) else None


def _is_total(workspace: Workspace, term: Term) -> bool:
    """Rational arithmetic in fp32 with no divisor that may be zero."""
    allowed = ARITHMETIC | EXTREMA | {TermOp.VAR, TermOp.REAL, TermOp.NEG}
    divisors = [workspace.ranges.anywhere(node.right) for node in subterms(term) if node.op is TermOp.DIV]
    return term.ops <= allowed and all(d.is_finite and d.least_magnitude > 0 for d in divisors)
