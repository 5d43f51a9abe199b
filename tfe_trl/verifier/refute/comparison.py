"""What a program stored, beside what the spec says there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfe_trl.terms.dtypes import DTYPES, FLOAT_BITS
from tfe_trl.terms.evaluate import Array, evaluate, harmless_shifts, operation_count
from tfe_trl.verifier.refute.bench import Aim, Bench, Element
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.verifier.refute.findings import Finding
from tfe_trl.verifier.refute.formats import roundoff
from tfe_trl.verifier.refute.instance import Inputs, Tensor
from tfe_trl.verifier.refute.memory import Accesses
from tfe_trl.verifier.refute.tile_interpreter import Trace
from tfe_trl.verifier.refute.tolerance import tolerance

_LEEWAY = 1.5  # on a harmless gap, for the kernel's literals and its lesser gaps at other steps
_SAMPLE_OPERATIONS = 1 << 19
_OPERATIONS_PER_STEP = 512


@dataclass(frozen=True)
class Sample:
    """Some of the elements that a program wrote to one tensor."""

    tensor: Tensor
    flat: Array
    positions: Array  # of the stores
    actual: Array
    expected: Array
    error: Array  # what the formula's steps may lose
    tolerance: Array

    def stored_by(self, trace: Trace | None) -> Array:
        """The same elements in another run; NaN where it did not write them."""
        if trace is None or self.tensor.name not in trace.written:
            return np.full(len(self.flat), np.nan)
        written = trace.written[self.tensor.name]
        places, found = written.find(self.flat)
        return np.where(found, written.values[places], np.nan)

    def finding(self, breach: Breach, at: int, aim: Aim, inputs: Inputs, clause: str, tolerance: float) -> Finding:
        """`clause` has places for the element, its value and the spec's, which get enough digits to show the gap."""
        actual, expected, flat = float(self.actual[at]), float(self.expected[at]), int(self.flat[at])
        digits = next((n for n in range(4, 16) if f"{actual:.{n - 1}g}" != f"{expected:.{n - 1}g}"), 16)
        shown = "NaN" if np.isnan(actual) else f"{actual:.{digits}g}"
        what = clause.format(self.tensor.label(flat), shown, f"{expected:.{digits}g}")
        position, element = int(self.positions[at]), (self.tensor.name, flat)
        return Finding(breach, what, inputs, (aim.program,), position, element, expected, actual, float(tolerance))


def samples(bench: Bench, aim: Aim, inputs: Inputs, trace: Trace, exact: bool = False) -> list[Sample]:
    """Every written element whose result fits its dtype or, where the formula is costly, a grid of them."""
    outputs = [(aim.instance.tensors[name], w) for name, w in trace.written.items() if name in bench.candidate.outputs]
    found = (_sample(bench, aim, inputs, tensor, written, exact) for tensor, written in outputs)
    return [sample for sample in found if sample.flat.size]


