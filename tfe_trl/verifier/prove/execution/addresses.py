"""From an offset into a tensor to an index per axis, which keeps `row · N + column` affine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import combine, factors_of, linear, linear_parts
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.prove.execution.trace import Access
from tfe_trl.verifier.prove.scope import Scope, by_cases, prune, truth
from tfe_trl.verifier.prove.solver import Solver


def split_offset(solver: Solver, guard: Term, offset: Term, shape: Sequence[Term]) -> tuple[Term, ...]:
    """An index whose row-major offset is `offset` wherever `guard` holds. It may be out of bounds."""
    index: list[Term] = []
    offset = prune(solver, guard, offset)
    for extent in reversed(shape[1:]):
        offset, rest = _divide(solver, guard, offset, extent)
        index.append(rest)
    return (offset, *reversed(index))


def without_choices(solver: Solver, access: Access) -> list[Access]:
    """The access, once for each way that the choices in its index can go. Many small questions beat one large one."""
    if not any(TermOp.ITE in i.ops for i in access.index):
        return [access]

    def settled(case: Scope) -> Access:
        taken: dict[Term, None] = {}

        def chosen(choice: Term) -> Term:
            is_true = truth(solver, case, choice.condition)
            taken[choice.condition if is_true else t.not_(choice.condition)] = None
            return choice.then if is_true else choice.otherwise

        index = tuple(rewrite(i, TermOp.ITE, chosen) for i in access.index)
        guard = t.and_(rewrite(access.guard, TermOp.ITE, chosen), case.beyond(Scope(access.guard))[1])
        if not solver.holds(guard, t.and_(*taken)):  # what settled a choice may have gone with it
            guard = t.and_(guard, *taken)
        return replace(access, guard=guard, index=index)

    return [case for _, case in by_cases(solver, Scope(access.guard), settled)]


def _divide(solver: Solver, guard: Term, offset: Term, extent: Term) -> tuple[Term, Term]:
    """(whole, rest) with offset = whole · extent + rest."""
    constant, parts = linear_parts(offset)
    if extent.op is TermOp.INT:
        whole = linear(0, {m: c // extent.data for m, c in parts.items() if c % extent.data == 0})
        nearest = constant // extent.data
    else:  # by the extent's longest monomial; the rest of it must then cancel
        lead, times = max(linear_parts(extent)[1].items(), key=lambda part: len(factors_of(part[0])))
        multiples = [(c // times, m) for m, c in parts.items() if Counter(factors_of(lead)) <= Counter(factors_of(m))]
        whole, nearest = combine(0, *[(c, _cofactor(m, lead)) for c, m in multiples]), 0
    candidates = [t.add(whole, nearest + carry) for carry in (0, 1, -1)]
    for candidate in candidates:
        rest = t.sub(offset, t.mul(candidate, extent))
        if solver.holds(guard, t.below(rest, extent)):
            return candidate, rest
    if extent.op is TermOp.INT:
        return t.floordiv(offset, extent), t.mod(offset, extent)
    is_one_size = extent.op is TermOp.VAR and (only := solver.lowest(guard, extent)) == solver.highest(guard, extent)
    if is_one_size:  # as in a branch for it
        return _divide(solver, guard, substitute(offset, {extent: t.integer(int(only))}), t.integer(int(only)))
    return whole, t.sub(offset, t.mul(whole, extent))


def _cofactor(monomial: Term, factor: Term) -> Term:
    return reduce(t.mul, (Counter(factors_of(monomial)) - Counter(factors_of(factor))).elements(), t.integer(1))
