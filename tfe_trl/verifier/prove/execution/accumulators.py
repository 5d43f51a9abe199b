"""Closed forms for the floats that a loop carries, and for the integers that they choose.

| step | after n trips |
| - | - |
| m' = max(m, g) | max(m₀, max of g) |
| s' = s + g | s₀ + Σ g |
| l' = l · E(m, m') + g, where E(u, v) · E(v, w) = E(u, w) | l₀ · E(m₀, mₙ) + Σ g · E(m', mₙ) |
| i' = min(i, j), or max, of integers | min(i₀, min of j) |
| x' = g | the last g |
| x' = g on trip w, else x | g at w, if w < n |
| (m, i)' = (g, j) if g > m, else (m, i) | i is j on the first trip with the greatest g, if that exceeds m₀ |
"""

from __future__ import annotations

from collections.abc import Mapping

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import ROUNDINGS
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import replace, rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, comparison_of, make
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.execution import steps
from tfe_trl.verifier.prove.execution.rescaling import NEW, OLD, Rescaling, provided_finite
from tfe_trl.verifier.prove.execution.selections import Pair, extreme_over, selection_by
from tfe_trl.verifier.prove.execution.steps import DROPPED, KEPT
from tfe_trl.verifier.prove.fusion import is_kept
from tfe_trl.verifier.prove.goal import solved_for
from tfe_trl.verifier.prove.made import RIVALS, Made, made_at, marked
from tfe_trl.verifier.prove.numerics.extended import is_unrounded
from tfe_trl.verifier.prove.workspace import Workspace

_TRIPS = t.var("trips so far")
_IN_A_LOOP = Made("loop")
_NO_RULE = "a loop carries a float that is not a sum, a maximum or a rescaled sum"
_NO_PLACE = "a loop carries an integer that floats choose, and that is not the place of an unrounded extremum"


