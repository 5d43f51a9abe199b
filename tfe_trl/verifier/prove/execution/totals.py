"""What a launch's atomics make of an element: its old value, and every program, trip and lane that hits it.

They come in any order, so each term of a sum may suffer the rounding of every addition. A loop's total is charged
just so. A maximum rounds nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.prove.execution.trace import Access
from tfe_trl.verifier.prove.execution.writers import writer_of
from tfe_trl.verifier.prove.goal import Goal, same, twins, within
from tfe_trl.verifier.prove.made import ATOMICS, Made, made_at, made_by, marked
from tfe_trl.verifier.prove.solver import Solver

_ONCE = t.var("adder", lo=0, hi=0)


def total(old: Term, additions: Sequence[Access], element: Sequence[Term], goal: Goal, solver: Solver) -> Term:
    """`additions` are all those to one tensor, and no store may hit an element that they do."""
    parts = [_hits(addition, element, t.ZERO, goal, solver) for addition in additions]
    counts = [math.prod(v.hi + 1 for v in variables) for variables, _ in parts]
    for addition, (variables, addend), count in zip(additions, parts, counts, strict=True):
        made = Made(ATOMICS, site=str(addition.time))
        if sum(counts) > 1:  # else there is no order to choose
            outermost, *inner = variables or [_ONCE]
            for variable in reversed(inner):
                addend = t.binder(TermOp.SUM, variable, int(variable.hi) + 1, addend, made)
            with_the_others = made._replace(roundings=1 + (sum(counts) - count) / (outermost.hi + 1))
            addend = t.binder(TermOp.SUM, outermost, int(outermost.hi) + 1, addend, with_the_others)
        old = made_by(made, t.add(old, addend))
    return old


def extremum(old: Term, atomics: Sequence[Access], element: Sequence[Term], goal: Goal, solver: Solver) -> Term:
    """Likewise for those that all keep the maximum, or all the minimum. Neither they nor `old` may be NaN."""
    for atomic in atomics:
        assert atomic.stored is not None
        is_least = atomic.combines == "min"
        oriented = replace(atomic, stored=t.neg(atomic.stored)) if is_least else atomic
        variables, entrant = _hits(oriented, element, t.MINUS_INFINITY, goal, solver)
        for variable in reversed(variables):
            entrant = t.binder(TermOp.MAXOF, variable, int(variable.hi) + 1, entrant, made_at(atomic.time, entrant))
        old = t.minimum(old, t.neg(entrant)) if is_least else marked(t.maximum(old, entrant), atomic.time)
    return old


def _hits(
    addition: Access, element: Sequence[Term], nothing: Term, goal: Goal, solver: Solver
) -> tuple[list[Term], Term]:
    """Variables that tell apart all that hit the element, and what each of their values brings."""
    assert addition.stored is not None
    runners = [*goal.program_variables, *addition.counters, *addition.lanes]
    own = {v: t.var(f"adder{addition.time}.{at}", lo=v.lo, hi=v.hi) for at, v in enumerate(runners)}
    inside = within(element, goal.shapes[addition.tensor])
    meets, value = (
        substitute(x, own) for x in (t.and_(addition.guard, same(addition.index, element)), addition.stored)
    )
    free, other = list(own.values()), twins(list(own.values()))
    twice = t.and_(inside, meets, substitute(meets, other), t.not_(same(free, list(other.values()))))
    for variable in sorted(free, key=lambda v: -v.hi):
        rest = [v for v in free if v is not variable]
        free = free if solver.possible(twice, same(rest, [other[v] for v in rest])) else rest
    implied = [v for v in own.values() if v not in free]
    if implied and (traced := writer_of(solver, inside, implied, meets)):
        return free, t.ite(traced[1], substitute(value, traced[0]), nothing)
    return list(own.values()), t.ite(meets, value, nothing)
