"""A spec in the prover's terms: constants put in, and every variable carrying its bounds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tfe_trl.spec.model import Shape, Spec
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term


class Task:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dimensions = {name: t.var(name, lo=d.lo, hi=d.hi) for name, d in spec.domains.items()}
        self.shapes = {name: tuple(map(self.bind, tensor.shape)) for name, tensor in spec.tensors.items()}
        self.grid = (*map(self.bind, spec.grid), *[t.integer(1)] * (3 - len(spec.grid)))
        self.program_ids = tuple(counter(f"program{axis}", extent) for axis, extent in enumerate(self.grid))
        self.program_variables = tuple(p for p in self.program_ids if p.op == "var")
        self.launched = within(self.program_ids, self.grid)
        self.symbolic_strides = frozenset().union(*(e.free for shape in self.shapes.values() for e in shape[1:]))

    def bind(self, term: Term) -> Term:
        return substitute(self.spec.bind(term), {t.var(name): bounded for name, bounded in self.dimensions.items()})

    def at_shape(self, term: Term, shape: Shape) -> Term:
        return substitute(term, {self.dimensions[name]: t.integer(value) for name, value in shape.items()})

    def element(self, tensor: str, index: Sequence[Term]) -> Term:
        """What an input holds at `index`, or what an output must come to hold."""
        if tensor in self.spec.outputs:
            output = self.spec.outputs[tensor]
            value = rewrite(self.bind(output.value), "read", lambda read: self.element(read.name, read.args))
            return substitute(value, dict(zip(output.index, index, strict=True)))
        source = self.spec.inputs[tensor]
        if source.dtype.startswith("i"):
            values = (source.lo, source.hi, *source.also)
            return t.read(tensor, index, Sort.INT, (min(values), max(values)))
        return t.read(tensor, index)

    def size(self, tensor: str) -> Term:
        return reduce(t.mul, self.shapes[tensor], t.integer(1))


def counter(name: str, count: Term) -> Term:
    """A variable for 0..count-1."""
    return t.var(name, lo=0, hi=count.hi - 1) if count.hi > 1 else t.integer(0)


def within(index: Sequence[Term], shape: Sequence[Term]) -> Term:
    return t.and_(*[t.below(i, extent) for i, extent in zip(index, shape, strict=True)])


def same(a: Sequence[Term], b: Sequence[Term]) -> Term:
    return t.and_(*[t.eq(x, y) for x, y in zip(a, b, strict=True)])


def twins(variables: Sequence[Term]) -> dict[Term, Term]:
    """A second copy of each variable."""
    return {v: t.var(f"other {v.name}", lo=v.lo, hi=v.hi) for v in variables}


def for_some(variables: Sequence[Term], formula: Term) -> Term:
    """`formula` for some value of these bounded variables."""
    for variable in reversed(variables):
        formula = t.binder("exists", variable, int(variable.hi) + 1, formula)
    return formula