class Accumulators:
    """A hole's data is (loop, slot, ahead): the slot's value before the current trip, or after it if `ahead` is 1."""

    def __init__(self, workspace: Workspace, counters: tuple[Term, ...]) -> None:
        self._workspace, self._counters, self._trip = workspace, counters, counters[-1]
        self.slots: dict[int, Term] = {}
        self._initial: dict[int, Term] = {}
        self._named_steps: dict[int, Term] = {}
        self._entrants: dict[int, Term] = {}  # of each running maximum
        self._closed: dict[int, Term] = {}
        self._narrow = False

    def carry(self, slot: int, lanes: tuple[Term, ...], initial: Term) -> Term:
        self._initial[slot] = initial
        self.slots[slot] = make(TermOp.HOLE, initial.sort, (*self._counters, *lanes), (self._trip, slot, 0))
        return self.slots[slot]

    def name(self, slot: int, step: Term) -> Term:
        """Later uses then see "the next value of this slot", which the rescaling rule looks for."""
        if not steps.depends(step, self.slots[slot]):
            return step
        self._named_steps[slot] = step
        return _ahead(self.slots[slot])

    def solve(self, yielded: Mapping[int, Term]) -> bool:
        """Find every closed form. True if some running total is rounded to less than fp32."""
        step = {**yielded, **self._named_steps}
        for slot, hole in self.slots.items():
            if hole.sort is Sort.INT and not (step[slot].op in EXTREMA and hole in step[slot].args):
                self._close_pair(slot, step)
        while pending := [slot for slot in step if slot not in self._closed]:
            ready = [s for s in pending if all(h.data[1] in (s, *self._closed) for h in self._own_holes(step[s]))]
            if not ready:
                raise Unsupported(_NO_RULE)
            self._closed[ready[0]] = self._close(ready[0], step[ready[0]])
        return self._narrow

    def after(self, slot: int, trips: Term) -> Term:
        return substitute(self._closed[slot], {_TRIPS: trips})

    def fill(self, term: Term) -> Term:
        def closed(hole: Term) -> Term:
            if hole.data[0] is not self._trip:
                return hole
            return self._at(hole, t.add(hole.indices[len(self._counters) - 1], hole.data[2]))

        return rewrite(term, TermOp.HOLE, closed)

    def _at(self, hole: Term, trips: Term) -> Term:
        slot, skip = hole.data[1], len(self._counters)
        lanes = dict(zip(self.slots[slot].indices[skip:], hole.indices[skip:], strict=True))
        return substitute(self._closed[slot], {**lanes, _TRIPS: trips})

    def _own_holes(self, term: Term) -> list[Term]:
        return sorted((hole for hole in steps.holes(term) if hole.data[0] is self._trip), key=by_rank)

    def _over_trips(self, op: TermOp, element: Term, how: Made = _IN_A_LOOP, site: str = "") -> Term:
        element = self.fill(element)
        made = how if op is TermOp.SUM else made_at(self._trip, element, site)
        return t.binder(op, self._trip, _TRIPS, element, made)

    def _close(self, slot: int, step: Term) -> Term:
        hole, initial, used = self.slots[slot], self._initial[slot], self._workspace.used
        if hole.sort is Sort.INT:
            return self._extreme_integer(initial, step, hole)
        if (entrant := steps.entrant(step, hole)) and not steps.depends(entrant, hole):
            used("loop_maximum")
            self._entrants[slot] = entrant
            site = RIVALS if is_kept(initial) else ""  # even in a run in which an earlier loop had no trip
            return marked(t.maximum(initial, self._over_trips(TermOp.MAXOF, entrant, site=site)), self._trip)
        how = _IN_A_LOOP._replace(site=f"{self._trip} {slot}")
        if (shape := steps.affine(step, hole)) is None:
            raise Unsupported(_NO_RULE)
        factor, addend = shape.factor, self.fill(shape.addend)
        self._narrow |= shape.narrow
        if factor is DROPPED:
            return t.ite(t.lt(0, _TRIPS), substitute(addend, {self._trip: t.sub(_TRIPS, 1)}), initial)
        how = how._replace(roundings=shape.roundings)
        if factor is KEPT:
            used("loop_sum")
            return steps.plus(initial, self._over_trips(TermOp.SUM, addend, how))
        if factor.op is addend.op is TermOp.ITE and factor.arms == (DROPPED, KEPT):
            writer = solved_for(self._trip, factor.condition)
            if writer and addend.condition is factor.condition and addend.otherwise is t.ZERO:
                used("loop_table")
                return t.ite(t.below(writer, _TRIPS), substitute(addend.then, {self._trip: writer}), initial)
        return self._rescaled(initial, self._unconditional(factor), addend, how)

    def _extreme_integer(self, initial: Term, step: Term, hole: Term) -> Term:
        entrant = step.right if step.left is hole else step.left
        if steps.depends(entrant, hole):
            raise Unsupported(_NO_PLACE)
        extreme = extreme_over(step.op, self._trip, _TRIPS, self.fill(entrant))
        return t.ite(t.lt(0, _TRIPS), t.rebuild(step, [initial, extreme]), initial)

    def _close_pair(self, slot: int, step: Mapping[int, Term]) -> None:
        """The place of a running extremum, and that extremum."""
        named = {_ahead(self.slots[each]): term for each, term in self._named_steps.items()}
        floats = {h.data[1] for h in self._own_holes(replace(step[slot], named)) if h.sort is Sort.REAL}
        if len(floats) != 1:
            raise Unsupported(_NO_PLACE)
        slots = floats.pop(), slot
        old, start = (Pair(*[known[each] for each in slots]) for known in (self.slots, self._initial))
        stepped = Pair(*[replace(step[each], named) for each in slots])
        parts = sorted(set().union(*(steps.operands(part, self._trip) for part in stepped)), key=by_rank)
        values, places, masks = ([part for part in parts if part.sort is s] for s in (Sort.REAL, Sort.INT, Sort.BOOL))
        if len(values) != 1 or len(places) != 1:
            raise Unsupported(_NO_PLACE)
        new, goal = Pair(*values, *places), self._workspace.goal
        is_exact = not self._workspace.flushes and all(is_unrounded(pair.value, goal) for pair in (start, new))
        if not is_exact or (selection := selection_by(stepped, old, new, masks)) is None:
            raise Unsupported(_NO_PLACE)
        self._workspace.used("loop_best_pair")
        live = t.and_(*masks)
        entrant = t.ite(live, selection.oriented(new.value), t.MINUS_INFINITY)
        top = selection.oriented(self._over_trips(TermOp.MAXOF, entrant))
        self._closed[slot] = selection.place_after(self._trip, _TRIPS, start, new, live, top)
        if steps.entrant(step[slots[0]], old.value) is None:
            self._closed[slots[0]] = (t.maximum if selection.sign > 0 else t.minimum)(start.value, top)

    def _unconditional(self, factor: Term) -> Term:
        """`if g > m: l *= E(m, g)` multiplies by E(m, m') either way, since E(m, m) = 1."""
        if factor.op is TermOp.ITE and factor.otherwise is KEPT:
            test = comparison_of(factor.condition)
            for slot, entrant in self._entrants.items():
                if test.op in (TermOp.LT, TermOp.LE) and test.args == (self.slots[slot], entrant):
                    law = replace(factor.then, {entrant: _ahead(self.slots[slot])})
                    if steps.holes(law) == {self.slots[slot], _ahead(self.slots[slot])}:
                        return law
        return factor

    def _rescaled(self, initial: Term, factor: Term, addend: Term, how: Made) -> Term:
        olds = [hole for hole in self._own_holes(factor) if not hole.data[2] and hole.data[1] in self._entrants]
        if not olds or any(self._trip in lane.free for lane in olds[0].indices[len(self._counters) :]):
            raise Unsupported(_NO_RULE)  # the factors of one maximum telescope, and no others
        law = replace(factor, {olds[0]: OLD, _ahead(olds[0]): NEW})
        if (rescaling := Rescaling.of(law, self._workspace)) is None:
            raise Unsupported(_NO_RULE)
        self._workspace.used("loop_rescaled_sum")

        def carried_to_the_end(trips: Term) -> Term:
            """The product of the factors of the trips from `trips` on. The first is 0 if the maximum is still −∞."""
            now, final = self._at(olds[0], trips), self._at(olds[0], _TRIPS)
            return t.ite(t.eq(now, t.MINUS_INFINITY), t.ite(t.eq(trips, _TRIPS), t.ONE, t.ZERO), rescaling(now, final))

        carried = t.mul(addend, carried_to_the_end(t.add(self._trip, 1)))
        how = how._replace(roundings=how.roundings + ROUNDINGS[TermOp.EXP])
        total = t.binder(TermOp.SUM, self._trip, _TRIPS, carried, how)
        if initial is not t.ZERO:
            total = t.add(t.mul(initial, carried_to_the_end(t.integer(0))), total)
        # The kernel holds totals that later factors shrink, and −∞ − −∞ may hide in the factors that it computes.
        unscaled = steps.plus(initial, self._over_trips(TermOp.SUM, addend, how))
        return provided_finite(total, unscaled, self._over_trips(TermOp.SUM, factor))


def _ahead(hole: Term) -> Term:
    return make(TermOp.HOLE, hole.sort, hole.indices, (*hole.data[:2], 1))
