"""Exponentials of one score cancel in the algebra, as between attention's weights and their total.

The formula lets a score err by roundings of its terms, which at large scores is a large factor in a weight. That is
harmless only if every exponential of the score has the same error.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import replace, substitute
from tfe_trl.terms.term import Term, TermOp, memoised, subterms
from tfe_trl.verifier.prove.constants import is_a_power_of_two, is_constant
from tfe_trl.verifier.prove.fusion import differs_between_threads, has_one_use
from tfe_trl.verifier.prove.goal import same, twins
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.numerics.forms import form_of, tensors, with_places
from tfe_trl.verifier.prove.numerics.ingredients import core, ingredients, is_score
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.numerics.residue import residue
from tfe_trl.verifier.prove.rounding.error import NoBound
from tfe_trl.verifier.prove.rounding.formula import EXPONENTIALS
from tfe_trl.verifier.prove.scope import Scope, conjuncts

_HARMLESS_RESIDUE = 2.0**-8
_MODEST_TERMS = 2.0**13  # a few roundings of which are such a residue


class _Use(NamedTuple):
    exponent: Term
    scope: Scope
    tensors: frozenset[str]  # of its score
    places: dict[tuple[str, int], set[tuple[Term, Term]]]  # by tensor and axis, when its score reads where


class _Shared(NamedTuple):
    """What two exponents have in common."""

    forms: list[Term]
    residue: float  # by which they may differ all the same


class Exponentials:
    def __init__(self, ranges: Ranges, value: Term) -> None:
        self._value = value
        self._ranges, self._solver = ranges, ranges.normal.state.solver
        self._inputs = ranges.normal.state.goal.candidate.inputs
        self._uses: list[_Use] = []

    def note(self, power: Term, terms: Term, scope: Scope) -> float:
        """How far it may err otherwise than another of its score, whose `terms` those are. Raises `NoBound`."""
        exponent = replace(power.operand, dict.fromkeys(conjuncts(scope.facts), t.TRUE))  # such masks change nothing
        use = _Use(exponent, scope, frozenset(read.name for _, read in _reads(terms)), defaultdict(set))
        if (
            self._is_unequal(power)
            and self._ranges.anywhere(terms).magnitude > _MODEST_TERMS
            and self._may_cancel(power)
        ):
            raise NoBound(power, "{} has a sum of rounded products, which may differ between threads")
        for guard, read in _reads(terms):
            for axis, index in enumerate(read.indices):
                if index.free <= terms.free:
                    use.places[read.name, axis].add((guard, index))
        self._uses.append(use)
        rivals = [(other, self._shared_spelling(use, other)) for other in self._uses if use.tensors & other.tensors]
        if any(self._may_differ(use, other, shared) for other, shared in rivals):
            raise NoBound(power, "{} must cancel with an exponential of the same score that is rounded otherwise")
        return max((shared.residue for _, shared in rivals if shared), default=0)

    def _is_unequal(self, step: Term) -> bool:
        return step.op in EXPONENTIALS and differs_between_threads(step.operand, self._inputs)

    def _may_cancel(self, power: Term) -> bool:
        """With another thread's copy of its sum: in a maximum that is taken from it, or in another exponential."""
        return power.uses(TermOp.MAX, TermOp.MIN, TermOp.MAXOF) or not has_one_use(self._value, self._is_unequal)

    def _shared_spelling(self, a: _Use, b: _Use) -> _Shared | None:
        shape = core(with_places(a.exponent))
        # A shape forgets which elements were read, and a factor may be of others than the score's.
        is_enough = _is_linear(a.exponent) or unscaled(a.exponent).subject is unscaled(b.exponent).subject
        if is_enough and shape is core(with_places(b.exponent)):
            return _Shared([shape], 0)
        own, other = ({each[:2] for member in ingredients(use.exponent) for each in member} for use in (a, b))
        if own != other or any(x & y for (_, x), (_, y) in itertools.combinations(own, 2)):
            return None  # a score has two forms
        apart = sum(residue(use.exponent, use.scope, self._ranges, alone=False) for use in (a, b))
        return _Shared([form for form, _ in own], apart) if apart <= 2 * _HARMLESS_RESIDUE else None

    def _may_differ(self, a: _Use, b: _Use, shared: _Shared | None) -> bool:
        """On the same elements. Loops over different keys never meet, and one spelling may vary with a sum's lane."""
        other, steps = twins(b.scope.bound), [a.exponent] if a is b else shared.forms if shared else []
        lanes = [v for v in other if any(v in step.free for step in steps)]
        if shared and not lanes:
            return False
        is_otherwise = t.not_(same(lanes, [other[v] for v in lanes])) if lanes else t.TRUE
        meet = [
            t.or_(
                *[
                    t.and_(g, substitute(h, other), t.eq(i, substitute(j, other)))
                    for g, i in a.places[place]
                    for h, j in b.places[place]
                ]
            )
            for place in a.places.keys() & b.places.keys()
        ]
        return self._solver.possible(a.scope.facts, t.and_(substitute(b.scope.facts, other), is_otherwise, *meet))


