"""A spec in the prover's terms: constants put in, and every variable carrying its bounds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce

from tfe_trl.spec.problem import Output
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.verifier.prove import budgets


class NumbersItsPrograms(Exception):
    """The proof should start again with this `major_axis`."""

    def __init__(self, major_axis: int) -> None:
        self.major_axis = major_axis


class Goal:
    def __init__(self, candidate: Candidate, major_axis: int | None = None) -> None:
        """With `major_axis`, programs are numbered by one variable, as a kernel that swizzles them does itself."""
        self.candidate = candidate
        self.dimensions = {name: t.var(name, lo=d.lo, hi=d.hi) for name, d in candidate.domains.items()}
        self.shapes = {name: tuple(map(self.bind, tensor.shape)) for name, tensor in candidate.tensors.items()}
        self.symbolic_strides = frozenset().union(*(e.free for shape in self.shapes.values() for e in shape[1:]))
        self.grid = (*map(self.bind, candidate.launch.grid), *[t.integer(1)] * (3 - len(candidate.launch.grid)))
        self.major_axis = major_axis
        extents = self.grid if major_axis is None else (t.mul(*self.grid[:2]), t.integer(1), self.grid[2])
        self.program_ids = numbers = tuple(counter(f"program{axis}", extent) for axis, extent in enumerate(extents))
        self.program_variables = tuple(number for number in numbers if number.op is TermOp.VAR)
        self.launched = within(numbers, extents)
        if major_axis is not None:
            width = self.grid[1 - major_axis]
            major, minor = t.floordiv(numbers[0], width), t.mod(numbers[0], width)
            self.program_ids = (*((major, minor) if major_axis == 0 else (minor, major)), numbers[2])

    @cached_property
    def _fixed_sums(self) -> list[tuple[Output, Term]]:
        outputs = self.candidate.outputs.values()
        nodes = [(output, node) for output in outputs for node in subterms(self.bind(output.value))]
        return [(output, node) for output, node in nodes if node.op is TermOp.SUM and node.count.op is TermOp.INT]

    @cached_property
    def sum_lengths(self) -> set[int]:
        """Of the spec's sums. The kernel's sums of one or two terms are given the same form as the spec's."""
        return {total.count.data for _, total in self._fixed_sums}

    @cached_property
    def taps(self) -> int:
        """The lanes that hold the longest window of a convolution: a short sum that slides along an output's axis."""
        counts = [
            total.count.data
            for output, total in self._fixed_sums
            for read in subterms(total)
            if total.count.data <= budgets.TAPS and read.op is TermOp.READ
            if any(total.variable in i.free and i.free & set(output.index) for i in read.indices)
        ]
        return 1 << (max(counts) - 1).bit_length() if counts else 0

    def with_program_number(self, term: Term) -> Term:
        """`term`, with any `major id · extent + minor id` in it as that one variable."""
        if self.grid[0].hi == 1 or self.grid[1].hi == 1:
            return term
        for major in (0, 1) if self.major_axis is None else (self.major_axis,):
            number = t.add(t.mul(self.program_ids[major], self.grid[1 - major]), self.program_ids[1 - major])
            parts = linear_parts(term)[1]
            if all(parts.get(monomial) == c for monomial, c in linear_parts(number)[1].items()):
                if self.major_axis is None:
                    raise NumbersItsPrograms(major)
                return t.add(t.sub(term, number), self.program_variables[0])
        return term

    def bind(self, term: Term) -> Term:
        values = {t.var(name): t.integer(int(d.lo)) if d.lo == d.hi else d for name, d in self.dimensions.items()}
        return substitute(self.candidate.bind(term), values)

    def element(self, tensor: str, index: Sequence[Term]) -> Term:
        """What an input holds at `index`, or what an output must come to hold."""
        if tensor in self.candidate.outputs:
            output = self.candidate.outputs[tensor]
            return self._at(output.value, output, index)
        source = self.candidate.inputs[tensor]
        if source.sort is Sort.INT:
            values = (source.lo, source.hi, *source.also)
            return t.read(tensor, index, Sort.INT, (min(values), max(values)))
        return t.read(tensor, index)

    def as_modelled(self, output: str, index: Sequence[Term]) -> Term:
        """With the model's own roundings."""
        return self._at(self.candidate.problem.as_modelled(output), self.candidate.outputs[output], index)

    def _at(self, formula: Term, output: Output, index: Sequence[Term]) -> Term:
        value = rewrite(self.bind(formula), TermOp.READ, lambda read: self.element(read.name, read.indices))
        return substitute(value, dict(zip(output.index, index, strict=True)))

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
        formula = t.binder(TermOp.EXISTS, variable, int(variable.hi) + 1, formula)
    return formula


def solved_for(variable: Term, condition: Term) -> Term | None:
    """The one value of `variable` at which an equation such as `variable + a = b` holds."""
    if condition.op is not TermOp.EQ or condition.has_reals:
        return None
    gap = t.sub(*condition.args)
    return next((value for value in (t.add(variable, gap), t.sub(variable, gap)) if variable not in value.free), None)
