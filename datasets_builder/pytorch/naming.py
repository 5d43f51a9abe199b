"""Giving names to the numbers and variables of a traced term. None of this changes its value."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cache

from tfe_trl.datasets_builder.pytorch.rounding_marks import unmarked
from tfe_trl.datasets_builder.pytorch.simplify import at_each_node, bottom_up
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear, linear_parts
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term
from tfe_trl.terms.term_ops import BINDERS, Sort, TermOp

BOUND_NAMES = "kjlpq"  # from the innermost binder outwards
WRITTEN_DIGITS = 12  # a float with more was computed

Named = dict[str, Fraction | int]  # the numbers that have got a name: run-time scalars, and constexprs


def name_epsilon(term: Term, named: Named) -> Term:
    """The constant that is added under a square root becomes the run-time scalar `eps`."""

    def rule(node: Term) -> Term | None:
        if node.op is TermOp.SQRT and (total := node.operand).op is TermOp.ADD and total.right.op is TermOp.REAL:
            value = total.right.data
            if named.setdefault("eps", value) == value:
                return t.unary(TermOp.SQRT, t.add(total.left, t.var("eps", Sort.REAL)))
        return None

    return bottom_up(term, rule)


def name_constants(term: Term) -> Term:
    """A float that the model computed, such as 0.7978845608028654, becomes what it was computed from."""
    return bottom_up(term, lambda node: _recognised(node.data) if node.op is TermOp.REAL else _constant_first(node))


def _constant_first(node: Term) -> Term | None:
    """Torch turns 0.5 * x into x * 0.5."""
    is_last = [not arg.free and TermOp.READ not in arg.ops for arg in node.args] == [False, True]
    return t.rebuild(node, [node.right, node.left]) if is_last and node.op in (TermOp.ADD, TermOp.MUL) else None


def _recognised(value: Fraction) -> Term | None:
    number = float(value)
    if number <= 0 or float(f"{number:.{WRITTEN_DIGITS}g}") == number:
        return None
    forms = [
        (number, t.real),
        (number**2, lambda ratio: t.unary(TermOp.SQRT, ratio)),
        (number**2 * math.pi, lambda ratio: t.unary(TermOp.SQRT, t.div(ratio, t.PI))),
    ]
    for image, form in forms:
        ratio = Fraction(image).limit_denominator(10_000)
        if ratio.numerator <= 100_000 and math.isclose(ratio, image, rel_tol=1e-15):
            return form(ratio)  # type: ignore[operator]
    return None


def name_sizes(term: Term, sizes: Mapping[int, Term]) -> Term:
    """Counts, offsets and divisors that equal one of the task's sizes are written as that size."""

    def named(number: int) -> Term:
        return t.mul(1 if number > 0 else -1, sizes[abs(number)]) if abs(number) in sizes else t.integer(number)

    @cache
    def visit(node: Term) -> Term:
        if node.op is TermOp.INT:
            return named(node.data) if node.data > 0 else node
        if node.op is TermOp.LINEAR:
            constant, monomials = linear_parts(node)
            rest = linear(0, monomials)
            return t.add(t.rebuild(rest, [visit(arg) for arg in rest.args]), named(constant))
        if node.op is TermOp.DIV and (x := unmarked(node.left)).op is TermOp.SUM and t.to_real(x.count) is node.right:
            return t.div(visit(node.left), visit(x.count))
        return t.rebuild(node, [visit(arg) for arg in node.args])

    return visit(term)


def name_bound_variables(term: Term) -> Term:
    """By depth, so that equal sums are one term."""

    def rule(node: Term) -> Term | None:
        if node.op not in BINDERS:
            return None
        named = t.var(BOUND_NAMES[node.height - 1] if node.height <= len(BOUND_NAMES) else f"k{node.height}")
        return t.binder(node.op, named, node.count, substitute(node.body, {node.variable: named}))

    return at_each_node(term, rule)
