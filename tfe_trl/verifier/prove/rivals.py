"""Which maxima the compiler must keep. One that it removes leaves its member, which may then be fused unrounded."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import BINDERS, Term, TermOp, subterms
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.fusion import fusable
from tfe_trl.verifier.prove.goal import same, twins
from tfe_trl.verifier.prove.scope import conjuncts
from tfe_trl.verifier.prove.solver import Solver

_PEELED = 8  # the first trips of a loop, which may be compiled one by one


def has_rivals(
    solver: Solver, variable: Term, member: Term, facts: Term, lanes: Sequence[Term], counters: Sequence[Term]
) -> bool:
    """Whether, in whichever lane and trip is compiled, some run gives two members that read different elements."""
    if not fusable(member, by_underflow=True):
        return False
    other, reads = twins([variable]), [x for x in subterms(member) if x.reads_a_real and variable in x.free]
    bound = {node.variable for node in subterms(member) if node.op in BINDERS}

    def apart(read: Term) -> Term:
        index, made = [i for i in read.indices if i.free.isdisjoint(bound)], _when_made(read, member)
        return t.and_(made, substitute(made, other), t.not_(same(index, [substitute(i, other) for i in index])))

    # With two reads of one tensor, members may be mirror images of each other.
    alone = [read for read in reads if sum(read.name == each.name for each in reads) == 1]
    on_integers = [fact for fact in conjuncts(facts) if not (fact.has_reals or fact.uses(TermOp.READ))]
    known = t.and_(*on_integers)
    rivalry = t.and_(known, t.or_(*map(apart, alone)))
    open_ended = [c for c in counters if any(c in fact.free and len(fact.free) > 1 for fact in on_integers)]

    def holds(fixed: set[Term], where: Term) -> bool:
        varying = sorted(rivalry.free - fixed, key=by_rank)
        return solver.holds(t.and_(known, where), solver.eliminate(t.TRUE, varying, rivalry))

    with suppress(Unsupported):
        unrolled = {*lanes, *counters}.difference(open_ended)
        is_always = solver.possible(known) and holds(unrolled, t.TRUE)
        return is_always and all(holds({*unrolled, c}, t.lt(c, _PEELED)) for c in open_ended)
    return False


def _when_made(read: Term, member: Term) -> Term:
    """A condition on integers under which `member` surely uses it."""

    @cache
    def made(step: Term) -> Term:
        if step.op is TermOp.ITE:
            return t.ite(step.condition, *map(made, step.arms)) if step.is_masked else t.and_(*map(made, step.arms))
        if step.op in BINDERS:
            return t.and_(t.lt(0, step.count), substitute(made(step.body), {step.variable: t.integer(0)}))
        return t.TRUE if step is read else t.or_(*map(made, step.real_args))

    return made(member)
