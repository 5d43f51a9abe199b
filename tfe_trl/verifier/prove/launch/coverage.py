"""Whether every element of an output is written.

The question is "is there a program, trip and lane whose store hits this element?". The solver stalls on it when a
kernel divides one number up into tile coordinates, so such numbers are first taken apart into their digits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.terms.term_ops import INTEGER_DIVISIONS
from tfe_trl.verifier.prove.execution.addresses import without_choices
from tfe_trl.verifier.prove.execution.contents import element_of
from tfe_trl.verifier.prove.execution.digits import dividends, in_digits
from tfe_trl.verifier.prove.execution.trace import Access, Trace
from tfe_trl.verifier.prove.goal import for_some, same, within
from tfe_trl.verifier.prove.scope import conjuncts
from tfe_trl.verifier.prove.workspace import Workspace


def gap(trace: Trace, workspace: Workspace, tensor: str) -> tuple[Term, tuple[Term, ...]]:
    """The condition under which an element is never written, and that element."""
    shape, programs = workspace.goal.shapes[tensor], workspace.goal.program_variables
    element = element_of(workspace.goal, tensor)
    plain, swizzled = [], []
    for store in trace.stores_to(tensor):
        if not store.guard.uses(TermOp.READ, TermOp.GUESS) and dividends(store.index, programs):
            for case in without_choices(workspace.solver, store):
                swizzled.append(_by_digits(t.and_(case.guard, same(case.index, element)), case, programs))
        else:
            plain.append(for_some((*store.counters, *store.lanes), t.and_(store.guard, same(store.index, element))))
    # One quantifier over all the plain stores, so that the two arms of a branch on data can cover for each other.
    covered = t.or_(for_some(programs, t.or_(*plain)), *swizzled)
    return t.and_(within(element, shape), t.not_(covered)), element


def _by_digits(hit: Term, store: Access, programs: Sequence[Term]) -> Term:
    runners = [*programs, *store.counters]
    for division in dividends([hit], programs):
        tile = division.left
        if len(tile.free) > 1 and tile.free <= set(runners) and tile.lo >= 0 and math.isfinite(tile.hi):
            # A persistent kernel: ask which tiles are visited apart from which elements a tile holds.
            number = t.var("tile number", lo=0, hi=tile.hi)
            for op in sorted(INTEGER_DIVISIONS):
                hit = rewrite(hit, op, lambda n: t.rebuild(n, (number, n.right)) if n.left is tile else n)  # noqa: B023
            visits = [fact for fact in conjuncts(hit) if not fact.free.isdisjoint(runners)]
            holds = [fact for fact in conjuncts(hit) if fact.free.isdisjoint(runners)]
            hit, runners = t.and_(*holds, for_some(runners, t.and_(t.eq(number, tile), *visits))), [number]
            break
    hit, runners, _ = in_digits(hit, runners)
    return for_some((*runners, *store.lanes), hit)
