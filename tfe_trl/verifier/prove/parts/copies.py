"""When a rounded part may be read as an input, which is the same float in every use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfe_trl.spec.problem import Input
from tfe_trl.terms.accuracy import FLUSHED
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.prove.fusion import differs_between_threads, fusable
from tfe_trl.verifier.prove.numerics.forms import form_of, tensors, with_places
from tfe_trl.verifier.prove.parts.members import Pair
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.solver import Solver


class Copy(NamedTuple):
    """One step of a kernel that computes the part."""

    pairs: list[Pair]
    scope: Scope


def is_one_float(copies: Sequence[Copy], inputs: Mapping[str, Input]) -> bool:
    members = [pair.own for copy in copies for pair in copy.pairs]
    if any(differs_between_threads(member, inputs, by_underflow=True) for member in members):
        return False
    if len(copies) == 1 and not copies[0].scope.bound:
        return True
    forms = {form_of(with_places(member)) for member in members}
    return len(forms) == 1 and not forms.pop().free


def may_end_unrounded(solver: Solver, member: Pair) -> bool:
    """Whether a use may fuse its last product. A sum is rounded, unless its other operand is a known 0."""

    def taken(step: Term) -> Term:
        if step.is_masked and (side := solver.decide(member.scope.facts, step.condition)).op is TermOp.BOOL:
            return taken(step.then if side.data else step.otherwise)
        return step

    @cache
    def is_live(step: Term) -> bool:
        if (step := taken(step)).op in (TermOp.ADD, TermOp.SUB, TermOp.MUL, TermOp.NEG):
            return bool(tensors(step)) and all(map(is_live, step.args))
        return step.reads_a_real or (step.op in (TermOp.REAL, TermOp.LITERAL) and abs(step.data) >= FLUSHED)

    if (last := taken(member.own)).op not in (TermOp.ADD, TermOp.SUB):
        return bool(fusable(last))
    return any(fusable(a) and not is_live(b) for a, b in (last.args, last.args[::-1]))
