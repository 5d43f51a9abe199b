"""Taking a spec's formula apart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from tfe_trl.datasets_builder.errors import NoBaseline
from tfe_trl.spec.model import Spec
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Term, subterms

ZERO = t.real(0)
MOST_TAPS = 8


def sums_of(terms: Iterable[Term]) -> list[Term]:
    """Each once, and before any sum that holds it."""
    found = dict.fromkeys(node for term in terms for node in subterms(term) if node.op == "sum")
    return sorted(found, key=lambda total: total.height)


def summand(total: Term, position: Term) -> Term:
    return substitute(total.args[2], {total.args[0]: position})


def unguarded(term: Term) -> tuple[Term, Term]:
    """(c, x) where `term` is x if c, else 0."""
    if term.op != "ite" or ZERO not in term.args[1:]:
        return t.TRUE, term
    test, then, otherwise = term.args
    return (test, then) if otherwise is ZERO else (t.not_(test), otherwise)


def factors(body: Term, row: Term, column: Term) -> tuple[Term, Term]:
    """The two reads of a product: the one along the result's rows, and the one along its columns."""
    if body.op == "mul" and all(factor.op == "read" for factor in body.args):
        for left, right in (body.args, reversed(body.args)):
            if row in left.free - right.free and column in right.free - left.free:
                return left, right
    raise NoBaseline("a sum that is not a product of two matrices")


def with_short_sums_unrolled(spec: Spec) -> Spec:
    """A convolution's taps, unlike a row or a matrix product, are written out one by one."""
    if "BLOCK_K" in spec.constexprs:
        return spec
    lengths = {output.shape[-1] for output in spec.outputs.values()}

    def unrolled(total: Term) -> Term:
        count = spec.bind(total.args[1])
        if total.args[1] in lengths or count.op != "int" or count.data > MOST_TAPS or "exp" in total.ops:
            return total
        return reduce(t.add, (summand(total, t.integer(tap)) for tap in range(count.data)))

    outputs = {name: replace(y, value=rewrite(y.value, "sum", unrolled)) for name, y in spec.outputs.items()}
    return replace(spec, outputs=outputs)
