"""The inputs worth trying on a program, the most ordinary and the most telling first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, product

from tfe_trl.spec.problem import Problem
from tfe_trl.terms.dtypes import DTYPES, FLOAT_BITS
from tfe_trl.terms.term import BINDERS, Term, TermOp, subterms
from tfe_trl.verifier.intervals import factors, is_a_dot, unmasked
from tfe_trl.verifier.refute.bench import Aim, Bench, Element
from tfe_trl.verifier.refute.comparison import Sources, sources_of
from tfe_trl.verifier.refute.formats import neighbours, roundoff
from tfe_trl.verifier.refute.instance import Inputs, Poke, Recipe, admissible, constant, limits, normal
from tfe_trl.verifier.refute.thresholds import offsets, thresholds

_SWEEP_STRIDE = 2048
_ROOMY = 16
_ROWS_APART = (1, 2, 4, 8, 16, 32, 64, 128)


def _grows(spec: Problem, name: str) -> bool:
    return any(variable.name in spec.domains for axis in spec.inputs[name].shape for variable in axis.free)


def _has_a_variance(formula: Term) -> bool:
    """Or any other sum of terms from which a sum is taken."""
    sums = (node for node in subterms(formula) if node.op is TermOp.SUM)
    return any(node.op is TermOp.SUB and node.right.uses(TermOp.SUM) for each in sums for node in subterms(each.body))


def _is_a_factor(name: str, total: Term) -> bool:
    return is_a_dot(total) and any(x.reads_a_real and x.name == name for x in factors(unmasked(total.body)))


def _distinct(recipes: Iterable[Recipe]) -> Iterator[Recipe]:
    seen: list[Recipe] = []
    for recipe in recipes:
        if recipe not in seen:
            seen.append(recipe)
            yield recipe


class Recipes:
    """Activations get the hard values. Weights and tables mostly stay ordinary."""

    def __init__(self, bench: Bench, aim: Aim) -> None:
        self.bench, self.aim, self.instance = bench, aim, aim.instance
        self.base = aim.ordinary
        self.floats = {name: tensor for name, tensor in bench.candidate.inputs.items() if tensor.dtype in FLOAT_BITS}
        # Activations grow with the shape. So do tables of cosines, whose range leaves no room for hard values.
        growing = [name for name in self.floats if _grows(bench.candidate.problem, name)] or list(self.floats)
        self.activations = [name for name in growing if self.size(name) >= _ROOMY] or growing

    def __iter__(self) -> Iterator[Recipe]:
        first = self.for_integers, self.suspected, self.extremes, self.at_thresholds, self.outliers, self.flat
        groups = *first, self.moderate, self.near_thresholds, self.one_at_a_time
        return _distinct(recipe for group in groups for recipe in group())

    def for_rounding(self) -> Iterator[Recipe]:
        """For a kernel that may well be right over the reals: first what makes it overflow or cancel."""
        if not self.floats:
            return iter(self)
        off_centre = [self.lopsided(1)] if any(map(_has_a_variance, self.instance.formulas.values())) else []
        plain = [self.base, *off_centre, self.large(), *self.underflowing()]
        first = plain, self.suspected(), self.opposed(), self.beside_massive_rows(), self.peaked()
        then = self.extremes(), self.nearly_constant(), self.swept(), self.at_offsets()
        return _distinct(chain(*first, *then, self))

    def for_integers(self) -> Iterator[Recipe]:
        """Ordinary floats throughout."""
        yield self.base
        for name, tensor in self.bench.candidate.inputs.items():
            if name not in self.floats:
                near = [value + step for value in thresholds(self.bench.dependencies, False) for step in (0, 1, -1)]
                draws = [constant(tensor, value) for value in (*tensor.also, tensor.lo, tensor.hi, *near)]
                for draw in {draw["value"]: draw for draw in draws}.values():
                    yield self.instance.ordinary.drawing({name: draw})

    def suspected(self) -> Iterator[Recipe]:
        suspects = [element for element in self.aim.suspects if element[0] in self.floats]
        if suspects:
            yield self.poked((element, 16.0) for element in suspects)
            yield self.poked((element, math.inf) for element in suspects)

    def extremes(self) -> Iterator[Recipe]:
        yield self.drawn(self.activations, 1e-3)
        yield self.large()
        yield self.lopsided(1)
        yield self.lopsided(-1)
        yield self.drawn(self.activations, 1e-12)
        yield self.drawn(self.activations, 1e-6)  # at which an epsilon matters beside a product, but not a factor
        yield self.poked(((name, int(flats[-1])), math.inf) for name, flats in self.sources.reduced.items())

    def large(self) -> Recipe:
        return self.base.drawing({name: normal(self.size(name) / 2) for name in self.floats})

    def lopsided(self, sign: int) -> Recipe:
        """Activations whose mean is far greater than their spread. The first has `sign`; the rest are positive."""
        draws = {name: normal(self.size(name) / 8, self.size(name) / 2) for name in self.floats}
        for name in self.activations:
            mean = self.size(name) * (0.1002 if sign > 0 else 0.8)
            draws[name] = normal(mean / 500, mean * (sign if name == self.activations[0] else 1))
        return self.base.drawing(draws)

    def underflowing(self) -> Iterator[Recipe]:
        """For an fp32 task done in fp16: one factor is too small for it, the others are large, and no bias hides it."""
        ops = [*self.bench.dependencies.ops, *(self.bench.past.ops if self.bench.past else ())]
        if self.bench.candidate.problem.dtype != "f32" or all(
            x.type.element != "f16" for op in ops for x in op.results
        ):
            return
        steps = [step for formula in self.instance.formulas.values() for step in subterms(formula)]
        added = [x.name for step in steps if step.op in (TermOp.ADD, TermOp.SUB) for x in step.args if x.reads_a_real]
        for name in reversed(self.floats):
            if any(_is_a_factor(name, step) for step in steps):
                zeros = {bias: constant(self.floats[bias], 0.0) for bias in added}
                yield self.large().drawing(zeros | {name: normal(DTYPES["f16"].least_normal / 2048)})

    def opposed(self) -> Iterator[Recipe]:
        """Two massive channels whose products cancel, but for a last bit that the task's dtype has no room for."""
        bits = DTYPES[self.bench.candidate.problem.dtype].significand_bits
        a, b = 1 + 2.0 ** -(bits // 2), 1 + 2.0 ** (bits // 2 - bits)
        for (name, flats), (weights, places) in product(self.sources.reduced.items(), repeat=2):
            if name in self.activations and weights not in self.activations and len(flats) == len(places) > 1:
                massive = 2.0 ** math.floor(math.log2(min(self.size(name) / 2, 4096)))
                channels = [((name, int(flats[0])), a * massive), ((name, int(flats[-1])), (a + b - 1) * massive)]
                opposing = [((weights, int(places[0])), b), ((weights, int(places[-1])), -1.0)]
                yield self.filled([name], 0.0).poking(*self.pokes(channels + opposing))

    def beside_massive_rows(self) -> Iterator[Recipe]:
        """The element's own row is small. Rows that might share a tile with it, and the first, have a massive value."""
        massive: list[Element] = []
        for name in self.activations:
            tensor = self.instance.tensors[name]
            row = tensor.size // tensor.shape[0]
            for place in [*self.places(name)[:1], *self.sources.reduced.get(name, [])[:1]]:
                others = [0, *(int(place) + way * apart * row for apart in _ROWS_APART for way in (-1, 1))]
                massive += [(name, flat) for flat in others if flat // row != place // row]
        for value in (8000.0, math.inf) if massive else ():
            yield self.drawn(self.activations, 0.05).poking(*self.pokes((x, value) for x in dict.fromkeys(massive)))

    def peaked(self) -> Iterator[Recipe]:
        """Logits with a confident target, and a runner-up whose share is just lost to the task's dtype."""
        behind = -math.log(0.8 * roundoff(self.bench.candidate.problem.dtype))
        for name, flat in self.sources.direct:
            for rival in [int(at) for at in self.sources.reduced.get(name, [])[:2] if at != flat][:1]:
                for top in (0.0, 30.0):
                    logits = self.pokes([((name, flat), top), ((name, rival), top - behind)])
                    yield self.drawn([name], 1, top - 40).poking(*logits)

    def nearly_constant(self) -> Iterator[Recipe]:
        """Rows of a few neighbouring numbers, or of one with rare exceptions. Other activations are 0, or cancel."""
        name, *others = self.activations
        unit = max(roundoff(self.floats[name].dtype), roundoff("f16"))
        for share, spread in product((1e-5, 0.1002, 0.7), (1, 1 / 4, 1 / 6)):
            mean = admissible(self.floats[name], max(share * self.size(name), min(100, self.size(name) * 0.3)))
            yield self.filled(others, 0.0).drawing({name: normal(mean * unit * spread, mean)})
            if others and spread == 1:
                yield self.drawn(others, mean * unit, -mean).drawing({name: normal(mean * unit, mean)})

    def swept(self) -> Iterator[Recipe]:
        """The first activation passes through the bends and tails of a function, beside ordinary values."""
        yield self.drawn(self.activations[:1], 6)
        yield self.base.drawing({name: {"draw": "sweep", "offset": 0} for name in self.activations[:1]})

    def at_offsets(self) -> Iterator[Recipe]:
        """Where an input cancels a constant of the kernel, so that whatever divides by the difference spikes."""
        for value, name in product(offsets(self.bench.dependencies), self.activations):
            yield self.poked(((name, place), value) for place in self.places(name)[-1:])

    def at_thresholds(self) -> Iterator[Recipe]:
        """Each threshold and the numbers beside it, in neighbouring elements; then every number there is."""
        for name, tensor in self.floats.items():
            values = [
                near for value in self.thresholds for near in (neighbours(value, tensor.dtype) if value else [0.0])
            ]
            values = [value for value in values if tensor.lo <= value <= tensor.hi]
            for start in self.places(name)[:1] if values else ():
                way = 1 if start % self.instance.tensors[name].shape[-1] < len(values) else -1
                yield self.poked(((name, start + way * step), value) for step, value in enumerate(values))
        elementwise = all(BINDERS.isdisjoint(formula.ops) for formula in self.instance.formulas.values())
        for offset in range(0, 4 * _SWEEP_STRIDE if elementwise else 1, _SWEEP_STRIDE):
            yield self.base.drawing({name: {"draw": "sweep", "offset": offset} for name in self.floats})

    def outliers(self) -> Iterator[Recipe]:
        direct, reduced = self.sources.direct, self.sources.reduced
        for value, place in ((24.0, -1), (math.inf, 0)):
            yield self.poked(((name, int(flats[place])), value) for name, flats in reduced.items())
        for value in (24.0, math.inf, -math.inf):
            yield self.poked((element, value if element[0] in self.activations else abs(value)) for element in direct)

    def needles(self) -> Iterator[Recipe]:
        """All of an input is 0 but one end of a reduction, so that one term more or fewer is the whole result."""
        for name, flats in reversed(self.sources.reduced.items()):
            for flat in (int(flats[0]), int(flats[-1])):
                if self.instance.has_input(name, flat):
                    yield self.filled([name], 0.0).poking(self.instance.admissible((name, flat, math.inf)))

    def moderate(self) -> Iterator[Recipe]:
        for scale, shift in ((6, 0), (40, 0), (0.1, 0), (1, 5), (1, -5), (1, -100)):
            yield self.drawn(self.activations, scale, shift)

    def near_thresholds(self) -> Iterator[Recipe]:
        """For comparisons of something computed, such as a mean of squares."""
        for value in filter(None, self.thresholds):
            yield self.filled(self.activations, value)
            yield self.drawn(self.activations, abs(value) / 64, value)
            for scale in (abs(value), math.sqrt(abs(value))):
                yield self.drawn(self.activations, scale / 4)
                yield self.drawn(self.activations, scale * 4)
        # A sum or a product of inputs equals one of them where the others are 0 or 1.
        for name in self.floats if len(self.floats) > 1 else ():
            for value, others in product(filter(None, self.thresholds), (0.0, 1.0)):
                yield self.filled(self.floats, others).drawing({name: constant(self.floats[name], value)})

    def flat(self) -> Iterator[Recipe]:
        """Equal terms make rounding errors add up, and leave a variance nothing but cancellation."""
        yield self.filled(self.activations, 0.0)
        yield self.filled(self.activations, 0.7)
        top = self.filled(self.floats, math.inf)
        yield top
        yield top.drawing({name: constant(self.floats[name], -math.inf) for name in self.activations[:1]})
        for name in self.activations[:1]:
            tensor = self.floats[name]
            below = min(neighbours(limits(tensor)[1], tensor.dtype))
            yield self.filled(self.activations, math.inf).poking(*((name, at, below) for at in self.places(name)[:1]))

    def one_at_a_time(self) -> Iterator[Recipe]:
        for name in self.floats if len(self.floats) > 1 else ():
            yield self.drawn([name], self.size(name) / 2)
            yield self.drawn([name], 1e-6)

    @cached_property
    def thresholds(self) -> list[float]:
        return thresholds(self.bench.dependencies, True)

    @cached_property
    def sources(self) -> Sources:
        element = self.aim.element
        return Sources((), {}) if element is None else sources_of(Inputs(self.instance, self.base), element)

    def places(self, name: str) -> list[int]:
        """Elements of the input that the aim's element depends on."""
        known = [flat for source, flat in (*self.sources.direct, *self.aim.suspects) if source == name]
        return known + [int(flat) for flat in self.sources.reduced.get(name, [])[-1:]]

    def size(self, name: str) -> float:
        return max(abs(self.floats[name].lo), abs(self.floats[name].hi))

    def drawn(self, names: Iterable[str], scale: float, shift: float = 0.0) -> Recipe:
        return self.base.drawing({name: normal(scale, shift) for name in names})

    def filled(self, names: Iterable[str], value: float) -> Recipe:
        return self.base.drawing({name: constant(self.floats[name], value) for name in names})

    def poked(self, values: Iterable[tuple[Element, float]]) -> Recipe:
        return self.base.poking(*self.pokes(values))

    def pokes(self, values: Iterable[tuple[Element, float]]) -> list[Poke]:
        return [self.instance.admissible((*at, value)) for at, value in values if self.instance.has_input(*at)]