class Unscaled(NamedTuple):
    subject: Term  # an exponent without signs, clamps and constant factors
    rounding_factors: tuple[tuple[TermOp, Term], ...] = ()
    gain: Term = t.ONE  # of all the factors


def unscaled(exponent: Term) -> Unscaled:
    varying = [arg for arg in exponent.real_args if not is_constant(arg)]
    is_outer = exponent.op in (TermOp.NEG, TermOp.ABS, TermOp.MIN, TermOp.MAX, TermOp.MUL) and not is_peak(exponent)
    if len(varying) != 1 or not (is_outer or (exponent.op is TermOp.DIV and varying == [exponent.left])):
        return Unscaled(exponent)
    inner = unscaled(varying[0])
    if exponent.op not in (TermOp.MUL, TermOp.DIV):
        return inner
    rounding = tuple((exponent.op, arg) for arg in exponent.args if is_constant(arg) and not is_a_power_of_two(arg))
    gain = t.rebuild(exponent, [inner.gain if arg in varying else arg for arg in exponent.args])
    return Unscaled(inner.subject, inner.rounding_factors + rounding, gain)


def spellings_of_exponents(value: Term, depths: Collection[int]) -> dict[tuple[frozenset[str], int], set[object]]:
    """By their tensors and `nesting`. Two of one spelling differ by an exact factor."""
    found: dict[tuple[frozenset[str], int], set[object]] = defaultdict(set)
    for exponent in (node.operand for node in subterms(value) if node.op is TermOp.EXP):
        subject, scales, _ = unscaled(exponent)
        if may_be_the_formulas(subject, depths):
            found[tensors(exponent), nesting(exponent)].add((form_of(with_places(subject)), scales))
    return dict(found)


def may_be_the_formulas(exponent: Term, depths: Collection[int]) -> bool:
    """One that is made of functions alone is none of its exponents, unless those too are nested to such `depths`."""
    return _reads_outside_functions(exponent) or nesting(exponent) in set(depths) - {0}


@memoised
def nesting(exponent: Term) -> int:
    """How many exponentials deep its tensors lie: 1 in the tanh of a swish."""
    inner = 0 if is_peak(exponent) else max(map(nesting, exponent.real_args), default=0)
    return inner + (exponent.op in EXPONENTIALS and not is_constant(exponent))


@memoised
def _reads_outside_functions(exponent: Term) -> bool:
    is_closed = is_peak(exponent) or exponent.op in (TermOp.EXP, TermOp.LOG, TermOp.TANH, TermOp.ERF)
    return exponent.reads_a_real or (not is_closed and any(map(_reads_outside_functions, exponent.real_args)))


@memoised
def _is_linear(exponent: Term) -> bool:
    """In its scores and inputs, but for functions of one of them."""
    if is_peak(exponent) or is_score(exponent) or exponent.op is TermOp.LOG:
        return True
    is_a_product = exponent.op in (TermOp.MUL, TermOp.DIV) and not any(map(is_constant, exponent.args))
    return not is_a_product and all(map(_is_linear, exponent.real_args))


@memoised
def _reads(size: Term) -> frozenset[tuple[Term, Term]]:
    """Each with a condition without which it is not made. Those in an exponential are that one's business."""
    if size.op in (TermOp.READ, TermOp.EXP):
        return frozenset([(t.TRUE, size)] if size.reads_a_real else [])
    if size.is_masked and t.ZERO not in size.arms:
        sides = zip((size.condition, t.not_(size.condition)), size.arms, strict=True)
        return frozenset((t.and_(side, guard), read) for side, arm in sides for guard, read in _reads(arm))
    found = frozenset().union(*map(_reads, size.real_args))
    return frozenset((guard if guard.free <= size.free else t.TRUE, read) for guard, read in found)
