"""Closed forms for the floats that a loop carries.

| step | after n trips |
| - | - |
| m' = max(m, g) | max(m₀, max of g) |
| s' = s + g | s₀ + Σ g |
| l' = l · E(m, m') + g, where E(u, v) · E(v, w) = E(u, w) | l₀ · E(m₀, mₙ) + Σ g · E(m', mₙ) |
| x' = g | the last g |
| x' = g on trip w, else x | g at w, if w < n |
"""

from __future__ import annotations

from collections.abc import Mapping

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, make, memoised
from tfe_trl.verify.prove.floats import MINUS_INFINITY, ONE, ZERO
from tfe_trl.verify.prove.intervals import is_narrow
from tfe_trl.verify.prove.limits import Unsupported
from tfe_trl.verify.prove.rescaling import NEW, OLD, Rescaling
from tfe_trl.verify.prove.task import solved_for
from tfe_trl.verify.prove.workspace import Workspace

_TRIPS = t.var("trips so far")
# Factors that the step's shape implies. A 0 or 1 that the kernel wrote is another matter: 0 · ∞ is NaN.
_DROPPED, _KEPT = t.var("dropped", Sort.REAL), t.var("kept", Sort.REAL)
_NO_RULE = "a loop carries a float that is not a sum, a maximum or a rescaled sum"


@memoised
def _holes(term: Term) -> frozenset[Term]:
    if "hole" not in term.ops:
        return frozenset()
    return frozenset([term]) if term.op == "hole" else frozenset().union(*map(_holes, term.args))


