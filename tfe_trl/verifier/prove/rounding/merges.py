"""The roundings of Welford's merge, which a combiner repeats, and which its closed form hides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace
from tfe_trl.terms.term import Sort, Term, TermOp, memoised
from tfe_trl.verifier.intervals import is_exact
from tfe_trl.verifier.prove.rounding.allowance import Allowance
from tfe_trl.verifier.prove.rounding.analysis import Analysis
from tfe_trl.verifier.prove.rounding.arithmetic import Where
from tfe_trl.verifier.prove.rounding.error import Error, NoBound, size_of
from tfe_trl.verifier.prove.rounding.formula import Formula
from tfe_trl.verifier.prove.rounding.matching import growth, worst_case
from tfe_trl.verifier.prove.scope import Scope
from tfe_trl.verifier.prove.workspace import Workspace

Triple = Sequence[Term]  # count, mean and M2

_LARGEST_MEAN = 2.0**30
# Most of a merge's roundings touch only what it adds, and a thread's run of merges is a small part of a tile.
_MOST_IN_A_MERGE, _OF_A_RUNNING_MOMENT = 64, 4
_NEGLIGIBLE, _NEGLIGIBLE_IN_A_MEAN = 2.0**-55, 2.0**-85
_ANYWHERE = Scope(t.TRUE)


def are_modest_moments(workspace: Workspace, count: Term, mean: Term, spread: Term) -> bool:
    """A merge errs by roundings of both means, whatever their counts, so a lane that is empty must have none."""
    normal, sizes = workspace.normal, [workspace.ranges.anywhere(term) for term in (mean, spread)]
    if not all(size.magnitude <= _LARGEST_MEAN for size in sizes) or sizes[1].lo < 0:
        return False
    if not _is_an_input(mean):
        return False
    return not worst_case(normal, _ANYWHERE, lambda case: bool(not normal.of(count, case) and normal.of(mean, case)))


@memoised
def _is_an_input(mean: Term) -> bool:
    """Or the sum of two: 0 wherever it is over the reals, and of a scale at which underflow is negligible."""
    if mean.is_masked or mean.op is TermOp.ROUND:
        return all(map(_is_an_input, mean.real_args))
    return all(map(is_exact, mean.args if mean.op in (TermOp.ADD, TermOp.SUB) else [mean]))


def roundings_of_moments(workspace: Workspace, left: Triple, right: Triple, merged: Triple) -> float:
    """Only the means may cancel, which is Chan, Golub and LeVeque's stable update."""
    means = {side[1]: t.var(side[1].name, Sort.REAL, -_LARGEST_MEAN, _LARGEST_MEAN) for side in (left, right)}
    spreads = {side[2]: t.var(side[2].name, Sort.REAL, 0, 2.0**24 * (2 * _LARGEST_MEAN) ** 2) for side in (left, right)}
    counts = {side[0]: t.var(f"count {i}", Sort.REAL, 1, 2**24) for i, side in enumerate((left, right)) if side[0].free}
    if merged[0] not in (t.add(left[0], right[0]), t.add(right[0], left[0])):
        return math.inf  # a count is exact only if nothing else is done to it
    mean, spread = (_error(workspace, replace(term, counts | means | spreads)) for term in merged[1:])
    if not (mean and spread and spread.is_relative and not mean.offset):
        return math.inf
    if mean.underflow > _NEGLIGIBLE_IN_A_MEAN:
        return math.inf
    allowed = t.add(*map(size_of, means.values()))
    factor = worst_case(workspace.normal, _ANYWHERE, lambda case: growth(workspace.normal, mean.terms, allowed, case))
    is_modest = spread.relative + mean.relative + factor * mean.depth <= _MOST_IN_A_MERGE
    return _OF_A_RUNNING_MOMENT if is_modest else math.inf


def _error(workspace: Workspace, law: Term) -> Error | None:
    """If it is all fp32 arithmetic that neither overflows nor underflows."""
    if workspace.ranges.trouble(law, _ANYWHERE, "f32"):
        return None
    analysis = Analysis(workspace.ranges, Allowance(workspace.ranges, Formula(t.ZERO), "f32"), workspace.flushes)
    try:
        error = analysis.of(law, Where(_ANYWHERE))
    except NoBound:
        return None
    return None if error.coarse or error.underflow > _NEGLIGIBLE else error
