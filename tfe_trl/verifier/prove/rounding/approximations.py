"""Finds where a kernel is not quite the formula, and marks each place with what it stands for and how far off it is.

The algebra then reads what is meant, and the rounding bound carries the gap to the result like any other error.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make, memoised
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.rounding import tails
from tfe_trl.verifier.prove.rounding.allowance import LEAST_RESULT
from tfe_trl.verifier.prove.rounding.error import MOST_IN_A_FUNCTION, MOST_RELATIVE, THRESHOLD_SLACK, Gap
from tfe_trl.verifier.prove.rounding.guessed_knees import with_real_knees
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.values.equality import Difference, Equality

_MOST_COMPARISONS = 4
_LEAST_THRESHOLD = 1  # so that an absolute error of the subject is at most as large a relative one there
_LEAST_WEIGHT = 2.0**-30  # beside the largest of a softmax, which is 1


def compared(
    ranges: Ranges, value: Term, expected: Term, scope: Scope, counters: Sequence[Term] = ()
) -> tuple[Term, list[Difference]]:
    """Where it differs from the spec, once any approximations that make the two equal are marked in it."""
    normal = ranges.normal
    value = with_real_knees(value) if normal.state.goal.candidate.problem.module else value
    if not (differences := list(Equality(normal, value, expected, counters).differences(scope))):
        return value, []
    marked = with_approximations(value, scope, ranges)
    if TermOp.APPROXIMATION in marked.ops and not any(Equality(normal, marked, expected, counters).differences(scope)):
        return marked, []
    return value, differences


def with_approximations(value: Term, scope: Scope, ranges: Ranges) -> Term:
    @cache
    def visit(term: Term, scope: Scope) -> Term:
        if term.sort is not Sort.REAL or is_peak(term) or not term.uses(TermOp.EXP, TermOp.TANH, TermOp.ERF):
            return term
        if term.op is TermOp.SUM:
            inner, body = scope.open(term)
            marked = visit(body, inner)
            return term if marked is body else t.binder(term.op, inner.variables[0], term.count, marked, term.data)
        if term.is_masked:
            sides = term.condition, t.not_(term.condition)
            return t.ite(term.condition, *(visit(a, scope.assume(s)) for a, s in zip(term.arms, sides, strict=True)))
        if term.op is TermOp.EXP and (split := _by_lanes(term.operand)) and any(map(tails.guards, split.arms)):
            return visit(t.ite(split.condition, *map(t.exp, split.arms)), scope)
        marked = t.rebuild(term, [visit(arg, scope) for arg in term.args])
        found = _without_a_trifle(marked, scope, ranges) or _without_guards(marked, scope, ranges)
        if not found and term.op is TermOp.DIV and (inverse := _without_guards(t.div(1, marked.right), scope, ranges)):
            return t.mul(marked.left, inverse)  # which errs at least as much as the quotient
        return found or marked

    return visit(value, scope)


def _by_lanes(exponent: Term) -> Term | None:
    """The exponent as a choice that a mask makes."""
    if exponent.op is TermOp.MUL and is_constant(exponent.right) and (split := _by_lanes(exponent.left)):
        return t.ite(split.condition, *(t.mul(arm, exponent.right) for arm in split.arms))
    return exponent if exponent.is_masked else None


def _marked(computed: Term, meant: Term, gap: Gap, subject: Term = t.ZERO) -> Term:
    return make(TermOp.APPROXIMATION, Sort.REAL, (computed, meant, subject), gap)


def _without_a_trifle(term: Term, scope: Scope, ranges: Ranges) -> Term | None:
    """Such as what is added to a softmax's divisor, or the weight of a lane whose exponent is held at −88."""
    if term.op is TermOp.EXP and is_constant(term):
        weight = ranges.anywhere(term).hi
        return _marked(term, t.ZERO, Gap(absolute=weight)) if weight <= _LEAST_WEIGHT else None
    for total, trifle in (term.args, term.args[::-1]) if term.op in (TermOp.ADD, TermOp.MAX) else ():
        number = tails.threshold_of(trifle)
        is_a_total = TermOp.SUM in total.ops and TermOp.GUESS not in total.ops
        if number and number > 0 and is_a_total and (least := ranges.away_from_zero(total, scope).lo) > 0:
            if term.op is TermOp.MAX and number <= least:
                return _marked(term, total, Gap())
            if term.op is TermOp.ADD and number <= least * MOST_RELATIVE:
                return _marked(term, total, Gap(relative=number / least))
    return None


