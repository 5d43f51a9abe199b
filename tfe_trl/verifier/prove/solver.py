"""Questions about integers, answered by isl. Nothing else in the verifier uses isl.

What isl cannot express (a loaded integer, a product of variables, a comparison of floats) becomes a parameter that may
take any value its known facts allow. So "impossible" can be trusted, and "possible" cannot.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce, wraps
from typing import Any, TypeVar, cast

import islpy as isl

from tfe_trl.spec.problem import Input
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import combine, linear_parts
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.terms.term_ops import COMPARISONS, CONNECTIVES, EXTREMA, INTEGER_DIVISIONS
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.budgets import Budget, OutOfBudget, Unsupported
from tfe_trl.verifier.prove.goal import for_some, same

_CONTEXT: Any = isl.DEFAULT_CONTEXT
_SPACE: Any = isl.Space.params_alloc(_CONTEXT, 0)
_EVERYTHING: Any = isl.Set.universe(_SPACE)
_NOTHING: Any = isl.Set.empty(_SPACE)
_MOST_LOADED = 4
_RESULT = t.var("the term being maximised")
_PARAM, _DIV = isl.dim_type.param, isl.dim_type.div
_SETS = {TermOp.LT: ("ge_set", "lt_set"), TermOp.LE: ("gt_set", "le_set"), TermOp.EQ: ("ne_set", "eq_set")}
_TRANSPARENT = COMPARISONS | CONNECTIVES | EXTREMA
_TRANSPARENT |= {TermOp.INT, TermOp.VAR, TermOp.LINEAR, TermOp.BOOL, TermOp.NOT, TermOp.EXISTS}

_Query = TypeVar("_Query", bound=Callable[..., Any])


def _query(method: _Query) -> _Query:
    @wraps(method)
    def budgeted(self: Solver, *args: Any) -> Any:
        self.charge()
        try:
            return method(self, *args)
        except isl.Error as error:
            raise OutOfBudget("the index arithmetic is too intricate for the solver") from error

    return cast(_Query, budgeted)


def renew_operations() -> None:
    """isl has one count for all solvers."""
    _CONTEXT.reset_operations()
    _CONTEXT.set_max_operations(budgets.SOLVER_OPERATIONS)


class Solver:
    """Every variable is taken to lie within its own bounds."""

    def __init__(self, inputs: Mapping[str, Input], queries: int = budgets.SOLVER_QUERIES) -> None:
        renew_operations()
        self._inputs = inputs
        self._budget = Budget(queries, "solver queries")
        self._symbols: dict[str, Term] = {}
        self._values: dict[Term, Any] = {}
        self._sets: dict[tuple[Term, bool], Any] = {}
        self._axioms: dict[str, Any] = {}
        self._contexts: dict[Term, Any] = {}
        self._possible: dict[tuple[Term, Term], bool] = {}

    def possible(self, facts: Term, extra: Term = t.TRUE) -> bool:
        if t.FALSE in (facts, extra):
            return False
        if (facts, extra) not in self._possible:
            self._possible[facts, extra] = self._inhabited(facts, extra)
        return self._possible[facts, extra]

    def exclude(self, formula: Term) -> None:
        """Take a lemma's word that `formula` is impossible, for as many steps as asking would have counted."""
        if (formula, t.TRUE) not in self._possible:
            self.charge()
            self._possible[formula, t.TRUE] = False

    def charge(self) -> None:
        """Count a step of a search, which must end even if every answer it needs is cached."""
        self._budget.spend()

    def holds(self, facts: Term, claim: Term) -> bool:
        return not self.possible(facts, t.not_(claim))

    def decide(self, facts: Term, claim: Term) -> Term:
        """TRUE or FALSE if `facts` settle the claim, else the claim."""
        if claim.op is TermOp.BOOL:
            return claim
        if self.holds(facts, claim):
            return t.TRUE
        return claim if self.possible(facts, claim) else t.FALSE

    @_query
    def _inhabited(self, facts: Term, extra: Term) -> bool:
        if TermOp.EXISTS in extra.ops:
            space = self._with_axioms(self._restricted(self._context(facts), extra))
        else:
            space = self._context(facts).intersect(self._context(extra))
        if TermOp.READ in facts.ops | extra.ops:  # Equal indices load equal integers.
            symbols = (self._symbols[name] for name in space.get_var_names(_PARAM))
            loaded = [symbol for symbol in symbols if symbol.op is TermOp.READ]
            for a, b in itertools.combinations(loaded[:_MOST_LOADED], 2):
                if a.name == b.name:
                    space = space.intersect(self._context(t.or_(t.not_(same(a.indices, b.indices)), t.eq(a, b))))
        return not space.is_empty()

    @_query
    def highest(self, facts: Term, term: Term) -> float:
        """An upper bound, −∞ if the facts are impossible."""
        graph = self._with_axioms(self._value(term).eq_set(self._value(_RESULT)))
        top = self._context(facts).intersect(graph).max_val(self._value(_RESULT).as_aff())
        return top.to_python() if top.is_int() else math.inf if top.is_infty() else -math.inf

    def lowest(self, facts: Term, term: Term) -> float:
        return -self.highest(facts, t.neg(term))

    @_query
    def point(self, facts: Term, smallest: Sequence[Term]) -> dict[Term, int] | None:
        """A value for each variable and loaded integer, with `smallest` minimised in order."""
        space = self._over(smallest, facts)
        if space.is_empty():
            return None
        for variable in smallest:
            least = space.min_val(self._value(variable).as_aff())
            space = space.intersect(self._value(variable).eq_set(self._value(t.integer(least.to_python()))))
        names = space.get_var_names(_PARAM)
        sample = isl.Set.from_params(space).move_dims(isl.dim_type.set, 0, _PARAM, 0, len(names)).sample_point()
        values = [sample.get_coordinate_val(isl.dim_type.set, i).to_python() for i in range(len(names))]
        return {self._symbols[name]: value for name, value in zip(names, values, strict=True)}

    @_query
    def eliminate(self, facts: Term, variables: Collection[Term], formula: Term) -> Term:
        """A formula that, given `facts`, holds just where some value of `variables` satisfies `formula`."""
        space = self._set(formula)
        names = self._depending_on(space, variables)
        if _may_be_inexact(formula) or any(self._symbols[name].op is not TermOp.VAR for name in names):
            raise Unsupported("a reduction's range depends on data or on a product of variables")
        space = _without(self._with_axioms(space, names), names)
        return self._formula(space, self._context(facts).intersect(self._bounds_of(space)))

    def somewhere(self, facts: Term, variables: Sequence[Term], formula: Term) -> Term:
        """Like `eliminate` for bounded variables, but keeps the quantifier where the formula depends on data."""
        quantified = for_some(variables, formula)
        if any(is_opaque(node) and not node.free.isdisjoint(variables) for node in subterms(formula)):
            return quantified
        return quantified if _may_be_inexact(formula) else self.eliminate(facts, variables, formula)

    @_query
    def witness(self, facts: Term, variables: Sequence[Term], formula: Term) -> list[Term]:
        """Values of `variables` that satisfy `formula` where any do. The caller must check them."""
        space = self._over(variables, formula)
        choices = isl.Set.from_params(space)
        for i, variable in enumerate(variables):
            name = self._value(variable).as_aff().get_dim_name(_PARAM, 0)
            choices = choices.move_dims(isl.dim_type.set, i, _PARAM, choices.find_dim_by_name(_PARAM, name), 1)
        values = [t.integer(0)] * len(variables)
        pieces: list[tuple[Any, Any]] = []
        choices.lexmin_pw_multi_aff().foreach_piece(lambda *piece: pieces.append(piece))
        for region, least in pieces:
            here = self._formula(region, self._context(facts))
            values = [t.ite(here, self._term(least.get_at(i)), value) for i, value in enumerate(values)]
        return values

    @_query
    def shadow(self, formula: Term, kept: Collection[Term]) -> Term:
        """A formula over `kept` alone that holds wherever `formula` can."""
        space = self._context(formula)
        space = _without(space, [name for name in space.get_var_names(_PARAM) if self._symbols[name] not in kept])
        return self._formula(space, self._bounds_of(space))

    @_query
    def count(self, variables: Sequence[Term], formula: Term) -> int:
        """How many values of `variables` satisfy a formula that mentions nothing else."""
        space = self._over(variables, formula)
        if {self._symbols[name] for name in space.get_var_names(_PARAM)} != set(variables):
            raise Unsupported("the length of a reduction depends on data")
        points = isl.Set.from_params(space).move_dims(isl.dim_type.set, 0, _PARAM, 0, len(variables))
        return int(points.count_val().to_python())

    # From terms to isl

    def _context(self, formula: Term) -> Any:
        if formula not in self._contexts:
            self._contexts[formula] = self._with_axioms(self._set(formula))
        return self._contexts[formula]

    def _over(self, variables: Sequence[Term], formula: Term) -> Any:
        """Like `_context`, with a parameter for each variable even if the formula does not mention it."""
        return self._with_axioms(reduce(_intersect, [self._value(v).domain() for v in variables], self._set(formula)))

    def _set(self, formula: Term, truth: bool = True) -> Any:
        """At least the points where `formula` has this truth value; exactly those, but for parameters."""
        key = formula, truth
        if key not in self._sets:
            self._sets[key] = self._translate(formula, truth)
        return self._sets[key]

    def _translate(self, formula: Term, truth: bool) -> Any:
        op = formula.op
        if op is TermOp.BOOL:
            return _EVERYTHING if formula.data == truth else _NOTHING
        if op is TermOp.NOT:
            return self._set(formula.operand, not truth)
        if op in (TermOp.AND, TermOp.OR, TermOp.EXISTS) and TermOp.EXISTS in formula.ops:
            return self._restricted(_EVERYTHING, formula, truth)
        if op in CONNECTIVES:
            parts = [self._set(arg, truth) for arg in formula.args]
            return _tidied(reduce(_intersect if (op is TermOp.AND) == truth else _union, parts))
        if op in COMPARISONS and not formula.compares_reals:
            return _tidied(getattr(self._value(formula.left), _SETS[op][truth])(self._value(formula.right)))
        return getattr(self._value(formula), "gt_set" if truth else "le_set")(self._value(t.integer(0)))

    def _restricted(self, space: Any, formula: Term, truth: bool = True) -> Any:
        """`space` ∩ `_set(formula, truth)`. Subtracting from a small set is far cheaper than complementing."""
        if formula.op is TermOp.NOT:
            return self._restricted(space, formula.operand, not truth)
        if formula.op is TermOp.EXISTS:
            witnessed = self._witnessed(formula, truth)
            if truth:
                return _intersect(space, witnessed)
            return space.intersect(self._bounds_of(witnessed)).subtract(witnessed).coalesce()
        if formula.op not in CONNECTIVES or TermOp.EXISTS not in formula.ops:
            return _intersect(space, self._set(formula, truth))
        if (formula.op is TermOp.AND) != truth:
            return reduce(_union, [self._restricted(space, part, truth) for part in formula.args])
        for part in sorted(formula.args, key=lambda part: TermOp.EXISTS in part.ops):
            space = self._restricted(space, part, truth)
        return space

    def _witnessed(self, formula: Term, at_least: bool) -> Any:
        """At least, or at most, the points where an `exists` holds."""
        variable, count, body = formula.args
        if variable in count.free:
            raise Unsupported("a loop summary was not opened before it reached the solver")
        inside = t.and_(t.below(variable, count), body)
        witnesses = self._set(inside)
        if not at_least and (_may_be_inexact(body) or self._opaque(witnesses, variable)):
            # Only a witness that serves whatever the data is will do.
            spoiled = self._set(inside, False)
            spoiled = self._with_axioms(spoiled, self._opaque(spoiled, variable))
            spoiled = _without(spoiled, self._opaque(spoiled, variable))
            witnesses = self._bounds_of(spoiled).subtract(spoiled)
        witnesses = self._with_axioms(witnesses, self._depending_on(witnesses, [variable]))
        return _without(witnesses, self._depending_on(witnesses, [variable]))

    def _opaque(self, space: Any, variable: Term) -> list[str]:
        return [name for name in self._depending_on(space, [variable]) if self._symbols[name] is not variable]

    def _value(self, term: Term) -> Any:
        if term not in self._values:
            self._values[term] = self._affine(term)
        return self._values[term]

    def _affine(self, term: Term) -> Any:
        op = term.op
        if op is TermOp.INT:
            return isl.PwAff.from_aff(isl.Aff.val_on_domain(isl.LocalSpace.from_space(_SPACE), _number(term.data)))
        if op is TermOp.LINEAR:
            constant, parts = linear_parts(term)
            total = self._value(t.integer(constant))
            for monomial, factor in parts.items():
                total = total.add(self._value(monomial).scale_val(_number(factor)))
            return total
        if op in INTEGER_DIVISIONS and not is_opaque(term):
            dividend, divisor = self._value(term.left), _number(term.right.data)
            return dividend.mod_val(divisor) if op is TermOp.MOD else dividend.scale_down_val(divisor).floor()
        if op in EXTREMA:
            return getattr(self._value(term.left), op)(self._value(term.right))
        if op is TermOp.ITE and not is_opaque(term):
            then = self._value(term.then).intersect_params(self._set(term.condition))
            return then.union_add(self._value(term.otherwise).intersect_params(self._set(term.condition, False)))
        name = f"p{len(self._symbols)}"
        self._symbols[name] = term
        identifier = isl.Id(name, context=_CONTEXT)
        return isl.PwAff.from_aff(isl.Aff.param_on_domain_space_id(_SPACE.add_param_id(identifier), identifier))

    def _depending_on(self, space: Any, variables: Collection[Term]) -> list[str]:
        return [name for name in space.get_var_names(_PARAM) if not self._symbols[name].free.isdisjoint(variables)]

    def _with_axioms(self, space: Any, names: Sequence[str] | None = None) -> Any:
        for name in space.get_var_names(_PARAM) if names is None else names:
            if name not in self._axioms:
                self._axioms[name] = self._known_about(self._symbols[name])
            space = space.intersect(self._axioms[name])
        return space

    def _bounds_of(self, space: Any) -> Any:
        return self._with_axioms(isl.Set.universe(space.get_space()))

    def _known_about(self, symbol: Term) -> Any:
        value, known = self._value(symbol), _EVERYTHING
        lo, hi = (0, 1) if symbol.sort is Sort.BOOL else (symbol.lo, symbol.hi)
        for bound, relation in ((lo, value.ge_set), (hi, value.le_set)):
            if math.isfinite(bound):
                known = known.intersect(relation(self._value(t.integer(int(bound)))))
        if symbol.op is TermOp.READ:
            tensor = self._inputs[symbol.name]
            known = known.intersect(
                self._set(t.or_(t.le(int(tensor.lo), symbol), *[t.eq(symbol, v) for v in tensor.also]))
            )
        if symbol.op is TermOp.MOD:
            known = known.intersect(self._set(t.or_(t.le(symbol.right, 0), t.lt(symbol, symbol.right))))
        return known

    # From isl to terms

    def _formula(self, space: Any, context: Any) -> Term:
        simplest = space.compute_divs().coalesce().gist(context).compute_divs().coalesce()
        pieces = simplest.compute_divs().get_basic_sets()  # merging may leave a division without its formula
        return t.or_(*[t.and_(*map(self._constraint, piece.get_constraints())) for piece in pieces])

    def _constraint(self, constraint: Any) -> Term:
        constant, parts = linear_parts(self._term(constraint.get_aff()))
        above = combine(0, *[(c, m) for m, c in parts.items() if c > 0])
        under = combine(-constant, *[(-c, m) for m, c in parts.items() if c < 0])
        if above.op is TermOp.INT:
            above, under = t.integer(constant), t.add(under, constant)
        return t.eq(above, under) if constraint.is_equality() else t.le(under, above)

    def _term(self, affine: Any) -> Term:
        """The floor of an isl expression."""
        denominator = affine.get_denominator_val()
        affine = affine.scale_val(denominator)
        parts = []
        for kind in (_PARAM, _DIV):
            for i in range(affine.dim(kind)):
                if factor := _integer(affine.get_coefficient_val(kind, i)):
                    name = affine.get_dim_name(kind, i) if kind == _PARAM else None
                    part = self._symbols[name] if name else self._term(affine.get_div(i))
                    parts.append((factor, t.ite(part, 1, 0) if part.sort is Sort.BOOL else part))
        return t.floordiv(combine(_integer(affine.get_constant_val()), *parts), _integer(denominator))


