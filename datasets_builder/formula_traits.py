"""What a task's formula alone says of it: how hard it is, and its graph, by which tasks are counted and split."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from itertools import combinations, groupby, islice, permutations, product

from tfe_trl.spec.problem import Problem
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.term import Term, subterms
from tfe_trl.terms.term_ops import BINDERS, CONNECTIVES, EXTREMA, Sort, TermOp

DIFFICULTIES = {
    "easy": "No reduction",
    "medium": "A sum or a maximum, but no matrix product",
    "hard": "A matrix product",
}
CONSTANT = "c"
_UNORDERED = EXTREMA | CONNECTIVES | {TermOp.ADD, TermOp.MUL, TermOp.EQ, TermOp.PRODUCT}
_MOST_RENAMED = 5  # tensors of one rank; more keep their order
_MOST_RENAMINGS = 1000
_LONGEST_TEXT = 50_000


def difficulty(spec: Problem) -> str:
    if has_matrix_product(spec):
        return "hard"
    return "medium" if any(output.value.ops & BINDERS for output in spec.outputs.values()) else "easy"


def has_matrix_product(spec: Problem) -> bool:
    """Whether a sum runs along two tensors, each of which has an axis that the other lacks."""
    for output in spec.outputs.values():
        for total in (term for term in subterms(spec.bind(output.value)) if term.op is TermOp.SUM):
            k, body = total.variable, total.body
            axes = [read.free & body.free for read in subterms(body) if read.op is TermOp.READ and k in read.free]
            if any(a - b and b - a for a, b in combinations(axes, 2)):
                return True
    return False


def graph_id(spec: Problem) -> str:
    """Equal for specs that differ only in sizes, constants, dtype, domain, launch and key.

    Nor do the names of tensors and indices count, or the order and grouping of a sum's terms and a product's factors.
    """
    outputs = [(output.index, spec.bind(output.value)) for output in spec.outputs.values()]

    def text(tensors: Mapping[str, str]) -> str:
        shapes = _Shapes(tensors)
        return ";".join(
            sorted(shapes.of(value, {x: f"i{axis}" for axis, x in enumerate(index)}) for index, value in outputs)
        )

    return hashlib.sha256(min(map(text, islice(_renamings(spec), _MOST_RENAMINGS))).encode()).hexdigest()[:12]


def _renamings(spec: Problem) -> Iterator[dict[str, str]]:
    """Each way to number the inputs, those of lower rank first."""

    def rank(name: str) -> int:
        return len(spec.inputs[name].shape)

    groups = [tuple(names) for _, names in groupby(sorted(spec.inputs, key=rank), rank)]
    for orders in product(*(permutations(names) if len(names) <= _MOST_RENAMED else [names] for names in groups)):
        yield {name: f"t{number}" for number, name in enumerate(name for order in orders for name in order)}


class _Shapes:
    """Terms as text. A chain of layers is exponential as a tree, so a part is spelled once, and a long one hashed."""

    def __init__(self, tensors: Mapping[str, str]) -> None:
        self._tensors = tensors
        self._known: dict[tuple[object, ...], str] = {}

    def of(self, term: Term, indices: Mapping[Term, str]) -> str:
        if (key := (term, *map(indices.get, term.free))) not in self._known:
            text = self._spelled(term, indices)
            self._known[key] = text if len(text) <= _LONGEST_TEXT else hashlib.sha256(text.encode()).hexdigest()
        return self._known[key]

    def _spelled(self, term: Term, indices: Mapping[Term, str]) -> str:
        if TermOp.READ not in term.ops and term.free.isdisjoint(indices):
            return CONSTANT if all(x.sort is Sort.REAL for x in term.free) else "dimension"
        if term.op is TermOp.VAR:
            return indices[term]
        if term.op in BINDERS:
            inner = {**indices, term.variable: f"k{term.height}"}
            return f"{term.op}({self.of(term.count, indices)},{self.of(term.body, inner)})"
        if term.op is TermOp.FLOORDIV and term.left.op is TermOp.VAR:  # a group of one head is still a group
            return self.of(term.left, indices)
        if term.op is TermOp.LINEAR:
            constant, monomials = linear_parts(term)
            parts = [("-" if factor < 0 else "+") + self.of(x, indices) for x, factor in monomials.items()]
            return f"({''.join(sorted(parts))}{'' if not constant else '-c' if constant < 0 else '+c'})"
        if term.op in (TermOp.MUL, TermOp.DIV):
            factors = [("/" if below else "*", self.of(x, indices)) for x, below in _factors(term, False)]
            varying = sorted(sign + part for sign, part in factors if part != CONSTANT)
            return f"({''.join(varying)}{'*c' * (len(varying) < len(factors))})"
        parts = [self.of(x, indices) for x in (_addends(term) if term.op is TermOp.ADD else term.args)]
        head = self._tensors[term.name] if term.op is TermOp.READ else term.op
        return f"{head}({','.join(sorted(parts) if term.op in _UNORDERED else parts)})"


def _factors(term: Term, below: bool) -> list[tuple[Term, bool]]:
    """Each with whether it divides."""
    if term.op not in (TermOp.MUL, TermOp.DIV):
        return [(term, below)]
    return _factors(term.left, below) + _factors(term.right, below != (term.op is TermOp.DIV))


def _addends(term: Term) -> list[Term]:
    return [x for arg in term.args for x in _addends(arg)] if term.op is TermOp.ADD else [term]
