"""Compares a kernel's value with a step of the formula: whether they are equal, and whose terms are larger."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import EXTREMA
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.constants import is_constant
from tfe_trl.verifier.prove.made import is_peak
from tfe_trl.verifier.prove.rounding.error import number, size_of
from tfe_trl.verifier.prove.rounding.formula import Step, clamped, in_squares
from tfe_trl.verifier.prove.scope import Scope, by_cases
from tfe_trl.verifier.prove.values.algebra import Monomial, Polynomial, as_constant, minus, scaled, to_term
from tfe_trl.verifier.prove.values.coordinates import indices
from tfe_trl.verifier.prove.values.normal import Normaliser

MOST_GROWTH = 16
_GROWTHS = (1, 2, 3, 4, 8, MOST_GROWTH)
_CONSTANTS_SLACK = 1 + Fraction(1, 128)  # their sizes are rounded up
_MODEST = 64
_MOST_INSTANCES = 16


def instances(steps: Iterable[Step], like: Term) -> Iterator[Step]:
    """Each step at the elements that `like` reads."""
    places = indices(like)
    for step in steps:
        choices: dict[Term, dict[Term, None]] = {variable: {} for variable in step.variables}
        for tensor, axis, index in indices(step.value):
            for variable in index.free.intersection(step.variables):
                rest = t.sub(index, variable)
                if linear_parts(index)[1].get(variable) == 1 and rest.free.isdisjoint(step.variables):
                    choices[variable] |= {t.sub(i, rest): None for *place, i in places if place == [tensor, axis]}
        for values in itertools.islice(itertools.product(*choices.values()), _MOST_INSTANCES):
            yield Step(substitute(step.value, dict(zip(choices, values, strict=True))))


def varies_in_a_sum(computed: Term, form: Term, step: Term, scope: Scope) -> bool:
    """Whether the lanes of a sum around it may compute one element of the formula's `step` in different ways."""
    return not (form.free | (computed.free - step.free)).isdisjoint(scope.bound)


def worst_case(normal: Normaliser, scope: Scope, measure: Callable[[Scope], float]) -> float:
    try:
        return max((found for _, found in by_cases(normal.state.solver, scope, measure)), default=0)
    except Unsupported:
        return math.inf


def scale_between(normal: Normaliser, value: Term, step: Term, case: Scope) -> Term | None:
    """The constant c with value = c · step."""
    wanted = normal.of(step, case)  # first, so that its spellings become the canonical ones
    found = normal.of(value, case)
    if not wanted:
        return None if found else t.ONE
    lead = max(wanted, key=lambda monomial: (len(_varying(monomial)), to_term({monomial: Fraction(1)}).rank))
    for monomial, c in found.items():
        if _varying(monomial) == _varying(lead):
            above, below = {monomial - _varying(lead): c}, {lead - _varying(lead): wanted[lead]}
            quotient = normal.algebra.times(above, normal.algebra.power(below, -1))
            scale = t.real(rational) if (rational := as_constant(quotient)) else to_term(quotient)
            if not normal.gap(value, t.mul(scale, step), case):
                return scale
    return None


def without_shifts(normal: Normaliser, exponent: Term, case: Scope) -> Term:
    """Less its constants, maxima and logarithms, as a normal form."""

    def is_own(monomial: Monomial) -> bool:
        return any(base.op is not TermOp.LOG and not is_peak(base) for base, _ in _varying(monomial))

    return to_term({m: c for m, c in normal.algebra.proper(normal.of(exponent, case)).items() if is_own(m)})


def _varying(monomial: Monomial) -> Monomial:
    return frozenset(power for power in monomial if not is_constant(power[0]))


def growth(normal: Normaliser, terms: Term, allowed: Term, case: Scope, is_a_variance: bool = False) -> float:
    """A factor g with terms ≤ g · allowed, or g² for a variance; ∞ if that takes more than `MOST_GROWTH`."""
    form, power = (in_squares, 2) if is_a_variance else (lambda size: size, 1)
    limit = normal.of(form(allowed), case)
    terms = _with_clamps_of(allowed, terms, normal, case)
    sizes = (rewrite(terms, TermOp.SIZE, _bounded_exponential), terms)
    bounds = [*sizes, *(rewrite(size, TermOp.SIZE, _multiplied_out) for size in sizes)]
    bounds.append(rewrite(terms, TermOp.SIZE, partial(_bounded_shift, normal)))
    for bound in dict.fromkeys(map(form, bounds)):
        found = normal.of(bound, case)
        for factor in _GROWTHS:
            room = normal.sums.merged(minus(scaled(limit, factor**power * _CONSTANTS_SLACK), found), case)
            if _is_natural(normal, room) or _is_natural(normal, normal.algebra.numerator(room)):
                return factor
    return math.inf


def _with_clamps_of(allowed: Term, terms: Term, normal: Normaliser, case: Scope) -> Term:
    """The algebra does not look into a clamp, so those of equal sums must be spelled alike."""
    if not terms.uses(*EXTREMA):
        return terms
    clamps = [node for node in subterms(allowed) if node.op in EXTREMA and node.sort is Sort.REAL and clamped(node)]

    def alike(own: Term) -> Term:
        for other in clamps if own.sort is Sort.REAL and TermOp.SUM in own.ops else ():
            pairs = zip(own.args, other.args, strict=True)
            if other.op is own.op and other.free <= terms.free and not any(normal.gap(a, b, case) for a, b in pairs):
                return other
        return own

    return rewrite(rewrite(terms, TermOp.MAX, alike), TermOp.MIN, alike) if clamps else terms


def _bounded_exponential(size: Term) -> Term:
    """As in 1 − 2 / (1 + exp(x)), for a formula that has tanh."""
    is_bounded = size.data is not None and size.data <= _MODEST
    return number(size.data) if is_bounded and TermOp.EXP in size.ops and TermOp.MAXOF not in size.ops else size


def _bounded_shift(normal: Normaliser, size: Term) -> Term:
    """A logit less its maximum has no like term in the formula, whose logarithm may allow for all of its range."""
    if TermOp.MAXOF not in size.ops or not (interval := normal.bounds.anywhere(size)).is_finite:
        return size
    return number(interval.magnitude)


def _multiplied_out(size: Term) -> Term:
    total = size.operand.operand if size.operand.op is TermOp.ABS else size
    return t.add(*map(size_of, total.args)) if total.op in (TermOp.ADD, TermOp.SUB) else size


def _is_natural(normal: Normaliser, p: Polynomial) -> bool:
    return all(c > 0 and normal.is_evidently_natural(monomial) for monomial, c in p.items())
