"""Separates ±∞, NaN and undefined values from a term, leaving plain real arithmetic.

These come from masks and initial values, so the conditions under which they occur are about integers. Overflow and
domain errors are not seen here: `ranges` rules those out.
"""

from __future__ import annotations

from typing import NamedTuple

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES, TF32
from tfe_trl.terms.term import Sort, Term, TermOp, memoised
from tfe_trl.terms.term_ops import CONNECTIVES
from tfe_trl.verifier.intervals import FORMATS, LARGEST_DIVISOR, is_exact
from tfe_trl.verifier.prove.goal import Goal
from tfe_trl.verifier.prove.numerics.ranges import Ranges
from tfe_trl.verifier.prove.proof_state import ProofState
from tfe_trl.verifier.prove.scope import Scope

_OF_INTEREST = frozenset({TermOp.INF, TermOp.UNDEFINED, TermOp.MAXOF, TermOp.ROUND, TermOp.HOLE})
_PICKS = frozenset({TermOp.ITE, TermOp.MAXOF, TermOp.NEG, TermOp.ABS, TermOp.MIN, TermOp.MAX})


class Number(NamedTuple):
    """Each condition overrides the fields before it. `nan` also stands for results that no rule here covers."""

    value: Term
    minus: Term = t.FALSE
    plus: Term = t.FALSE
    nan: Term = t.FALSE
    undefined: Term = t.FALSE

    @property
    def infinite(self) -> Term:
        return t.or_(self.minus, self.plus)

    @property
    def finite(self) -> Term:
        return t.not_(t.or_(*self[1:]))

    def negated(self, value: Term) -> Number:
        return self._replace(value=value, minus=self.plus, plus=self.minus)


