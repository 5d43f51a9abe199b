"""Rewriting a traced term as one would write it down. Every rule is an identity over the reals."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial

from tfe_trl.datasets_builder.pytorch.elements import MASKED
from tfe_trl.datasets_builder.pytorch.rounding_marks import past_marks
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term, subterms
from tfe_trl.terms.term_ops import Sort, TermOp

ZERO, ONE = t.real(0), t.real(1)


def bottom_up(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    """Apply `rule` once at each node, from the leaves up. It sees no marks of rounding."""
    return at_each_node(term, partial(past_marks, rule))


def at_each_node(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    @cache
    def visit(node: Term) -> Term:
        node = t.rebuild(node, [visit(arg) for arg in node.args])
        return rule(node) or node

    return visit(term)


def simplify(term: Term, extents: Mapping[Term, Term]) -> Term:
    """`extents` gives the count that each index variable stays below."""
    term = _by_cases(term)

    def rule(node: Term) -> Term | None:
        return _algebra(node) or _masks(node) or _sums(node, extents)

    while (simpler := bottom_up(term, rule)) is not term:
        term = simpler
    return term


def _by_cases(term: Term) -> Term:
    """With the tests `index < constant` that concatenation leaves moved to the top, in ascending order."""
    cuts = []
    for test in subterms(term):
        if test.op is TermOp.LT and test.left.sort is Sort.INT:
            constant, monomials = linear_parts(t.sub(*test.args))
            cuts += [(-constant, x) for x in term.free if monomials == {x: 1} and x.lo < -constant <= x.hi]
    if not cuts:
        return term
    limit, index = min(cuts, key=lambda cut: (cut[0], cut[1].name))
    cases = []
    for bounds in ((index.lo, limit - 1), (limit, index.hi)):
        narrowed = t.var(index.name, Sort.INT, *bounds)
        cases.append(substitute(_by_cases(substitute(term, {index: narrowed})), {narrowed: index}))
    return t.ite(t.lt(index, limit), *cases)


def _algebra(node: Term) -> Term | None:
    a, b = (*node.args, ZERO, ZERO)[:2]
    match node.op:
        case TermOp.MUL if ONE in (a, b):
            return b if a is ONE else a
        case TermOp.MUL if b.op is TermOp.DIV and b.left is ONE:  # a · (1 / y) = a / y
            return t.div(a, b.right)
        case TermOp.MUL if a.op is TermOp.NEG:
            return t.neg(t.mul(a.operand, b))
        case TermOp.ADD if ZERO in (a, b):
            return b if a is ZERO else a
        case TermOp.MUL if a.op is TermOp.READ and b.op is TermOp.DIV:  # a norm's weight comes last
            return t.mul(b, a)
        case TermOp.EQ if a.op is b.op is TermOp.REAL:
            return t.TRUE if a is b else t.FALSE
        case TermOp.MAX if b is MASKED:
            return a
        case TermOp.ITE if node.then is node.otherwise:
            return node.then
        case TermOp.ADD if b.op is TermOp.NEG:
            return t.sub(a, b.operand)
        case TermOp.NEG if a.op is TermOp.SUB:
            return t.sub(a.right, a.left)
    return None


def _guarded(term: Term, otherwise: Term) -> tuple[Term, Term] | None:
    """(c, x) where `term` is x if c, else `otherwise`."""
    if term.op is not TermOp.ITE or otherwise not in (term.then, term.otherwise):
        return None
    test = term.condition
    if term.otherwise is otherwise:
        return test, term.then
    opposite = {TermOp.LT: t.le, TermOp.LE: t.lt}.get(test.op)
    return opposite(test.right, test.left) if opposite else t.not_(test), term.otherwise


def _masks(node: Term) -> Term | None:
    """Carry a mask outwards: −∞ through a sum and into exp, which makes it 0, and that through a product."""
    if node.op is TermOp.EXP and (found := _guarded(node.operand, MASKED)):
        return t.ite(found[0], t.unary(TermOp.EXP, found[1]), ZERO)
    absorbing = MASKED if node.op is TermOp.ADD else ZERO
    for side in {TermOp.ADD: (0, 1), TermOp.MUL: (0, 1), TermOp.DIV: (0,)}.get(node.op, ()):
        if found := _guarded(node.args[side], absorbing):
            args = [found[1] if position == side else arg for position, arg in enumerate(node.args)]
            return t.ite(found[0], t.rebuild(node, args), absorbing)
    return None


def _sums(node: Term, extents: Mapping[Term, Term]) -> Term | None:
    if node.op is not TermOp.SUM:
        return None
    k, count, body = node.variable, node.count, node.body
    if found := _guarded(body, ZERO):  # Σ k < n, (x if k ≤ i else 0) = Σ k < i + 1, x, for 0 ≤ i < n
        tests = found[0].args if found[0].op is TermOp.AND else (found[0],)
        for test in tests:
            if test.op in (TermOp.LE, TermOp.LT) and test.left.sort is Sort.INT:
                last = t.add(t.sub(test.right, test.left), t.sub(k, int(test.op is TermOp.LT)))
                if last is not k and extents.get(last) is count:
                    rest = t.and_(*(other for other in tests if other is not test))
                    return t.binder(TermOp.SUM, k, t.add(last, 1), t.ite(rest, found[1], ZERO))
    guard, body = found or (t.TRUE, body)
    if body.op is TermOp.MUL and body.left.op is TermOp.DIV:  # Σ (a / z) · b = (Σ a · b) / z
        a, z, b = body.left.left, body.left.right, body.right
        if k not in z.free:
            return t.div(t.binder(TermOp.SUM, k, count, t.ite(guard, t.mul(a, b), ZERO)), z)
    return None