class Accumulators:
    """A hole's data is (loop, slot, ahead): the slot's value before the current trip, or after it if `ahead` is 1."""

    def __init__(self, workspace: Workspace, counters: tuple[Term, ...]) -> None:
        self._workspace, self._counters, self._trip = workspace, counters, counters[-1]
        self.slots: dict[int, Term] = {}
        self._initial: dict[int, Term] = {}
        self._maxima: dict[int, Term] = {}
        self._closed: dict[int, Term] = {}
        self._narrow = False

    def carry(self, slot: int, lanes: tuple[Term, ...], initial: Term) -> Term:
        self._initial[slot] = initial
        self.slots[slot] = make("hole", Sort.REAL, (*self._counters, *lanes), (self._trip, slot, 0))
        return self.slots[slot]

    def name_if_running_maximum(self, slot: int, step: Term) -> Term:
        """Later uses then see "the next maximum", which the rescaling rule looks for."""
        hole = self.slots[slot]
        entrant = self._entrant(step, hole)
        if entrant is None or self._own_holes(entrant):
            return step
        self._maxima[slot] = make("hole", Sort.REAL, hole.args, (self._trip, slot, 1))
        self._closed[slot] = t.maximum(self._initial[slot], t.binder("maxof", self._trip, _TRIPS, entrant))
        self._workspace.used("loop_maximum")
        return self._maxima[slot]

    def solve(self, steps: Mapping[int, Term]) -> bool:
        """Find every closed form. True if some running total is rounded to less than fp32."""
        if any(steps[slot] is not hole for slot, hole in self._maxima.items()):
            raise Unsupported(_NO_RULE)
        while pending := [slot for slot in steps if slot not in self._closed]:
            ready = [s for s in pending if all(h.data[1] in (s, *self._closed) for h in self._own_holes(steps[s]))]
            if not ready:
                raise Unsupported(_NO_RULE)
            self._closed[ready[0]] = self._close(ready[0], steps[ready[0]])
        return self._narrow

    def after(self, slot: int, trips: Term) -> Term:
        return substitute(self._closed[slot], {_TRIPS: trips})

    def fill(self, term: Term) -> Term:
        def closed(hole: Term) -> Term:
            return self._at(hole, t.add(hole.args[len(self._counters) - 1], hole.data[2])) if self._owns(hole) else hole

        return rewrite(term, "hole", closed)

    def _at(self, hole: Term, trips: Term) -> Term:
        slot, skip = hole.data[1], len(self._counters)
        lanes = dict(zip(self.slots[slot].args[skip:], hole.args[skip:], strict=True))
        return substitute(self._closed[slot], {**lanes, _TRIPS: trips})

    def _owns(self, hole: Term) -> bool:
        return hole.data[0] is self._trip

    def _own_holes(self, term: Term, slot: int | None = None) -> list[Term]:
        return [hole for hole in _holes(term) if self._owns(hole) and slot in (None, hole.data[1])]

    def _entrant(self, step: Term, hole: Term) -> Term | None:
        """g, if step = max(hole, g)."""
        self._workspace.solver.charge()
        if step is hole:
            return MINUS_INFINITY
        if step.op == "max":
            for a, b in (step.args, step.args[::-1]):
                if (entrant := self._entrant(a, hole)) is not None:
                    return b if entrant is MINUS_INFINITY else t.maximum(entrant, b)
        if step.op == "ite":
            a, b = (self._entrant(arm, hole) for arm in step.args[1:])  # type: ignore[assignment]
            return a and b and t.ite(step.args[0], a, b)
        return None

    def _close(self, slot: int, step: Term) -> Term:
        factor, addend = self._affine(step, slot)
        initial, addend = self._initial[slot], self.fill(addend)
        if factor is _DROPPED:
            return t.ite(t.lt(0, _TRIPS), substitute(addend, {self._trip: t.sub(_TRIPS, 1)}), initial)
        if factor is _KEPT:
            self._workspace.used("loop_sum")
            return _plus(initial, t.binder("sum", self._trip, _TRIPS, addend))
        if factor.op == addend.op == "ite" and factor.args[1:] == (_DROPPED, _KEPT):
            writer = solved_for(self._trip, factor.args[0])
            if writer and addend.args[::2] == (factor.args[0], ZERO):
                self._workspace.used("loop_table")
                return t.ite(t.below(writer, _TRIPS), substitute(addend.args[1], {self._trip: writer}), initial)
        return self._rescaled(initial, factor, addend)

    def _affine(self, step: Term, slot: int) -> tuple[Term, Term]:
        """(a, g) with step = hole · a + g."""
        self._workspace.solver.charge()
        if not self._own_holes(step, slot):
            return _DROPPED, step
        if step is self.slots[slot]:
            return _KEPT, ZERO
        if step.op == "round":
            self._narrow |= is_narrow(step)
            return self._affine(step.args[0], slot)
        if step.op in ("add", "sub", "mul") or (step.op == "ite" and not self._own_holes(step.args[0], slot)):
            (a, g), (b, h) = (self._affine(arg, slot) for arg in step.args[-2:])
            if step.op == "ite":
                return a if a is b else t.ite(step.args[0], a, b), t.ite(step.args[0], g, h)
            if step.op == "mul" and _DROPPED in (a, b):
                (a, g), other = ((a, g), h) if b is _DROPPED else ((b, h), g)
                return other if a is _KEPT else t.mul(a, other), ZERO if g is ZERO else t.mul(g, other)
            if step.op == "add" and _DROPPED in (a, b):
                return b if a is _DROPPED else a, _plus(g, h)
            if step.op == "sub" and b is _DROPPED:
                return a, _plus(g, t.neg(h))
        raise Unsupported(_NO_RULE)

    def _rescaled(self, initial: Term, factor: Term, addend: Term) -> Term:
        holes = sorted(self._own_holes(factor), key=lambda hole: hole.data[2])
        if (
            len(holes) != 2
            or holes[0].args != holes[1].args
            or [h.data[1:] for h in holes] != [(holes[0].data[1], ahead) for ahead in (0, 1)]
        ):
            raise Unsupported(_NO_RULE)
        before, after = holes
        rescaling = Rescaling(rewrite(factor, "hole", lambda hole: {before: OLD, after: NEW}.get(hole, hole)))
        if not rescaling.composes(self._workspace):
            raise Unsupported(_NO_RULE)
        self._workspace.used("loop_rescaled_sum")

        def carried_to_the_end(trips: Term) -> Term:
            """The product of the factors of the trips from `trips` on. The first is 0 if the maximum is still −∞."""
            maximum = self._at(before, trips)
            composed = rescaling(maximum, self._at(before, _TRIPS))
            return t.ite(t.eq(maximum, MINUS_INFINITY), t.ite(t.eq(trips, _TRIPS), ONE, ZERO), composed)

        total = t.binder("sum", self._trip, _TRIPS, t.mul(addend, carried_to_the_end(t.add(self._trip, 1))))
        if initial is not ZERO:
            total = t.add(t.mul(initial, carried_to_the_end(t.integer(0))), total)
        # The factors that the kernel really computes must be finite too: −∞ − −∞ hides here.
        return t.add(total, t.mul(ZERO, t.binder("sum", self._trip, _TRIPS, self.fill(factor))))


def _plus(a: Term, b: Term) -> Term:
    return b if a is ZERO else a if b is ZERO else t.add(a, b)
