"""From a real term to its polynomial, under what a scope knows. Raises `Undecided` where a case split is needed."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import reduce
from typing import Any

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import by_rank, factors_of, linear_parts
from tfe_trl.terms.interpreting import TermInterpreter
from tfe_trl.terms.substitute import substitute, unused
from tfe_trl.terms.term import Sort, Term, TermOp, make, subterms
from tfe_trl.terms.term_ops import DISCRETE, ROUNDINGS, SPEC_OPS
from tfe_trl.verifier.intervals import factors
from tfe_trl.verifier.prove.budgets import Unsupported
from tfe_trl.verifier.prove.proof_state import ProofState
from tfe_trl.verifier.prove.scope import Scope, Undecided, by_cases, prune, truth
from tfe_trl.verifier.prove.values import algebra as poly
from tfe_trl.verifier.prove.values.algebra import (
    UNIT,
    Algebra,
    Exponent,
    Monomial,
    Polynomial,
    atom,
    minus,
    plus,
    scaled,
)
from tfe_trl.verifier.prove.values.choices import by_flag, by_sides, is_a_side
from tfe_trl.verifier.prove.values.knees import knee_of
from tfe_trl.verifier.prove.values.signs import Bounds, Signs
from tfe_trl.verifier.prove.values.sums import Sums

UNDERFLOW = -200  # exp of anything less is 0 in fp32
_OF_THE_PROVER = {TermOp.LITERAL, TermOp.POWER, TermOp.SIZE, TermOp.APPROXIMATION}
_FEW_VALUES = 4
_E = t.exp(t.ONE)
_QUANTISED_VALUES = 256  # a loaded integer with so few is no index but data, and is treated as a float is


class Normaliser(TermInterpreter):
    covers = SPEC_OPS - DISCRETE - {TermOp.PRODOF} | ROUNDINGS | _OF_THE_PROVER

    def __init__(self, state: ProofState, bounds: Bounds) -> None:
        self.state, self.bounds, self._solver = state, bounds, state.solver
        self.algebra = Algebra(bounds.is_positive)
        self.sums = Sums(state, self.algebra, self.of)
        self.signs = Signs(state.solver, self.algebra, self.of, bounds)
        self._done: dict[tuple[Term, Scope | None], Polynomial] = {}
        self._canonical: dict[tuple[str, int, Term, Term], Term] = {}
        self._tanhs: dict[frozenset[Term], list[Polynomial]] = {}  # by the atoms that they are made of

    def of(self, term: Term, scope: Scope) -> Polynomial:
        scope = scope.about(term)
        key = term, scope if term.free or term.uses(TermOp.READ, TermOp.GUESS, TermOp.LEAST) else None
        if key not in self._done:
            self._done[key] = self._as_a_known_tanh(term, self.rules[term.op](self, term, scope))
        return self._done[key]

    def _as_a_known_tanh(self, term: Term, p: Polynomial) -> Polynomial:
        """A quotient has many forms, and a function of it is an atom. So a tanh takes the form that it first had."""
        if term.op not in (TermOp.TANH, TermOp.DIV, TermOp.ADD, TermOp.SUB) or not term.uses(TermOp.TANH, TermOp.EXP):
            return p
        known = self._tanhs.setdefault(self.algebra.leaves(p), [])
        for q in (scaled(q, sign) for q in known for sign in (1, -1)):
            if p == q or not self.algebra.numerator(minus(p, q)):
                return q
        if term.op is TermOp.TANH:
            known.append(p)
        return p

    def cases(self, term: Term, scope: Scope) -> list[tuple[Scope, Polynomial]]:
        return list(by_cases(self._solver, scope, lambda case: self.of(term, case)))

    def vanishes(self, term: Term, scope: Scope) -> bool:
        return not self.algebra.numerator(self.of(term, scope))

    def gap(self, actual: Term, expected: Term, scope: Scope) -> Polynomial:
        """Empty if the two are equal."""
        wanted = self.of(expected, scope)  # first, so that its spellings become the canonical ones
        difference = self.sums.merged(minus(self.of(actual, scope), wanted), scope)
        return self.sums.merged(self.algebra.numerator(difference), scope)

    def on_real(self, term: Term, scope: Scope) -> Polynomial:
        return poly.constant(term.data)

    def on_round(self, term: Term, scope: Scope) -> Polynomial:
        return self.of(term.operand, scope)

    def on_ite(self, term: Term, scope: Scope) -> Polynomial:
        is_on_floats = term.condition.compares_reals and self.state.goal.candidate.problem.module
        if not is_on_floats and (sides := by_flag(term, scope, self.algebra, self.of)) is not None:
            return sides
        term = knee.strict if is_on_floats and (knee := knee_of(term)) else term
        taken = self.bounds.side_of_guard(term, scope)
        try:
            taken = self.signs.truth(term.condition, scope) if taken is None else taken
        except Undecided:
            if not is_on_floats or (sides := by_sides(term, scope, self.algebra, self.of)) is None:
                raise
            return sides
        return self.of(term.then if taken else term.otherwise, scope)

    def on_sum(self, term: Term, scope: Scope) -> Polynomial:
        variable, count, body = term.args
        is_countable = count.op is TermOp.INT or self.state.goal.candidate.problem.module
        if not is_countable or count.hi > self.state.goal.taps:
            return self.sums.total(term, scope)
        self.state.used("sum_unroll")
        places = [i for i in range(int(count.hi)) if truth(self._solver, scope, t.lt(i, count))]
        return plus(*[self.of(substitute(body, {variable: t.integer(i)}), scope) for i in places])

    def on_extremum(self, term: Term, scope: Scope) -> Polynomial:
        if (chosen := self.signs.resolved(term, scope)) is not None:
            return self.of(chosen, scope)
        if scope.outer is None or term.uses(TermOp.MAXOF, TermOp.INF):
            return self._opaque(term, scope)
        # Under a sum there are no cases on its sign, so equal operands must be spelled alike.
        operands = [self.of(arg, scope) for arg in term.args]
        if not any(operands):
            return {}
        if term.op is TermOp.ABS:
            lead = poly.leading_coefficient(operands[0])
            return scaled(atom(t.absolute(poly.to_term(scaled(operands[0], 1 / lead)))), abs(lead))
        return atom(make(term.op, Sort.REAL, tuple(sorted(map(poly.to_term, operands), key=by_rank))))

    def on_maxof(self, term: Term, scope: Scope) -> Polynomial:
        """One that may be the formula's own has one spelling, whatever its variables were called."""
        return atom(_renamed(term) if term.data is None and self.state.goal.has_maxima else term)

    def on_modelled(self, term: Term, scope: Scope) -> Polynomial:
        """An atom, from which only a sign and a power of two come out."""
        p = self.of(term.operand, scope)
        if self.is_an_input(p, term.data):
            return p
        lead = poly.leading_coefficient(p)
        scale = (1 if lead > 0 else -1) * Fraction(2) ** (math.frexp(lead)[1] - 1)
        return scaled(atom(t.rebuild(term, [poly.to_term(scaled(p, 1 / scale))])), scale)

    def is_an_input(self, p: Polynomial, dtype: str) -> bool:
        """Of this dtype, or its negative, or 0."""
        inputs = self.state.goal.candidate.inputs
        reads = [read for read in poly.atoms(p) if read.reads_a_real and inputs[read.name].dtype == dtype]
        return not p or any(p in (atom(read), scaled(atom(read), -1)) for read in reads)

    def on_approximation(self, term: Term, scope: Scope) -> Polynomial:
        return self.of(term.right, scope)

    def on_size(self, term: Term, scope: Scope) -> Polynomial:
        """The triangle inequality, on the operand multiplied out. That of an absolute value is kept whole."""
        is_whole = term.operand.op is TermOp.ABS
        p = self.of(term.operand.operand if is_whole else term.operand, scope)
        if is_whole and len(p) > 1:
            lead = poly.leading_coefficient(p)
            whole = make(TermOp.SIZE, Sort.REAL, (t.absolute(poly.to_term(scaled(p, 1 / lead))),))
            return scaled(atom(whole), abs(lead))
        return plus(*[scaled(self.algebra.product(self._size(*power) for power in m), abs(c)) for m, c in p.items()])

    def _size(self, base: Term, exponent: Exponent) -> Polynomial:
        if not base.free and not base.uses(TermOp.READ, TermOp.EXP):
            return poly.constant(Fraction(self.bounds.anywhere(base).magnitude ** float(exponent)))
        if self.is_evidently_natural(frozenset([(base, exponent)])) and base.op is not TermOp.READ:
            return atom(base, exponent)
        if self.algebra.is_group(base):  # whose size, read again, would be multiplied out
            return atom(make(TermOp.SIZE, Sort.REAL, (poly.to_term(atom(base, exponent)),)))
        return atom(make(TermOp.SIZE, Sort.REAL, (base,)), exponent)

    def is_evidently_natural(self, monomial: Monomial) -> bool:
        return all(e % 2 != 1 or self._is_natural_atom(base) for base, e in monomial)

    def _is_natural_atom(self, base: Term) -> bool:
        if base not in self.sums.parts:
            return base.op is TermOp.SIZE or is_a_side(base) or self.algebra.is_positive(base)
        powers = [(f.operand, f.data) if f.op is TermOp.POWER else (f, 1) for f in factors(self.sums.parts[base].body)]
        return self.is_evidently_natural(frozenset(powers))

    def _opaque(self, term: Term, scope: Scope) -> Polynomial:
        return atom(term)

    def _by_algebra(self, term: Term, scope: Scope) -> Polynomial:
        if t.ZERO in term.args and term.op is TermOp.MUL:
            return {}
        algebra, one = self.algebra, poly.constant(1)
        match term.op, [self.of(arg, scope) for arg in term.args]:
            case TermOp.ADD | TermOp.SUB, [a, b]:
                return self.sums.merged(plus(a, b) if term.op is TermOp.ADD else minus(a, b), scope)
            case TermOp.NEG, [a]:
                return scaled(a, -1)
            case TermOp.MUL | TermOp.DIV, [a, b]:
                product = algebra.times(a, b if term.op is TermOp.MUL else algebra.power(b, -1))
                return {m: c for m, c in product.items() if not self._vanishes_in_fp32(m, c, scope)}
            case TermOp.POWER, [a]:
                return algebra.power(a, term.data)
            case TermOp.SQRT, [a]:
                return algebra.power(a, Fraction(1, 2))
            case TermOp.EXP, [a]:
                return {} if self._underflows(term.operand, a, scope) else algebra.exp(a)
            case TermOp.LOG, [a]:
                return self._logarithm(a, scope)
            case TermOp.SIGMOID, [a]:
                return algebra.power(plus(one, algebra.exp(scaled(a, -1))), -1)
            case TermOp.TANH, [a]:
                return minus(one, scaled(algebra.power(plus(one, algebra.exp(scaled(a, 2))), -1), 2))
            case TermOp.ERF, [a]:
                sign = 1 if not a or poly.leading_coefficient(a) > 0 else -1
                return a and scaled(atom(t.unary(TermOp.ERF, poly.to_term(scaled(a, sign)))), sign)
        return self.on_other(term)

    def _logarithm(self, p: Polynomial, scope: Scope) -> Polynomial:
        """log(1 + x / Σ) = log(Σ + x) − log Σ, where the sum may then take in x. As a divisor, it is not 0."""
        divisors = {base for monomial in p for base, e in monomial if e == -1 and base in self.sums.parts}
        if len(p) < 2 or len(divisors) != 1 or not self._is_natural_atom(total := divisors.pop()):
            return self.algebra.log(p)
        numerator = self.sums.merged(self.algebra.times(p, atom(total)), scope)
        return minus(self.algebra.log(numerator), self.algebra.log(atom(total)))

    def on_other(self, term: Term, *context: Any) -> Polynomial:
        raise Unsupported(f"the algebra has no rule for `{term.op}`")

    on_literal = on_round
    on_abs = on_extremum
    on_pi = on_var = on_rounded = _opaque
    on_arithmetic = on_function = on_power = _by_algebra

    def _underflows(self, exponent: Term, p: Polynomial, scope: Scope) -> bool:
        if not any(c < UNDERFLOW and (m == UNIT or not any(base.free for base, _ in m)) for m, c in p.items()):
            return False
        interval = self.bounds.within(exponent, scope)
        if interval.trouble or interval.hi >= UNDERFLOW:
            return False
        self.state.used("exp_underflows")
        return True

    def _vanishes_in_fp32(self, monomial: Monomial, coefficient: Fraction, scope: Scope) -> bool:
        """Likewise for a product, as when a tile of finite fills is rescaled to a true maximum."""
        if not any(base is _E and e < UNDERFLOW for base, e in monomial):
            return False
        powers = frozenset(power for power in monomial if power[0].op is TermOp.EXP)
        exponent = poly.to_term(plus(*[self.algebra.log({frozenset([power]): Fraction(1)}) for power in powers]))
        rest = self.bounds.within(poly.to_term({monomial - powers: coefficient}), scope)
        interval = self.bounds.within(exponent, scope)
        if interval.trouble or not rest.is_finite or interval.hi + math.log1p(rest.magnitude) >= UNDERFLOW:
            return False
        self.state.used("exp_underflows")
        return True

    def on_read(self, term: Term, scope: Scope) -> Polynomial:
        index = [self._index(term.name, axis, i, scope.about(i)) for axis, i in enumerate(term.indices)]
        read = t.rebuild(term, index)
        value = self.signs.pinned(read, scope)
        return atom(read) if value is None else poly.constant(value)

    def _index(self, tensor: str, axis: int, index: Term, scope: Scope) -> Term:
        """One spelling for indices that the facts make equal. Those that a reduction binds are its business."""
        if scope.outer is not None:
            return index
        key = tensor, axis, index, scope.facts
        if key not in self._canonical:
            seen = self.sums.indices_seen[tensor, axis]
            equal = next((s for s in seen if s is index or self._solver.holds(scope.facts, t.eq(s, index))), None)
            if equal is None:
                seen.append(index)
            self._canonical[key] = equal or index
        return self._canonical[key]

    def on_to_real(self, conversion: Term, scope: Scope) -> Polynomial:
        if (sides := by_flag(conversion, scope, self.algebra, self.of)) is not None:
            return sides
        term = conversion.operand
        lo, hi = self._solver.lowest(scope.facts, term), self._solver.highest(scope.facts, term)
        if 0 <= hi - lo < _FEW_VALUES:
            values = range(int(lo), int(hi))
            return poly.constant(next((v for v in values if truth(self._solver, scope, t.eq(term, v))), int(hi)))
        if any(map(_is_quantised, subterms(term))) and (data := _as_data(term)):
            return self.of(data, scope)
        offset, parts = linear_parts(prune(self._solver, scope.facts, term))
        products = [
            scaled(self.algebra.product(atom(t.to_real(factor)) for factor in factors_of(monomial)), c)
            for monomial, c in parts.items()
        ]
        return plus(poly.constant(offset), *products)


def _renamed(peak: Term) -> Term:
    hi = max(0, min(peak.variable.hi, peak.count.hi - 1))
    variable = unused(t.var(f"member of {peak.height}", lo=0, hi=hi), peak.free)
    body = substitute(peak.body, {peak.variable: variable})
    return t.binder(TermOp.MAXOF, variable, peak.count, _renamed(body) if body.op is TermOp.MAXOF else body, peak.data)


def _is_quantised(term: Term) -> bool:
    return term.op is TermOp.READ and term.hi - term.lo < _QUANTISED_VALUES


def _as_data(integer: Term) -> Term | None:
    """The same number over the reals, if it is linear in quantised reads, which become reads of reals."""
    if integer.op is TermOp.ITE:
        then, otherwise = _as_data(integer.then), _as_data(integer.otherwise)
        return then and otherwise and t.ite(integer.condition, then, otherwise)
    if integer.op not in (TermOp.INT, TermOp.LINEAR):
        return t.read(integer.name, integer.indices) if _is_quantised(integer) else None
    offset, parts = linear_parts(integer)
    terms = [t.mul(factor, data) for part, factor in parts.items() if (data := _as_data(part))]
    return reduce(t.add, terms, t.real(offset)) if len(terms) == len(parts) else None
