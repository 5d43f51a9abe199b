"""A bound on how much a kernel computes, so that a right but endless-seeming one never reaches the GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tfe_trl.spec.limits import MAX_WORK_FACTOR
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.verifier.effort import formula_work, least_work
from tfe_trl.verifier.leads import Obligation
from tfe_trl.verifier.prove.execution.executor import THREADS
from tfe_trl.verifier.prove.execution.trace import Hazard, Trace
from tfe_trl.verifier.prove.goal import twins
from tfe_trl.verifier.prove.solver import Solver
from tfe_trl.verifier.prove.workspace import Workspace

_LONGEST_PROGRAM = THREADS << 30  # lanes, which one block gets through in seconds


def excess(trace: Trace, workspace: Workspace) -> Iterator[Hazard]:
    """Whole tiles dwarf a tiny shape's work, so each shape gets the allowance of the timing shape or the largest."""
    goal, candidate = workspace.goal, workspace.goal.candidate
    one_program = sum(size * math.prod(c.hi + 1 for c in place.counters) for place, size in trace.work)
    if one_program > _LONGEST_PROGRAM:
        yield Hazard(Obligation.WORK, "one program may run for many seconds", None, goal.launched)
    for shape in (candidate.timing_shape, {name: d.hi for name, d in candidate.domains.items()}):
        allowed = MAX_WORK_FACTOR * max(formula_work(candidate.problem, shape), least_work(candidate))
        programs = math.prod(candidate.extents(candidate.launch.grid, shape))
        if programs * one_program <= allowed:
            continue
        smaller = t.and_(*[t.le(goal.dimensions[name], value) for name, value in shape.items()])
        work = 0.0
        for place, size in trace.work:
            facts = t.and_(place.facts, smaller)
            if workspace.solver.possible(facts):
                trips = math.prod(_trips(workspace.solver, facts, place.counters, each) for each in place.counters)
                work += size * trips * math.prod(workspace.solver.highest(facts, v) + 1 for v in goal.program_variables)
        if work > allowed:
            message = f"the kernel may do more than {MAX_WORK_FACTOR} times the work of the spec"
            yield Hazard(Obligation.WORK, message, None, t.and_(goal.launched, smaller))
            return


def _trips(solver: Solver, facts: Term, counters: Sequence[Term], counter: Term) -> float:
    """On how many trips of its loop one program may meet `facts`. A strided convolution skips every other tap."""
    most, other = solver.highest(facts, counter) + 1, twins(counters)
    in_a_row = t.and_(substitute(facts, other), t.eq(other[counter], t.add(counter, 1)))
    return most if facts.has_reals or solver.possible(facts, in_a_row) else (most + 1) // 2
