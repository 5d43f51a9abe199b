"""The roundings of a step that a loop or a combiner repeats, and that its closed form hides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfe_trl.terms import build as t
from tfe_trl.terms.accuracy import ROUNDINGS
from tfe_trl.terms.substitute import replace
from tfe_trl.terms.term import Sort, Term, TermOp, memoised
from tfe_trl.verifier.prove.constants import is_plain_constant, value_of
from tfe_trl.verifier.prove.numerics.residue import LOGARITHM_ROUNDINGS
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


def roundings_of_rescaling(workspace: Workspace, law: Term) -> float:
    """Those in an exponent do not count: they are relative to differences, which add up to the closed form's."""
    return _roundings(workspace.extended.of(law, _ANYWHERE).value)


@memoised
def _roundings(law: Term) -> float:
    if law.op is TermOp.EXP:
        return ROUNDINGS[law.op] if _is_a_scaled_difference(law.operand) else math.inf
    if law.op not in (TermOp.MUL, TermOp.DIV, TermOp.ITE) and law not in (t.ZERO, t.ONE):
        return math.inf  # a constant's own error would compound, and so would what cancelling leaves
    return ROUNDINGS.get(law.op, 0) + sum(map(_roundings, law.real_args))


def _is_a_scaled_difference(exponent: Term, scalings: int = 3) -> bool:
    """Not m · c − m' · c, of which a fused multiply-add leaves a residue on every trip, even where m = m'."""
    if exponent.op is TermOp.SUB:
        return all(arg.op is TermOp.VAR for arg in exponent.args)
    varying = [arg for arg in exponent.real_args if not is_plain_constant(arg)]
    is_modest = all(2.0**-16 < abs(value_of(arg)) < 2.0**16 for arg in exponent.real_args if arg not in varying)
    is_scaled = exponent.op in (TermOp.MUL, TermOp.NEG) or (exponent.op is TermOp.DIV and varying == [exponent.left])
    return (
        bool(scalings)
        and is_scaled
        and is_modest
        and len(varying) == 1
        and _is_a_scaled_difference(varying[0], scalings - 1)
    )


def adds_logarithms_accurately(workspace: Workspace, law: Term) -> bool:
    error = _error(workspace, law, law)
    return bool(error and error.terms is t.ZERO and error.relative <= 1 and error.offset <= LOGARITHM_ROUNDINGS)


def are_modest_moments(workspace: Workspace, count: Term, mean: Term, spread: Term) -> bool:
    """A merge errs by roundings of both means, whatever their counts, so a lane that is empty must have none."""
    normal, sizes = workspace.normal, [workspace.ranges.anywhere(term) for term in (mean, spread)]
    if not all(size.magnitude <= _LARGEST_MEAN for size in sizes) or sizes[1].lo < 0:
        return False
    if mean.uses(TermOp.MUL, TermOp.DIV, TermOp.EXP, TermOp.SUM):
        return False  # a merge's underflow is negligible only at the inputs' own scale
    return not worst_case(normal, _ANYWHERE, lambda case: bool(not normal.of(count, case) and normal.of(mean, case)))


def roundings_of_moments(workspace: Workspace, left: Triple, right: Triple, merged: Triple) -> float:
    """Only the means may cancel, which is Chan, Golub and LeVeque's stable update."""
    means = {side[1]: t.var(side[1].name, Sort.REAL, -_LARGEST_MEAN, _LARGEST_MEAN) for side in (left, right)}
    spreads = {side[2]: t.var(side[2].name, Sort.REAL, 0, 2.0**24 * (2 * _LARGEST_MEAN) ** 2) for side in (left, right)}
    counts = {side[0]: t.var(f"count {i}", Sort.REAL, 1, 2**24) for i, side in enumerate((left, right)) if side[0].free}
    count, mean, spread = (_error(workspace, replace(term, counts | means | spreads), t.ZERO) for term in merged)
    if not (count and mean and spread and count.is_relative and spread.is_relative and not mean.offset):
        return math.inf
    if mean.underflow > _NEGLIGIBLE_IN_A_MEAN:
        return math.inf
    allowed = t.add(*map(size_of, means.values()))
    factor = worst_case(workspace.normal, _ANYWHERE, lambda case: growth(workspace.normal, mean.terms, allowed, case))
    is_modest = count.relative + spread.relative + mean.relative + factor * mean.depth <= _MOST_IN_A_MERGE
    return _OF_A_RUNNING_MOMENT if is_modest else math.inf


def _error(workspace: Workspace, law: Term, formula: Term) -> Error | None:
    """If it is all fp32 arithmetic that neither overflows nor underflows."""
    if workspace.ranges.trouble(law, _ANYWHERE, "f32"):
        return None
    analysis = Analysis(workspace.ranges, Allowance(workspace.ranges, Formula(formula), "f32"), workspace.flushes)
    try:
        error = analysis.of(law, Where(_ANYWHERE))
    except NoBound:
        return None
    return None if error.coarse or error.underflow > _NEGLIGIBLE else error