def _sample(bench: Bench, aim: Aim, inputs: Inputs, tensor: Tensor, written: Accesses, exact: bool) -> Sample:
    formula, variables = aim.instance.formulas[tensor.name], bench.candidate.outputs[tensor.name].index
    coordinates = tensor.unflatten(written.indices)
    axes = [_distinct(coordinate) for coordinate in coordinates]
    counts = [len(axis) for axis in axes]
    last = {variable: int(axis[-1]) for variable, axis in zip(variables, axes, strict=True)}

    def cost(counts: list[int]) -> int:
        return operation_count(formula, dict(zip(variables, counts, strict=True)), last)

    while (operations := cost(counts)) > _SAMPLE_OPERATIONS and max(counts) > 1:
        halved = [[(n + 1) // 2 if at == axis else n for at, n in enumerate(counts)] for axis in range(len(counts))]
        counts = min((option for option in halved if option != counts), key=cost)
    if counts != [len(axis) for axis in axes]:
        first = tensor.unflatten(_most_telling(aim, tensor, written))
        random = np.random.default_rng(abs(bench.steps_left))  # another sample in each run
        axes = [_thinned(axis, count, keep, random) for axis, count, keep in zip(axes, counts, first, strict=True)]
    bench.steps_left -= 50 + operations // _OPERATIONS_PER_STEP

    grid = np.ix_(*axes)
    formula, unit = (formula, 0.0) if exact else (aim.instance.rounded_formulas[tensor.name], roundoff("f32"))
    results = evaluate(formula, dict(zip(variables, grid, strict=True)), inputs.read, unit)
    flat, expected, error = (part.ravel() for part in (tensor.flatten(grid), *results))
    same = len(flat) == len(written.indices) and (flat == written.indices).all()
    places, kept = (slice(None), True) if same else written.find(flat)
    kept = kept & (abs(expected) <= DTYPES[tensor.dtype].largest / 2)
    parts = [flat, written.positions[places], written.values[places], expected, error]
    flat, positions, actual, expected, error = parts if kept.all() else [part[kept] for part in parts]
    allowed = tolerance(bench.candidate.problem, tensor.name, expected, error)
    return Sample(tensor, flat, positions, actual, expected, error, allowed)


def _distinct(coordinates: Array) -> Array:
    lowest = coordinates.min()
    span = coordinates.max() - lowest + 1
    if span > 8 * len(coordinates):
        return np.unique(coordinates)
    present = np.zeros(span, bool)
    present[coordinates - lowest] = True
    return np.flatnonzero(present) + lowest


def _most_telling(aim: Aim, tensor: Tensor, written: Accesses) -> int:
    broken = written.indices[~np.isfinite(written.values)]
    if broken.size:
        return int(broken[0])
    if aim.element is not None and aim.element[0] == tensor.name and written.find(aim.element[1])[1]:
        return aim.element[1]
    return int(written.indices[-1])


def _thinned(axis: Array, count: int, keep: int, random: np.random.Generator) -> Array:
    return np.array(sorted(list(dict.fromkeys([keep, *random.permutation(axis)[:count].tolist()]))[:count]))


def is_harmless(bench: Bench, inputs: Inputs, element: Element, gap: float) -> bool:
    """Whether a harmless gap at one step of the formula could move the element so far."""
    instance = inputs.instance
    index = {variable: np.int64(at) for variable, at in instance.index(*element).items()}
    steps = 50 + instance.cost(*element) // _OPERATIONS_PER_STEP
    for shift in harmless_shifts(instance.formulas[element[0]], index, inputs.read):
        bench.steps_left -= steps
        if not gap > _LEEWAY * shift:
            return True
    return False


def expected_at(inputs: Inputs, element: Element) -> float | None:
    """None if the formula is too costly there."""
    is_costly = inputs.instance.cost(*element) > 8 * _SAMPLE_OPERATIONS
    return None if is_costly else inputs.instance.value(*element, inputs.read)


@dataclass(frozen=True)
class Sources:
    """Where in the float inputs one output element comes from."""

    direct: tuple[Element, ...]  # read on their own
    reduced: dict[str, Array]  # read by a reduction, in its order


def sources_of(inputs: Inputs, element: Element) -> Sources:
    instance = inputs.instance
    direct: list[Element] = []
    reduced: dict[str, Array] = {}

    def read(name: str, index: tuple[Array, ...]) -> Array:
        tensor = instance.tensors[name]
        if tensor.dtype not in FLOAT_BITS:
            return inputs.read(name, index)
        where = np.asarray(tensor.flatten(index))
        if where.ndim:
            reduced[name] = where.ravel()
        elif instance.has_input(name, int(where)):
            direct.append((name, int(where)))
        return np.float64(1)  # the places are wanted, not the values

    instance.value(*element, read)
    return Sources(tuple(dict.fromkeys(direct)), reduced)
