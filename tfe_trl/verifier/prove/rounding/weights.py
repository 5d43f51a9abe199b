"""Weights that are rounded to fp16 for a dot underflow, as the model's do. Each may lose only a few times as much."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, TermOp, subterms
from tfe_trl.verifier.prove.goal import same, twins
from tfe_trl.verifier.prove.numerics.forms import loaded_from, unless_masked
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.scope import Scope

_MOST_GAIN = 16  # rounding may shrink the largest weight, and so their total, by several times
_LINEAR = (TermOp.ADD, TermOp.SUB, TermOp.NEG, TermOp.ROUND, TermOp.MODELLED)


class _Use(NamedTuple):
    weight: Term
    element: Term  # that it weighs
    scope: Scope


def check_underflow(ranges: Ranges, value: Term, scope: Scope, weighted: Collection[str]) -> None:
    """Raises `NoBound`. The bound has left out the underflow of what multiplies the `weighted` tensors."""
    solver = ranges.normal.state.solver

    def weighing(step: Term) -> tuple[Term, Term] | None:
        pairs = (step.args, step.args[::-1]) if step.op is TermOp.MUL else ()
        return next(((w, x) for w, x in pairs if w.op is TermOp.ROUND and loaded_from(x) in weighted), None)

    @cache
    def has_weights(step: Term) -> bool:
        return bool(weighing(step)) or any(map(has_weights, step.real_args))

    def uses(step: Term, scope: Scope, gain: float) -> Iterator[_Use]:
        if not has_weights(step):
            return
        solver.charge()
        if pair := weighing(step):
            if not gain <= _MOST_GAIN or has_weights(pair[0]):
                raise NoBound(pair[0], "{} may underflow, and is scaled up afterwards")
            present = scope.assume(unless_masked(step))
            yield from (_Use(pair[0], read, present) for read in subterms(pair[1]) if read.reads_a_real)
        elif step.op is TermOp.SUM:
            inner, body = scope.open(step)
            yield from uses(body, inner, gain) if solver.possible(inner.facts) else ()
        elif step.op is TermOp.ITE:
            for arm, case, _ in filter(None, ranges.live_arms(step, scope, ())):
                yield from uses(arm, case, gain)
        elif step.op in _LINEAR:
            for operand in step.args:
                yield from uses(operand, scope, gain)
        elif step.op is TermOp.DIV and not has_weights(step.right):
            yield from uses(step.left, scope, gain / ranges.away_from_zero(step.right, scope).least_magnitude)
        elif step.op is TermOp.MUL:
            for factor, other in (step.args, step.args[::-1]):
                if has_weights(factor) and other is not t.ZERO:
                    yield from uses(factor, scope, gain * ranges.at(other, scope).magnitude)
        else:
            raise NoBound(step, "{} takes a dot whose weights may underflow")

    def overlap(a: _Use, b: _Use) -> bool:
        other = twins(b.scope.bound)
        is_another = t.not_(same(list(other), list(other.values()))) if a is b else t.TRUE
        there = same(a.element.indices, [substitute(index, other) for index in b.element.indices])
        return solver.possible(a.scope.facts, t.and_(substitute(b.scope.facts, other), there, is_another))

    for a, b in itertools.combinations_with_replacement(list(uses(value, scope, 1)), 2):
        if a.element.name == b.element.name and overlap(a, b):
            raise NoBound(a.weight, "{} may underflow, and its element is weighed more than once")
