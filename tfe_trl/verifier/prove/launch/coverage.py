"""Whether every element of an output is written.

The question is "is there a program, trip and lane whose store hits this element?". The solver stalls on it when a
kernel divides one number up into tile coordinates, so such numbers are first taken apart into their digits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, TermOp, subterms
from tfe_trl.terms.term_ops import INTEGER_DIVISIONS
from tfe_trl.verifier.prove.execution.addresses import without_choices
from tfe_trl.verifier.prove.execution.contents import element_of
from tfe_trl.verifier.prove.execution.trace import Access, Trace
from tfe_trl.verifier.prove.goal import counter, for_some, same, within
from tfe_trl.verifier.prove.scope import conjuncts
from tfe_trl.verifier.prove.workspace import Workspace


def gap(trace: Trace, workspace: Workspace, tensor: str) -> tuple[Term, tuple[Term, ...]]:
    """The condition under which an element is never written, and that element."""
    shape, programs = workspace.goal.shapes[tensor], workspace.goal.program_variables
    element = element_of(workspace.goal, tensor)
    plain, swizzled = [], []
    for store in trace.stores_to(tensor):
        if not store.guard.uses(TermOp.READ, TermOp.GUESS) and _dividends(store.index, programs):
            for case in without_choices(workspace.solver, store):
                swizzled.append(_by_digits(t.and_(case.guard, same(case.index, element)), case, programs))
        else:
            plain.append(for_some((*store.counters, *store.lanes), t.and_(store.guard, same(store.index, element))))
    # One quantifier over all the plain stores, so that the two arms of a branch on data can cover for each other.
    covered = t.or_(for_some(programs, t.or_(*plain)), *swizzled)
    return t.and_(within(element, shape), t.not_(covered)), element


def _dividends(terms: Sequence[Term], variables: Sequence[Term]) -> list[Term]:
    """The divisions by a constant of something that these variables move, innermost first."""
    nodes = [node for term in terms for node in subterms(term) if node.op in INTEGER_DIVISIONS]
    return [n for n in reversed(nodes) if n.right.op is TermOp.INT and not n.left.free.isdisjoint(variables)]


def _by_digits(hit: Term, store: Access, programs: Sequence[Term]) -> Term:
    runners = [*programs, *store.counters]
    for division in _dividends([hit], programs):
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
    while divisions := [d for d in _dividends([hit], runners) if d.left in runners and d.right.data > 1]:
        number, base = max(divisions, key=lambda division: division.right.data).args
        high = counter(f"{number.name} // {base.data}", t.integer(int(number.hi) // base.data + 1))
        low = counter(f"{number.name} % {base.data}", base)
        whole = t.add(t.mul(high, base), low)
        hit = t.and_(substitute(hit, {number: whole}), t.le(whole, int(number.hi)))
        runners = [v for v in (*runners, high, low) if v is not number and v.op is TermOp.VAR]
    return for_some((*runners, *store.lanes), hit)
