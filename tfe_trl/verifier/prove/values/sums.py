"""Sums as atoms: a monomial added up over a set of tensor coordinates.

Lanes and loop counters are traded for the coordinates they read, once the solver shows that no coordinate is read
twice. Tiling, order and chunking vanish with them, and sums over neighbouring sets merge.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute, unused
from tfe_trl.terms.term import Term, TermOp, memoised
from tfe_trl.verifier.prove.goal import same, solved_for, twins
from tfe_trl.verifier.prove.proof_state import ProofState
from tfe_trl.verifier.prove.scope import Scope, by_cases, conjuncts, truth
from tfe_trl.verifier.prove.values import algebra as poly
from tfe_trl.verifier.prove.values.algebra import Algebra, Monomial, Polynomial, atom, minus, plus, scaled
from tfe_trl.verifier.prove.values.coordinates import Coordinate, coordinates, indices, with_coordinates

Normalise = Callable[[Term, Scope], Polynomial]

_MOST_SUMMANDS = 256
_COORDINATE_LIMIT = 2**40


class Sum(NamedTuple):
    variables: tuple[Term, ...]
    domain: Term
    body: Term

    def opened(self, scope: Scope) -> tuple[Scope, Term]:
        fresh = {v: t.var(f"k{scope.depth}.{i}", lo=v.lo, hi=v.hi) for i, v in enumerate(self.variables)}
        return scope.enter(tuple(fresh.values()), substitute(self.domain, fresh)), substitute(self.body, fresh)


class Sums:
    def __init__(self, state: ProofState, algebra: Algebra, normalised: Normalise) -> None:
        self._state, self._solver, self._algebra, self._normalised = state, state.solver, algebra, normalised
        self.indices_seen: defaultdict[tuple[str, int], list[Term]] = defaultdict(list)  # those that no reduction binds
        self.parts: dict[Term, Sum] = {}  # of each sum atom
        self._domains: dict[tuple[Term, ...], dict[Term, frozenset[Term]]] = {}  # with the bound variables they use

    def total(self, term: Term, scope: Scope) -> Polynomial:
        inner, body = self.parts[term].opened(scope) if term in self.parts else scope.open(term)
        pieces = [
            self._algebra.times(fixed, self._monomial_sum(moving, case, scope))
            for summand in _summands(body)
            for case, fixed, moving in self._pieces(summand, inner)
        ]
        return self.merged(plus(*pieces), scope)

    def _pieces(self, body: Term, inner: Scope) -> Iterator[tuple[Scope, Polynomial, Monomial]]:
        """Each monomial of each case, as the factor that the sum does not move and the factor that it does."""
        for case, p in by_cases(self._solver, inner, lambda case: self._normalised(body, case), own_only=True):
            grouped: dict[Monomial, Polynomial] = {}
            for monomial, c in p.items():
                moving = frozenset(power for power in monomial if inner.owns(power[0]))
                grouped.setdefault(moving, {})[monomial - moving] = c
            for moving, fixed in grouped.items():
                yield case, fixed, moving

    def _monomial_sum(self, monomial: Monomial, inner: Scope, scope: Scope) -> Polynomial:
        nested = [power for power in monomial if power[0] in self.parts]
        body = poly.monomial_term(monomial)
        if len(nested) == 1 and nested[0][1] == 1:
            inner, innermost = self.parts[nested[0][0]].opened(inner)
            others = monomial - {nested[0]}
            body = t.mul(poly.monomial_term(others), innermost) if others else innermost
            self._state.used("sum_flatten")
        variables, domain = inner.beyond(scope)
        if scope.outer is not None and (pick := _picked(variables, domain)):
            self._state.used("sum_unroll")
            return self._normalised(substitute(t.ite(domain, body, t.ZERO), pick), scope)
        places = coordinates(self._solver, inner.facts, body, variables, through_data=True)
        if TermOp.EQ in domain.ops or len(places) > 1:
            body, places = self._without_pinned(body, places, inner.facts)
        if body.free.isdisjoint(variables):
            return self._algebra.times(self._normalised(body, scope), self._count(variables, domain, scope))
        index = [place.spellings[0] for place in places]
        canonical = self._canonical_variables(len(index), body, scope)
        template = with_coordinates(body, places, canonical)
        if not (template.free.isdisjoint(variables) and self._tells_apart(index, variables, inner.facts)):
            index, canonical = list(variables), self._canonical_variables(len(variables), body, scope)
            template = substitute(body, dict(zip(variables, canonical, strict=True)))
        self._state.used("sum_reindex")
        image = self._solver.eliminate(scope.facts, variables, t.and_(domain, same(canonical, index)))
        if TermOp.EQ in image.ops:
            places = coordinates(self._solver, t.and_(scope.facts, image), template, canonical)
            template, _ = self._without_pinned(template, places, t.and_(scope.facts, image))
        total = []
        for case, fixed, moving in self._pieces(template, scope.enter(canonical, image)):
            part = Sum(canonical, case.beyond(scope)[1], poly.monomial_term(moving))
            summed = self._atom(part, scope) if moving else self._count(part.variables, part.domain, scope)
            total.append(self._algebra.times(fixed, summed))
        return plus(*total)

    def pinned(self, term: Term, scope: Scope) -> Term:
        """With one spelling of its row, which a tile that starts before the row does spells by each lane's offset."""
        return self._without_pinned(term, coordinates(self._solver, scope.facts, term, scope.bound), scope.facts)[0]

    def _without_pinned(self, body: Term, places: list[Coordinate], facts: Term) -> tuple[Term, list[Coordinate]]:
        """Σ over k = t of X[k] reads just X[t]."""
        free = []
        for place in places:
            seen = self.indices_seen[place.tensor, place.axis]
            equal = next((s for s in seen if self._solver.holds(facts, t.eq(s, place.spellings[0]))), None)
            if equal is None:
                free.append(place)
            else:
                body = with_coordinates(body, [place], [equal])
        return body, free

    def _canonical_variables(self, count: int, body: Term, scope: Scope) -> tuple[Term, ...]:
        names = [f"c{body.height}.{i}" for i in range(count)]
        return tuple(unused(t.var(name, lo=0, hi=_COORDINATE_LIMIT - 1), frozenset(scope.bound)) for name in names)

    def _tells_apart(self, index: Sequence[Term], variables: Sequence[Term], facts: Term) -> bool:
        """Whether different values of the variables give different, admissible indices."""
        other = twins(variables)
        collide = t.and_(substitute(facts, other), same(index, [substitute(i, other) for i in index]))
        if self._solver.possible(facts, t.and_(collide, t.not_(same(variables, list(other.values()))))):
            return False
        return self._solver.holds(facts, t.and_(*[t.below(i, _COORDINATE_LIMIT) for i in index]))

    def _count(self, variables: tuple[Term, ...], domain: Term, scope: Scope) -> Polynomial:
        domain = self._solver.eliminate(scope.facts, (), domain)
        self._state.used("sum_constant")
        if domain.free <= set(variables) and not domain.uses(TermOp.READ, TermOp.GUESS, TermOp.UNDEFINED):
            return poly.constant(self._solver.count(variables, domain))
        if self._tells_apart((), variables, t.and_(scope.facts, domain)):
            is_inhabited = truth(self._solver, scope, self._solver.eliminate(scope.facts, variables, domain))
            return poly.constant(int(is_inhabited))
        canonical = self._canonical_variables(len(variables), t.ONE, scope)
        image = self._solver.eliminate(scope.facts, variables, t.and_(domain, same(canonical, variables)))
        return self._atom(Sum(canonical, image, t.ONE), scope)

    def _atom(self, part: Sum, scope: Scope) -> Polynomial:
        if not self._solver.possible(scope.facts, part.domain):
            return {}
        if (terms := self._written_out(part, scope)) is not None:
            return terms
        part = part._replace(domain=self._canonical_domain(part, scope))
        term = t.ite(part.domain, part.body, t.ZERO)
        for variable in reversed(part.variables):
            term = t.binder(TermOp.SUM, variable, _COORDINATE_LIMIT, term)
        self.parts[term] = part
        return atom(term)

    def _written_out(self, part: Sum, scope: Scope) -> Polynomial | None:
        """A sum that is as short as those of the spec that are written out."""
        goal, variable, facts = self._state.goal, part.variables[0], t.and_(scope.facts, part.domain)
        most = max(1, goal.taps) if goal.candidate.problem.module else int(1 in goal.sum_lengths)
        if len(part.variables) > 1 or not most:
            return None
        first, last = self._solver.lowest(facts, variable), self._solver.highest(facts, variable)
        if last - first >= most:
            return None
        self._state.used("sum_unroll")
        summand, places = t.ite(part.domain, part.body, t.ZERO), map(t.integer, range(int(first), int(last) + 1))
        return plus(*[self._normalised(substitute(summand, {variable: at}), scope) for at in places])

    def _canonical_domain(self, part: Sum, scope: Scope) -> Term:
        """The first formula seen that describes the same set here."""
        domain, seen = part.domain, self._domains.setdefault(part.variables, {})
        for other, bound in seen.items():
            if other is domain or (
                bound <= domain.free and self._solver.holds(scope.facts, t.ite(domain, other, t.not_(other)))
            ):
                return other
        seen[domain] = domain.free.intersection(scope.bound)
        return domain

    def merged(self, p: Polynomial, scope: Scope) -> Polynomial:
        """p with the sums of each summand taken over as few disjoint sets as it allows."""
        families: dict[tuple[object, ...], list[Term]] = {}
        for base in poly.atoms(p):
            if base in self.parts:
                part = self.parts[base]  # A set that an outer sum moves is kept apart from one that it does not.
                families.setdefault((part.variables, part.body, part.domain.free & set(scope.bound)), []).append(base)
        for family in families.values():
            if len(family) > 1 and all(e > 0 and e.denominator == 1 for m in p for base, e in m if base in family):
                p = self._merged_family(p, family, scope)
        return self._absorbed(p, scope) if families and len(p) > 1 else p

    def _absorbed(self, p: Polynomial, scope: Scope) -> Polynomial:
        """Σ over S of f, plus f(i) for some i outside S, is Σ over S ∪ {i}."""
        for monomial, c in p.items():
            for base, exponent in monomial:
                part, cofactor = self.parts.get(base), {monomial - {(base, exponent)}: c}
                if part is None or exponent != 1 or len(part.variables) != 1:
                    continue
                for tensor, axis, _ in (found for found in indices(part.body) if found[2] in part.variables):
                    for i in list(self.indices_seen[tensor, axis]):
                        at_i = {part.variables[0]: i}
                        outside = t.and_(t.below(i, _COORDINATE_LIMIT), t.not_(substitute(part.domain, at_i)))
                        if not self._solver.holds(scope.facts, outside):
                            continue
                        lone = self._algebra.times(cofactor, self._normalised(substitute(part.body, at_i), scope))
                        if lone and lone.items() <= p.items():
                            self._state.used("sum_absorb")
                            joined = t.or_(part.domain, t.eq(*part.variables, i))
                            union = self._solver.eliminate(scope.facts, (), joined)
                            whole = self._algebra.times(cofactor, self._atom(part._replace(domain=union), scope))
                            return plus(minus(p, plus(lone, {monomial: c})), whole)
        return p

    def _merged_family(self, p: Polynomial, family: list[Term], scope: Scope) -> Polynomial:
        cells = self._venn(family, scope)
        names = [t.var(f"cell {i}") for i in range(len(cells))]
        expansion = {
            base: plus(*[atom(name) for name, (_, members) in zip(names, cells, strict=True) if base in members])
            for base in family
        }
        expanded = self._replaced(p, expansion)
        # Cells merge if the polynomial depends on their total alone, which is when its derivatives by them agree.
        alike: dict[frozenset[tuple[Monomial, Fraction]], list[int]] = {}
        for i, name in enumerate(names):
            alike.setdefault(frozenset(_derivative(expanded, name).items()), []).append(i)
        if len(alike) == len(cells) == len(family) and all(len(members) == 1 for _, members in cells):
            return p
        self._state.used("sum_merge")
        values: dict[Term, Polynomial] = {name: {} for name in names}
        for derivative, group in alike.items():
            if derivative:
                union = self._solver.eliminate(scope.facts, (), t.or_(*[cells[i][0] for i in group]))
                values[names[group[0]]] = self._atom(self.parts[family[0]]._replace(domain=union), scope)
        return self._replaced(expanded, values)

    def _venn(self, family: list[Term], scope: Scope) -> list[tuple[Term, set[Term]]]:
        """Disjoint sets, each with the sums that contain it."""
        cells: list[tuple[Term, set[Term]]] = []
        for base in family:
            domain = rest = self.parts[base].domain
            refined = []
            for cell, members in cells:
                if self._solver.possible(scope.facts, t.and_(cell, domain)):
                    refined += [(t.and_(cell, domain), members | {base}), (t.and_(cell, t.not_(domain)), members)]
                    rest = t.and_(rest, t.not_(cell))
                else:
                    refined.append((cell, members))
            cells = [cell for cell in (*refined, (rest, {base})) if self._solver.possible(scope.facts, cell[0])]
        return cells

    def _replaced(self, p: Polynomial, values: dict[Term, Polynomial]) -> Polynomial:
        terms = []
        for monomial, c in p.items():
            replaced = [self._algebra.power(values[base], e) for base, e in monomial if base in values]
            kept = frozenset(power for power in monomial if power[0] not in values)
            terms.append(self._algebra.product([{kept: c}, *replaced]))
        return plus(*terms)


def _picked(variables: Sequence[Term], domain: Term) -> dict[Term, Term] | None:
    """The one term that a loaded index picks, if that is surely among the sum's."""
    for fact in conjuncts(domain) if len(variables) == 1 and TermOp.READ in domain.ops else ():
        (variable,) = variables
        if (
            variable in fact.free
            and (value := solved_for(variable, fact))
            and variable.lo <= value.lo <= value.hi <= variable.hi
        ):
            return {variable: value}
    return None


@memoised
def _summands(body: Term) -> tuple[Term, ...]:
    parts = _summands(body.left) + _summands(body.right) if body.op is TermOp.ADD else (body,)
    return parts if len(parts) <= _MOST_SUMMANDS else (body,)


def _derivative(p: Polynomial, variable: Term) -> Polynomial:
    terms = []
    for monomial, c in p.items():
        if exponent := dict(monomial).get(variable):
            lowered = monomial - {(variable, exponent)} | ({(variable, exponent - 1)} if exponent > 1 else set())
            terms.append(scaled({lowered: c}, exponent))
    return plus(*terms)
