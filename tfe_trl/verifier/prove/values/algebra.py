"""Polynomials over atoms with rational exponents, and the laws of division, roots, exp and log.

An atom is any term that the laws cannot take apart: a read, a sum, a prime under a root, `exp` of a monomial, or a
group, which is a whole polynomial under a negative or fractional power. The laws assume that every operation is
defined (no zero divisor, no root or logarithm of a negative), which `ranges` checks on the kernel as written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import reduce

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank
from tfe_trl.terms.term import Sort, Term, TermOp, make
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Budget, OutOfBudget, Unsupported

Exponent = int | Fraction
Monomial = frozenset[tuple[Term, Exponent]]
Polynomial = dict[Monomial, Fraction]

UNIT: Monomial = frozenset()
_LARGEST_EXPANDED_POWER = 64
_LARGEST_TRIAL_DIVISOR = 2000


def constant(value: int | Fraction) -> Polynomial:
    return {UNIT: Fraction(value)} if value else {}


def atom(term: Term, exponent: Exponent = 1) -> Polynomial:
    return {frozenset([(term, exponent)]): Fraction(1)}


def scaled(p: Polynomial, factor: int | Fraction) -> Polynomial:
    return {monomial: c * factor for monomial, c in p.items()} if factor else {}


def plus(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for p in polynomials:
        for monomial, c in p.items():
            if c := c + total.pop(monomial, 0):
                total[monomial] = c
    return total


def minus(p: Polynomial, q: Polynomial) -> Polynomial:
    return plus(p, scaled(q, -1))


def as_constant(p: Polynomial) -> Fraction | None:
    return p.get(UNIT, Fraction(0)) if p.keys() <= {UNIT} else None


def ordered(monomial: Monomial) -> list[tuple[Term, Exponent]]:
    return sorted(monomial, key=lambda power: power[0].rank)


def _order(monomial: Monomial) -> list[tuple[int, Exponent]]:
    return sorted((base.rank, exponent) for base, exponent in monomial)


def monomial_term(monomial: Monomial) -> Term:
    powers = [a if e == 1 else make(TermOp.POWER, Sort.REAL, (a,), Fraction(e)) for a, e in ordered(monomial)]
    return reduce(t.mul, powers) if powers else t.ONE


def to_term(p: Polynomial) -> Term:
    """Equal polynomials give the same term."""
    parts = [monomial_term(m) if p[m] == 1 else t.mul(t.real(p[m]), monomial_term(m)) for m in sorted(p, key=_order)]
    while len(parts) > 1:  # balanced, to keep the term shallow
        parts = [reduce(t.add, parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return parts[0] if parts else t.ZERO


def leading_coefficient(p: Polynomial) -> Fraction:
    return p[min(p, key=_order)]


def atoms(p: Polynomial) -> list[Term]:
    return sorted({base for monomial in p for base, _ in monomial}, key=by_rank)


class Algebra:
    def __init__(self, is_positive: Callable[[Term], bool]) -> None:
        self._positive_by_range = is_positive
        self._groups: dict[Term, Polynomial] = {}
        self._exponents: dict[Term, Monomial] = {}  # of each exp atom
        self.logarithms: dict[Term, Polynomial] = {}  # the operand of each log atom
        self._budget = Budget(budgets.POLYNOMIAL_STEPS, "algebraic steps")

    def times(self, p: Polynomial, q: Polynomial) -> Polynomial:
        self._budget.spend(len(p) * len(q))
        return plus(*[self._reduced(_merged(m, n), c * d) for m, c in p.items() for n, d in q.items()])

    def product(self, polynomials: Iterable[Polynomial]) -> Polynomial:
        return reduce(self.times, polynomials, constant(1))

    def _reduced(self, powers: Mapping[Term, Exponent], coefficient: Fraction) -> Polynomial:
        """Multiplies out whole powers of primes and of groups."""
        kept, expanded = [], []
        for base, exponent in powers.items():
            if base.op is TermOp.REAL or (exponent >= 1 and base in self._groups):
                whole = math.floor(exponent)
                if abs(whole) > (budgets.COEFFICIENT_BITS if base.op is TermOp.REAL else _LARGEST_EXPANDED_POWER):
                    raise OutOfBudget("a power is too large to multiply out")
                exponent -= whole
                if base.op is TermOp.REAL:
                    coefficient *= base.data**whole
                else:
                    expanded += [self._groups[base]] * whole
            if exponent:
                kept.append((base, exponent))
        if max(abs(coefficient.numerator), coefficient.denominator).bit_length() > budgets.COEFFICIENT_BITS:
            raise OutOfBudget("a constant grows too long to compute with exactly")
        return reduce(self.times, expanded, {frozenset(kept): coefficient})

    def power(self, p: Polynomial, exponent: Exponent) -> Polynomial:
        whole = exponent.denominator == 1
        if len(p) > 1 and whole and exponent >= 0:
            if exponent > _LARGEST_EXPANDED_POWER:
                raise OutOfBudget("a power is too large to multiply out")
            return self.product([p] * int(exponent))
        if not p:
            if exponent <= 0:
                raise Unsupported("a division by zero")
            return {}
        scale, common, rest = self.factorised(p, positive_only=not whole)
        powers = {base: e * exponent for base, e in common.items()}
        if whole:
            if abs(int(exponent)) > budgets.COEFFICIENT_BITS and scale != 1:
                raise OutOfBudget("a power is too large to multiply out")
            coefficient = scale ** int(exponent)
            if as_constant(rest) is not None:
                coefficient, rest = coefficient * rest[UNIT] ** int(exponent), constant(1)
        else:
            coefficient = Fraction(1)
            powers = _merged(powers.items(), [(prime, e * exponent) for prime, e in _primes(scale)])
        if rest != constant(1):
            powers = _merged(powers.items(), [(self._group(rest), exponent)])
        return self._reduced(powers, coefficient)

    def factorised(self, p: Polynomial, *, positive_only: bool) -> tuple[Fraction, dict[Term, Exponent], Polynomial]:
        """(scale, common, rest) with p = scale · common · rest and scale > 0. The same rest for every multiple of p."""
        common: dict[Term, Exponent] = {}
        for base in atoms(p):
            if (least := _least_exponent(p, base)) and (not positive_only or self.is_positive(base)):
                common[base] = least
        inverse = [(base, -e) for base, e in common.items()]
        rest = plus(*[self._reduced(_merged(m, inverse), c) for m, c in p.items()])
        if not rest:
            raise Unsupported("a division by zero, or the root or logarithm of zero")
        if any(base in self._groups and e < 0 for base, e in common.items()):
            scale, more, rest = self.factorised(rest, positive_only=positive_only)
            return scale, _merged(common.items(), more.items()), rest
        scale = abs(leading_coefficient(rest))
        return scale, common, scaled(rest, 1 / scale)

    def _group(self, p: Polynomial) -> Term:
        term = to_term(p)
        if term.op is TermOp.REAL:
            raise Unsupported("the root or logarithm of a negative constant")
        if p != atom(term):
            self._groups[term] = p
        return term

    def exp(self, p: Polynomial) -> Polynomial:
        factors = []
        for monomial, c in self.proper(p).items():
            term = monomial_term(monomial)
            if term in self.logarithms:
                factors.append(self.power(self.logarithms[term], c))
            else:
                base = t.exp(term)
                self._exponents[base] = monomial
                factors.append(atom(base, c))
        return self.product(factors)

    def proper(self, p: Polynomial) -> Polynomial:
        """e / (e + 1) as 1 − 1 / (e + 1), so that tanh has one form whether it is written with exp or with sigmoid."""
        return plus(*[self._divided_out(monomial, c) for monomial, c in p.items()])

    def _divided_out(self, monomial: Monomial, coefficient: Fraction) -> Polynomial:
        for base, exponent in monomial:
            group = self._groups.get(base, {})
            if exponent == -1 and len(group) == 2 and UNIT in group:
                (power,) = group.keys() - {UNIT}
                if power <= monomial:
                    rest, share = monomial - power, coefficient / group[power]
                    return {rest - {(base, exponent)}: share, rest: -share * group[UNIT]}
        return {monomial: coefficient}

    def log(self, p: Polynomial) -> Polynomial:
        if not p:
            raise Unsupported("the logarithm of zero")
        scale, common, rest = self.factorised(p, positive_only=True)
        parts = [scaled(self._log_of_atom(base), e) for base, e in (*common.items(), *_primes(scale))]
        return plus(*parts, {} if rest == constant(1) else self._log_of_atom(self._group(rest)))

    def _log_of_atom(self, base: Term) -> Polynomial:
        if base in self._exponents:
            return {self._exponents[base]: Fraction(1)}
        logarithm = t.log(base)
        self.logarithms[logarithm] = self._reduced({base: 1}, Fraction(1))
        return atom(logarithm)

    def leaves(self, p: Polynomial) -> frozenset[Term]:
        """Its atoms, with those of each group in that one's place."""
        bases = {base for monomial in p for base, _ in monomial}
        return frozenset().union(*(self.leaves(self._groups[x]) if x in self._groups else [x] for x in bases))

    def is_group(self, base: Term) -> bool:
        return base in self._groups

    def is_positive(self, base: Term) -> bool:
        if base.op in (TermOp.EXP, TermOp.PI, TermOp.REAL):
            return True
        if base in self._groups:
            return self.evident_sign(self._groups[base]) == 1
        return base.op is not TermOp.SUM and self._positive_by_range(base)

    def evident_sign(self, p: Polynomial) -> int | None:
        """±1 for a sum of positive terms and squares, or its negative."""
        strict = False
        for monomial, c in p.items():
            uncertain = [(base, e) for base, e in monomial if not self.is_positive(base)]
            if c * leading_coefficient(p) < 0 or any(e % 2 == 1 and base.op is not TermOp.ABS for base, e in uncertain):
                return None
            strict |= not uncertain
        return (1 if leading_coefficient(p) > 0 else -1) if strict else None

    def numerator(self, p: Polynomial) -> Polynomial:
        """A polynomial with no group in a denominator that is zero exactly when p is."""
        while denominators := {base for m in p for base, e in m if e < 0 and base in self._groups}:
            base = max(denominators, key=by_rank)
            lowest = _least_exponent(p, base)
            self._budget.spend(len(p))
            p = plus(*[self._reduced(_merged(m, [(base, -math.floor(lowest))]), c) for m, c in p.items()])
        return p


def _least_exponent(p: Polynomial, base: Term) -> Exponent:
    exponents: list[Exponent] = [dict(monomial).get(base, 0) for monomial in p]
    return min(exponents)


def _merged(a: Iterable[tuple[Term, Exponent]], b: Iterable[tuple[Term, Exponent]]) -> dict[Term, Exponent]:
    powers = dict(a)
    for base, exponent in b:
        powers[base] = powers.get(base, 0) + exponent
    return powers


def _primes(number: Fraction) -> list[tuple[Term, int]]:
    """Factors of a positive number. A large factor may be left composite, which only makes fewer roots cancel."""
    found = []
    for rest, sign in ((number.numerator, 1), (number.denominator, -1)):
        for divisor in range(2, _LARGEST_TRIAL_DIVISOR):
            if rest == 1:
                break
            while rest % divisor == 0:
                found.append((t.real(divisor), sign))
                rest //= divisor
        if rest > 1:
            found.append((t.real(rest), sign))
    return found
