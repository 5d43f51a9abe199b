"""The steps of a kernel's value or of a formula, in a form that leaves out how they were tiled, scaled and shifted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp, memoised
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.outlines import without_zero
from tfe_trl.verifier.prove.solver import Solver

CHAINED = (TermOp.ADD, TermOp.MUL)
_KINDS = {TermOp.SUB: TermOp.ADD, TermOp.DIV: TermOp.MUL}
_WRAPPERS = (TermOp.ROUND, TermOp.APPROXIMATION, TermOp.NEG)
_LETTERS = "kjlpqr"


class Part(NamedTuple):
    value: Term
    facts: Term  # where it is computed
    variables: tuple[Term, ...] = ()  # of the sums around it
    user: Part | None = None

    @property
    def is_whole(self) -> bool:
        """As opposed to a piece of a longer sum or product, which the other side may group otherwise."""
        own = kind(self.value)
        return self.user is None or own not in (*CHAINED, TermOp.SUM) or own is not kind(self.user.value)

    def users(self) -> Iterator[Part]:
        if self.user is not None:
            yield self.user
            yield from self.user.users()


def parts(solver: Solver, result: Term, facts: Term) -> list[Part]:
    """Those that are live where `facts` hold, innermost first. The last is the result."""
    found: list[Part] = []
    seen: set[tuple[Term, Term]] = set()

    def visit(part: Part) -> None:
        value = part.value
        if not tensors(value) or (value, part.facts) in seen:
            return
        seen.add((value, part.facts))
        solver.charge()
        if value.is_masked:
            for arm, side in zip(value.arms, (value.condition, t.not_(value.condition)), strict=True):
                if tensors(arm) and (taken := solver.decide(part.facts, side)) is not t.FALSE:
                    visit(part._replace(value=arm, facts=t.and_(part.facts, taken)))
        elif (inner := _unscaled(value)) is not None:
            visit(part._replace(value=inner))
        else:
            for operand in _operands(part):
                visit(operand)
            found.append(part)

    visit(Part(result, facts))
    return found


def _operands(part: Part) -> list[Part]:
    value = part.value
    if value.op is not TermOp.SUM:
        return [part._replace(value=operand, user=part) for operand in value.real_args]
    primes, letter = divmod(len(part.variables), len(_LETTERS))
    fresh = t.var(_LETTERS[letter] + "'" * primes, lo=0, hi=max(0, min(value.variable.hi, value.count.hi - 1)))
    facts = t.and_(part.facts, t.below(fresh, value.count))
    return [Part(substitute(value.body, {value.variable: fresh}), facts, (*part.variables, fresh), part)]


def _unscaled(term: Term) -> Term | None:
    """Its operand, if it only rounds that or scales it by a constant or a shift."""
    if term.op in _WRAPPERS or (term.op is TermOp.DIV and not tensors(term.right)):
        return term.args[0]
    varying = [arg for arg in term.real_args if tensors(arg)]
    return varying[0] if len(varying) == 1 and (term.op is TermOp.MUL or term.is_masked) else without_zero(term)


@memoised
def tensors(term: Term) -> frozenset[str]:
    """That it reads, other than for a maximum to shift by."""
    if term.reads_a_real:
        return frozenset([term.name])
    if is_peak(term) or (term.op is TermOp.MUL and t.ZERO in term.args):
        return frozenset()
    return frozenset().union(*map(tensors, term.real_args))


@memoised
def kind(term: Term) -> TermOp:
    if (inner := _unscaled(term)) is not None:
        return kind(inner)
    if term.op is TermOp.ADD or term.is_masked:
        kinds = {kind(arg) for arg in term.real_args}
        if term.is_masked or kinds == {TermOp.SUM}:
            return TermOp.SUM if TermOp.SUM in kinds else kind(term.then)
    return _KINDS.get(term.op, term.op)


@memoised
def traits(term: Term) -> frozenset[tuple[TermOp, frozenset[str], frozenset[TermOp]]]:
    """For each step in it: its kind, its tensors and its functions. Like terms share most of these."""
    if not tensors(term):
        return frozenset()
    return frozenset([(kind(term), tensors(term), functions(term))]).union(*map(traits, term.real_args))


@memoised
def functions(term: Term) -> frozenset[TermOp]:
    """The kinds of step in it, but for plain arithmetic."""
    if not tensors(term):
        return frozenset()
    return frozenset({kind(term)} - {*CHAINED, TermOp.READ}).union(*map(functions, term.real_args))