class Extended:
    def __init__(self, ranges: Ranges, state: ProofState) -> None:
        self._ranges, self._solver, self._goal = ranges, state.solver, state.goal
        self._done: dict[tuple[Term, Scope], Number] = {}

    def of(self, term: Term, scope: Scope) -> Number:
        if term.ops.isdisjoint(_OF_INTEREST):
            return Number(term)
        scope = scope.about(term)
        if (term, scope) not in self._done:
            value, *conditions = self._separate(term, scope)
            self._done[term, scope] = Number(value, *[self._solver.decide(scope.facts, c) for c in conditions])
        return self._done[term, scope]

    def _separate(self, term: Term, scope: Scope) -> Number:
        match term.op:
            case TermOp.INF:
                return Number(t.ZERO, plus=t.TRUE) if term.data > 0 else Number(t.ZERO, minus=t.TRUE)
            case TermOp.UNDEFINED | TermOp.HOLE:
                return Number(t.ZERO if term.sort is Sort.REAL else term, undefined=t.TRUE)
            case TermOp.ITE:
                return self._choice(term, scope)
            case TermOp.SUM | TermOp.MAXOF | TermOp.LEAST:
                return self._reduction(term, scope)
        guess, term = (term, term.operand) if term.op is TermOp.GUESS else (None, term)
        operands = [self.of(arg, scope) for arg in term.args]
        value = t.rebuild(term, [operand.value for operand in operands])
        value = t.rebuild(guess, [value, *guess.indices]) if guess else value
        if term.op in CONNECTIVES:
            # One operand that settles the result hides the others.
            settles = [t.and_(o.finite, o.value if term.op is TermOp.OR else t.not_(o.value)) for o in operands]
            exposed, number = t.not_(t.or_(*settles)), Number(value)
        else:
            exposed, number = t.TRUE, self._arithmetic(term, value, operands[0], operands[-1])
            is_scaled = term.op is TermOp.MUL or (term.op is TermOp.DIV and operands[1].infinite is t.FALSE)
            if len(operands) == 2 and not is_scaled:
                number = number._replace(nan=t.or_(number.nan, self._hides_trouble(operands[0], operands[1], scope)))
        nan = t.or_(number.nan, t.and_(exposed, t.or_(*[operand.nan for operand in operands])))
        return number._replace(nan=nan, undefined=t.and_(exposed, t.or_(*[o.undefined for o in operands])))

    def _arithmetic(self, term: Term, value: Term, a: Number, b: Number) -> Number:
        op = term.op
        if op is TermOp.ROUND and FORMATS[term.data].saturates:
            return Number(value, nan=a.infinite)
        if op is TermOp.ROUND:
            return a if _keeps(term.data, a.value, self._goal) else a._replace(value=value)
        if a.infinite is t.FALSE and b.infinite is t.FALSE:
            return Number(value)
        match op:
            case TermOp.NEG:
                return a.negated(value)
            case TermOp.ADD | TermOp.SUB:
                b = b if op is TermOp.ADD else b.negated(b.value)
                clash = t.or_(t.and_(a.minus, b.plus), t.and_(a.plus, b.minus))
                return Number(value, t.or_(a.minus, b.minus), t.or_(a.plus, b.plus), clash)
            case TermOp.EXP:
                return Number(t.ite(a.minus, t.ZERO, value), plus=a.plus)
            case TermOp.TANH | TermOp.ERF:
                return Number(t.ite(a.minus, t.real(-1), t.ite(a.plus, t.ONE, value)))
            case TermOp.ABS:
                return Number(value, plus=a.infinite)
            case TermOp.MAX:
                value = t.ite(a.minus, b.value, t.ite(b.minus, a.value, value))
                return Number(value, t.and_(a.minus, b.minus), t.or_(a.plus, b.plus))
            case TermOp.MIN:
                value = t.ite(a.plus, b.value, t.ite(b.plus, a.value, value))
                return Number(value, t.or_(a.minus, b.minus), t.and_(a.plus, b.plus))
            case TermOp.LT | TermOp.LE | TermOp.EQ:
                less = t.or_(t.and_(a.minus, t.not_(b.minus)), t.and_(b.plus, t.not_(a.plus)))
                equal = t.or_(t.and_(a.minus, b.minus), t.and_(a.plus, b.plus))
                outcome = {TermOp.LT: less, TermOp.EQ: equal, TermOp.LE: t.or_(less, equal)}[op]
                return Number(t.ite(t.or_(a.infinite, b.infinite), outcome, value))
            case TermOp.DIV if a.infinite is t.FALSE:
                return Number(t.ite(b.infinite, t.ZERO, value))
            case TermOp.MUL | TermOp.DIV:
                for scaled, scale in ((a, b), (b, a))[: 2 if op is TermOp.MUL else 1]:
                    size = self._ranges.anywhere(scale.value)
                    if scale.infinite is t.FALSE and size.magnitude <= LARGEST_DIVISOR and size.least_magnitude > 0:
                        return scaled._replace(value=value) if size.lo > 0 else scaled.negated(value)
        return Number(value, nan=t.or_(a.infinite, b.infinite))

    def _hides_trouble(self, a: Number, b: Number, scope: Scope) -> Term:
        """An infinity swallows the other operand before `ranges` sees it, so that one must be shown finite here."""
        pairs = [(x.infinite, y.value) for x, y in ((a, b), (b, a)) if x.infinite is not t.FALSE]
        return t.or_(*[infinite for infinite, other in pairs if self._ranges.trouble(other, scope, "f32")])

    def _choice(self, term: Term, scope: Scope) -> Number:
        condition = self.of(term.condition, scope)
        test = self._solver.decide(scope.facts, condition.value)
        if test.op is TermOp.BOOL:
            chosen = self.of(term.then if test.data else term.otherwise, scope)
        else:
            a, b = (self.of(arm, scope) for arm in term.arms)
            chosen = Number(*[x if x is y else t.ite(test, x, y) for x, y in zip(a, b, strict=True)])
        nan, undefined = t.or_(condition.nan, chosen.nan), t.or_(condition.undefined, chosen.undefined)
        return chosen._replace(nan=nan, undefined=undefined)

    def _reduction(self, term: Term, scope: Scope) -> Number:
        inner, body = scope.open(term)
        (variable,), count, element = inner.variables, self.of(term.count, scope), self.of(body, inner)

        def somewhere(condition: Term) -> Term:
            if not self._solver.possible(inner.facts, condition):
                return t.FALSE
            return self._solver.somewhere(scope.facts, [variable], t.and_(t.below(variable, term.count), condition))

        undefined = t.or_(count.undefined, somewhere(element.undefined))
        if term.op is TermOp.LEAST:  # which the solver never looks into
            return Number(term, nan=somewhere(element.nan), undefined=undefined)
        if term.op is TermOp.SUM:
            total = t.binder(TermOp.SUM, variable, term.count, element.value, term.data)
            return Number(total, nan=somewhere(t.or_(element.nan, element.infinite)), undefined=undefined)
        present = t.ite(element.minus, t.MINUS_INFINITY, element.value)
        top = t.binder(TermOp.MAXOF, variable, term.count, present, term.data)
        empty = t.not_(somewhere(t.not_(element.minus)))
        return Number(top, minus=empty, nan=somewhere(t.or_(element.nan, element.plus)), undefined=undefined)


@memoised
def is_unrounded(term: Term, goal: Goal) -> bool:
    """Like `is_exact`, but through maxima along an axis, and casts that change nothing."""
    if term.op is TermOp.ROUND:
        return not FORMATS[term.data].saturates and _keeps(term.data, term.operand, goal)
    if term.op in _PICKS:
        return all(is_unrounded(arg, goal) for arg in term.real_args)
    return is_exact(term)


def _keeps(dtype: str, term: Term, goal: Goal) -> bool:
    return dtype != "f32" and _is_representable(term, dtype, goal)  # a rounding to fp32 may flush


@memoised
def _is_representable(term: Term, dtype: str, goal: Goal) -> bool:
    if term.op is TermOp.READ:
        source, target = DTYPES[goal.candidate.inputs[term.name].dtype], FORMATS[dtype]
        is_no_finer = source.significand_bits <= target.significand_bits and source.least_normal >= target.least_normal
        return is_no_finer and source.largest <= DTYPES.get(dtype, TF32).largest
    if term.op in _PICKS or (term.op is TermOp.ROUND and is_unrounded(term, goal)):
        return all(_is_representable(arg, dtype, goal) for arg in term.real_args)
    return term in (t.ZERO, t.ONE, t.real(-1), t.MINUS_INFINITY, t.INFINITY)
