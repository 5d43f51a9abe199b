"""Substitution that never captures a variable."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tfe_trl.terms import build as t
from tfe_trl.terms.term import BINDERS, Term


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    """Replace free variables, all at once."""
    values = {name: value for name, value in values.items() if name in term.free and name is not value}
    done = dict(values)
    names = frozenset(values)

    def visit(node: Term) -> Term:
        if names.isdisjoint(node.free):
            return node
        if node not in done:
            done[node] = under_binder(node) if node.op in BINDERS else t.rebuild(node, [visit(a) for a in node.args])
        return done[node]

    def under_binder(node: Term) -> Term:
        variable, count, body = node.args
        inner = {name: value for name, value in values.items() if name is not variable and name in body.free}
        if any(variable in value.free for value in inner.values()):
            inner[variable] = unused(variable, body.free.union(*(value.free for value in inner.values())))
        elif variable not in names:
            return t.binder(node.op, variable, visit(count), visit(body), node.data)
        return t.binder(node.op, inner.get(variable, variable), visit(count), substitute(body, inner), node.data)

    return visit(term)


def unused(variable: Term, taken: frozenset[Term]) -> Term:
    """`variable`, primed until it is none of `taken`."""
    while variable in taken:
        variable = t.var(variable.name + "'", variable.sort, variable.lo, variable.hi)
    return variable


def rewrite(term: Term, op: str, rule: Callable[[Term], Term]) -> Term:
    """Apply `rule` to each node of this op, innermost first. It must bring in no variable that `term` binds."""
    done: dict[Term, Term] = {}

    def visit(node: Term) -> Term:
        if op not in node.ops:
            return node
        if node not in done:
            rebuilt = t.rebuild(node, [visit(arg) for arg in node.args]) if node.args else node
            done[node] = rule(rebuilt) if node.op == rebuilt.op == op else rebuilt
        return done[node]

    return visit(term)


def replace(term: Term, values: Mapping[Term, Term]) -> Term:
    """Replace whole subterms, outermost first. The values must use no variable that `term` binds."""
    done = dict(values)

    def visit(node: Term) -> Term:
        if node not in done:
            done[node] = t.rebuild(node, [visit(arg) for arg in node.args]) if node.args else node
        return done[node]

    return visit(term)
