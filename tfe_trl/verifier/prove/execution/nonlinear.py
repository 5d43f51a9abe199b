"""Products and quotients of run-time integers, rewritten into affine cases where the facts allow."""

from __future__ import annotations

from collections.abc import Callable

from tfe_trl.terms import build as t
from tfe_trl.terms.integers import factors_of, linear_parts
from tfe_trl.terms.term import Term, TermOp
from tfe_trl.verifier.prove.solver import Solver

_FEW = 16


class Nonlinear:
    def __init__(self, solver: Solver, facts: Term, strides: frozenset[Term]) -> None:
        self._solver, self._facts, self._strides = solver, facts, strides

    def decide(self, claim: Term) -> Term:
        return self._solver.decide(self._facts, claim)

    def product(self, a: Term, b: Term) -> Term:
        # row · N stays as it is, for the address to be split by N.
        strides = self._strides
        is_stride = (x in strides or (x.free and x.free <= strides and TermOp.FLOORDIV not in x.ops) for x in (a, b))
        if TermOp.INT in (a.op, b.op) or any(is_stride):
            return t.mul(a, b)
        return (
            self.by_value(a, lambda n: t.mul(n, b))
            or self.by_value(b, lambda n: t.mul(a, n))
            or self._by_arm(b, lambda case, arm: case.product(a, arm))
            or self._by_arm(a, lambda case, arm: case.product(arm, b))
            or t.mul(a, b)
        )

    def quotient(self, a: Term, b: Term) -> Term:
        """⌊a / b⌋ wherever a ≥ 0 and b > 0."""
        return self._divide(a, b, t.floordiv)

    def remainder(self, a: Term, b: Term) -> Term:
        """a mod b wherever a ≥ 0 and b > 0."""
        return self._divide(a, b, t.mod)

    def _divide(self, a: Term, b: Term, plain: Callable[[Term, Term | int], Term]) -> Term:
        def given_quotient(times: int) -> Term:
            return t.integer(times) if plain is t.floordiv else t.sub(a, t.mul(times, b))

        if b.op is TermOp.INT:
            return plain(a, b)
        if plain is t.mod and (congruent := self._without_remainder(a, b)) is not None:
            return self._divide(congruent, b, plain)
        if (split := self._without_multiple(a, b)) is not None:
            multiple, rest = split
            return t.add(multiple if plain is t.floordiv else t.integer(0), self._divide(rest, b, plain))
        most = next((n for n in (1, 2, 4, 8) if self._solver.holds(self._facts, t.lt(a, t.mul(n, b)))), None)
        if most is None or most > 2:
            cases = self.by_value(b, lambda n: plain(a, n))
            if cases := cases or self._by_arm(b, lambda case, arm: case._divide(a, arm, plain)):
                return cases
        result = given_quotient(most - 1) if most else plain(a, b)
        for times in reversed(range(most - 1 if most else 1)):
            result = t.ite(self.decide(t.lt(a, t.mul(times + 1, b))), given_quotient(times), result)
        return result

    def _without_multiple(self, a: Term, b: Term) -> tuple[Term, Term] | None:
        """(times, rest), if a is written as times · b + rest, and the rest is not negative."""
        for monomial, c in linear_parts(a)[1].items():
            if len(factors := factors_of(monomial)) == 2:
                rest = t.sub(a, t.mul(c, monomial))
                for factor, other in (factors, factors[::-1]):
                    if self._solver.holds(self._facts, t.and_(t.eq(factor, b), t.le(0, rest))):
                        return t.mul(c, other), rest
        return None

    def _without_remainder(self, a: Term, b: Term) -> Term | None:
        """a with x for some x mod b in it, if that is not negative."""
        for part, c in linear_parts(a)[1].items():
            if part.op is TermOp.MOD and part.right.op is not TermOp.INT:
                congruent = t.add(a, t.mul(c, t.sub(part.left, part)))
                if self._solver.holds(self._facts, t.and_(t.eq(part.right, b), t.le(0, congruent))):
                    return congruent
        return None

    def by_value(self, term: Term, given: Callable[[int], Term]) -> Term | None:
        """A case for each value of `term`, if it has few."""
        lo, hi = self._solver.lowest(self._facts, term), self._solver.highest(self._facts, term)
        if not 0 <= hi - lo < _FEW:
            return None
        result = given(int(hi))
        for value in reversed(range(int(lo), int(hi))):
            result = t.ite(t.le(term, value), given(value), result)
        return result

    def _by_arm(self, term: Term, given: Callable[[Nonlinear, Term], Term]) -> Term | None:
        """A case for each arm of a minimum, maximum or choice in `term`."""
        self._solver.charge()
        for part, factor in linear_parts(term)[1].items():
            if part.op in (TermOp.MIN, TermOp.MAX, TermOp.ITE):
                a, b = part.args[-2:]
                first = part.condition if part.op is TermOp.ITE else t.le(a, b) if part.op is TermOp.MIN else t.le(b, a)
                arms = []
                for condition, arm in ((first, a), (t.not_(first), b)):
                    case = Nonlinear(self._solver, t.and_(self._facts, condition), self._strides)
                    arms.append(given(case, t.add(term, t.mul(factor, t.sub(arm, part)))))
                return t.ite(self.decide(first), *arms)
        return None
