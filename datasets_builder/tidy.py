"""Rewriting a traced term as one would write it down. Every rule is an identity over the reals."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from tfe_trl.datasets_builder.trace.interpreter import MASKED
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, subterms

ZERO, ONE = t.real(0), t.real(1)


def bottom_up(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    """Apply `rule` once at each node, from the leaves up."""

    @cache
    def visit(node: Term) -> Term:
        node = t.rebuild(node, [visit(arg) for arg in node.args])
        return rule(node) or node

    return visit(term)


def tidy(term: Term, extents: Mapping[Term, Term]) -> Term:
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
        if test.op == "lt" and test.args[0].sort is Sort.INT:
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
        case "mul" if ONE in (a, b):
            return b if a is ONE else a
        case "mul" if b.op == "div" and b.args[0] is ONE:  # a · (1 / y) = a / y
            return t.div(a, b.args[1])
        case "mul" if a.op == "neg":
            return t.neg(t.mul(a.args[0], b))
        case "add" if ZERO in (a, b):
            return b if a is ZERO else a
        case "mul" if a.op == "read" and b.op == "div":  # a norm's weight comes last
            return t.mul(b, a)
        case "eq" if a.op == b.op == "real":
            return t.TRUE if a is b else t.FALSE
        case "max" if b is MASKED:
            return a
        case "ite" if node.args[1] is node.args[2]:
            return node.args[1]
        case "add" if b.op == "neg":
            return t.sub(a, b.args[0])
        case "neg" if a.op == "sub":
            return t.sub(a.args[1], a.args[0])
    return None


def _guarded(term: Term, otherwise: Term) -> tuple[Term, Term] | None:
    """(c, x) where `term` is x if c, else `otherwise`."""
    if term.op != "ite" or otherwise not in term.args[1:]:
        return None
    test, then, other = term.args
    if other is otherwise:
        return test, then
    opposite = {"lt": t.le, "le": t.lt}.get(test.op)
    return opposite(*reversed(test.args)) if opposite else t.not_(test), other


def _masks(node: Term) -> Term | None:
    """Carry a mask outwards: −∞ through a sum and into exp, which makes it 0, and that through a product."""
    if node.op == "exp" and (found := _guarded(node.args[0], MASKED)):
        return t.ite(found[0], t.unary("exp", found[1]), ZERO)
    absorbing, sides = {"add": (MASKED, (0, 1)), "mul": (ZERO, (0, 1)), "div": (ZERO, (0,))}.get(node.op, (ZERO, ()))
    for side in sides:
        if found := _guarded(node.args[side], absorbing):
            args = [found[1] if position == side else arg for position, arg in enumerate(node.args)]
            return t.ite(found[0], t.rebuild(node, args), absorbing)
    return None


def _sums(node: Term, extents: Mapping[Term, Term]) -> Term | None:
    if node.op != "sum":
        return None
    k, count, body = node.args
    if found := _guarded(body, ZERO):  # Σ k < n, (x if k ≤ i else 0) = Σ k < i + 1, x, for 0 ≤ i < n
        tests = found[0].args if found[0].op == "and" else (found[0],)
        for test in tests:
            if test.op in ("le", "lt") and test.args[0].sort is Sort.INT:
                last = t.add(t.sub(test.args[1], test.args[0]), t.sub(k, int(test.op == "lt")))
                if last is not k and extents.get(last) is count:
                    rest = t.and_(*(other for other in tests if other is not test))
                    return t.binder("sum", k, t.add(last, 1), t.ite(rest, found[1], ZERO))
    guard, body = found or (t.TRUE, body)
    if body.op == "mul" and body.args[0].op == "div":  # Σ (a / z) · b = (Σ a · b) / z
        (a, z), b = body.args[0].args, body.args[1]
        if k not in z.free:
            return t.div(t.binder("sum", k, count, t.ite(guard, t.mul(a, b), ZERO)), z)
    return None
