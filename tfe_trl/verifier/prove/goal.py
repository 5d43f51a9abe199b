"""A spec in the prover's terms: constants put in, and every variable carrying its bounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, reduce

from tfe_trl.spec.problem import Output
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.terms.integers import linear_parts
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import Sort, Term, TermOp, subterms
from tfe_trl.verifier.prove import budgets
from tfe_trl.verifier.prove.numbering import Numbering, NumbersItsPrograms, place_in_groups, rows_in_group


class Goal:
    def __init__(self, candidate: Candidate, numbering: Numbering | None = None) -> None:
        """With a `numbering`, programs are named by one number, or by the tile that a grouped order gives them."""
        self.candidate = candidate
        self.dimensions = {name: t.var(name, lo=d.lo, hi=d.hi) for name, d in candidate.domains.items()}
        self.shapes = {name: tuple(map(self.bind, tensor.shape)) for name, tensor in candidate.tensors.items()}
        inner = [extent for shape in self.shapes.values() for extent in shape[1:] if extent.free]
        self.symbolic_strides = frozenset(inner).union(*(extent.free for extent in inner))
        self.grid = (*map(self.bind, candidate.launch.grid), *[t.integer(1)] * (3 - len(candidate.launch.grid)))
        self.numbering, (rows, columns, layers) = numbering, self.grid
        extents = self.grid if numbering is None or numbering.group else (t.mul(rows, columns), t.integer(1), layers)
        self.program_ids = names = tuple(counter(f"program{axis}", extent) for axis, extent in enumerate(extents))
        self.program_variables = tuple(name for name in names if name.op is TermOp.VAR)
        self.launched = within(names, extents)
        if numbering is not None:
            major_axis, group, is_rotated = numbering
            first, second, _ = names
            self._number = place_in_groups(first, second, rows, columns, group, is_rotated) if group else first
            width = self.grid[1 - major_axis]
            major, minor = t.floordiv(self._number, width), t.mod(self._number, width)
            self.program_ids = (*((major, minor) if major_axis == 0 else (minor, major)), names[2])

    @cached_property
    def _fixed_sums(self) -> list[tuple[Output, Term]]:
        outputs = self.candidate.outputs.values()
        nodes = [(output, node) for output in outputs for node in subterms(self.bind(output.value))]
        return [(output, node) for output, node in nodes if node.op is TermOp.SUM and node.count.op is TermOp.INT]

    @cached_property
    def has_maxima(self) -> bool:
        return any(TermOp.MAXOF in output.value.ops for output in self.candidate.outputs.values())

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

    def expect_sums_of(self, value: Term, formula: Term) -> None:
        """Short sums are written out only if the kernel's are, which shows in its having more reads of a tensor."""
        own, theirs = (Counter(node.name for node in subterms(x) if node.reads_a_real) for x in (value, formula))
        is_written_out = any(count > max(2, 2 * theirs[name]) for name, count in own.items())
        self.taps = budgets.TAPS if is_written_out else 0

    def with_program_number(self, term: Term) -> Term:
        """`term`, with any `major id · extent + minor id` in it as that one number."""
        if self.grid[0].hi == 1 or self.grid[1].hi == 1:
            return term
        for major in (0, 1) if self.numbering is None else (self.numbering.major_axis,):
            number = t.add(t.mul(self.program_ids[major], self.grid[1 - major]), self.program_ids[1 - major])
            parts = linear_parts(term)[1]
            if all(parts.get(monomial) == c for monomial, c in linear_parts(number)[1].items()):
                if self.numbering is None:
                    raise NumbersItsPrograms(Numbering(major))
                return t.add(t.sub(term, number), self._number)
        return term

    def notice_groups(self, dividend: Term, divisor: Term, holds: Callable[[Term], bool]) -> None:
        """Start again if `divisor` is the height of this program's group. Only the proof's cost depends on that."""
        rows, columns, _ = self.grid
        if self.numbering is None or columns.op is not TermOp.INT or divisor.op is TermOp.INT:
            return
        if self.numbering.group and not self.numbering.is_rotated and dividend is self._number:
            raise NumbersItsPrograms(self.numbering._replace(is_rotated=True))
        if self.numbering.group is None and self._number in divisor.free and 1 < divisor.hi < rows.hi:
            group = int(divisor.hi)
            if holds(t.eq(divisor, rows_in_group(t.floordiv(self._number, group * columns.data), rows, group))):
                raise NumbersItsPrograms(self.numbering._replace(group=group))

    def give_up_groups(self) -> None:
        """Named by its tile, a program's number is a product, so any other use of it would be opaque."""
        if self.numbering is not None and self.numbering.group:
            raise NumbersItsPrograms(self.numbering._replace(group=0))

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
        if TermOp.PRODOF in formula.ops:
            raise budgets.Unsupported("the formula has a product along an axis, which the prover has no rule for yet")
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
    if condition.op is not TermOp.EQ or condition.compares_reals:
        return None
    gap = t.sub(*condition.args)
    return next((value for value in (t.add(variable, gap), t.sub(variable, gap)) if variable not in value.free), None)