def _may_be_inexact(formula: Term) -> bool:
    """Whether an inner `exists` hides an opaque term that its variable moves."""
    quantified = [node for node in subterms(formula) if node.op is TermOp.EXISTS] if formula.uses(TermOp.EXISTS) else []
    return any(is_opaque(part) and node.variable in part.free for node in quantified for part in subterms(node.body))


def is_opaque(term: Term) -> bool:
    if term.op in INTEGER_DIVISIONS:
        return term.right.op is not TermOp.INT or term.right.data <= 0
    if term.op is TermOp.ITE:
        return term.sort is Sort.REAL or TermOp.EXISTS in term.condition.ops
    return term.sort is Sort.REAL or term.op not in _TRANSPARENT


def _number(value: int) -> Any:
    return isl.Val(str(value), context=_CONTEXT)


def _integer(number: Any) -> int:
    if (text := number.to_str()) is None:  # how isl runs out of operations here
        raise isl.Error("a number could not be read")
    return int(text)


def _tidied(space: Any) -> Any:
    return space.coalesce() if space.n_basic_set() > 1 else space


def _intersect(a: Any, b: Any) -> Any:
    return _tidied(a.intersect(b))


def _union(a: Any, b: Any) -> Any:
    return a.union(b)


def _without(space: Any, names: Sequence[str]) -> Any:
    for name in names:
        space = space.project_out(_PARAM, space.find_dim_by_name(_PARAM, name), 1)
    return space.coalesce()