def _without_guards(term: Term, scope: Scope, ranges: Ranges) -> Term | None:
    guards = tails.guards(term)
    for subject in sorted({subject for subject, _ in guards}, key=lambda subject: subject.rank):
        cuts = {sign * number for guarded, number in guards if guarded is subject for sign in (1, -1)}
        if TermOp.GUESS in subject.ops or min(map(abs, cuts)) < _LEAST_THRESHOLD:
            continue
        try:
            meant = tails.smooth_at(term, subject, min(map(abs, cuts)) / 2)
            if gap := _gap(term, meant, subject, cuts, scope, ranges):
                return _marked(term, substitute(meant, {tails.SUBJECT: subject}), gap, subject)
        except Unsupported:
            continue
    return None


@memoised
def _may_be_fused(term: Term) -> bool:
    if term.op is TermOp.SUM or is_peak(term):
        return False
    is_here = term.op in (TermOp.ADD, TermOp.SUB) and any(a.op is TermOp.MUL for a in term.args)
    return is_here or any(map(_may_be_fused, term.real_args))


def _gap(term: Term, meant: Term, subject: Term, cuts: set[float], scope: Scope, ranges: Ranges) -> Gap | None:
    """Between each two thresholds, it is measured in the first way in which it is harmless."""
    interval, gap = ranges.at(subject, scope), Gap()
    if not interval.is_finite:
        return None
    least = _LEAST_WEIGHT if term.op is TermOp.EXP and TermOp.MAXOF in subject.ops else LEAST_RESULT
    is_a_multiple = tails.is_a_multiple(ranges.normal, meant)
    name, unit = ("times_the_subject", tails.SUBJECT) if is_a_multiple else ("in_a_function", t.ONE)
    measures = {"relative": (meant, MOST_RELATIVE), "absolute": (t.ONE, least), name: (unit, MOST_IN_A_FUNCTION)}
    ends = sorted({interval.lo, interval.hi, *(cut for cut in (0, *cuts) if interval.lo < cut < interval.hi)})
    tests = sorted(tails.comparisons(term) - tails.comparisons(subject), key=lambda test: test.rank)
    if len(tests) > (1 if _may_be_fused(subject) else _MOST_COMPARISONS):
        return None  # two ways to compute the subject could take sides that exclude each other
    # On a threshold itself, or wherever a clamp holds a value there, each comparison with it may go either way.
    ties = [chosen for count in range(len(tests) + 1) for chosen in itertools.combinations(tests, count)]
    spans = [*itertools.pairwise(ends), *zip(ends, ends, strict=True)]
    pieces = [(span, tails.smooth_at(term, subject, sum(span) / 2, chosen)) for span in spans for chosen in ties]
    # A rounded subject may take an arm while its real value is still beside that arm's piece.
    slack = THRESHOLD_SLACK * (TermOp.GUESS in term.ops)
    for piece, there in dict.fromkeys(pieces):
        near, far = sorted(piece, key=abs)
        near, far = near * (1 - slack), far * (1 + slack)
        difference = t.sub(there, meant)
        for name, (unit, most) in measures.items():
            if (found := tails.largest_on(ranges.normal, t.div(difference, unit), near, far)) <= most:
                gap = gap._replace(**{name: max(found, getattr(gap, name))})
                break
        else:
            return None
    return gap if len(ends) > 1 else None
