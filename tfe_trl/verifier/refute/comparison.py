"""What a program stored, beside what the spec says there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES, FLOAT_BITS
from tfe_trl.terms.evaluate import Array, evaluate, harmless_shifts, operation_count
from tfe_trl.terms.substitute import rewrite, substitute
from tfe_trl.terms.term import BINDERS, Term, TermOp, memoised
from tfe_trl.verifier.refute.bench import Aim, Bench, Element
from tfe_trl.verifier.refute.bulk.evaluation import Evaluation
from tfe_trl.verifier.refute.bulk.grids import distinct
from tfe_trl.verifier.refute.faults import Breach, Undecided
from tfe_trl.verifier.refute.findings import Finding
from tfe_trl.verifier.refute.formats import roundoff
from tfe_trl.verifier.refute.instance import Inputs, Tensor
from tfe_trl.verifier.refute.memory import Accesses
from tfe_trl.verifier.refute.tile_interpreter import Trace
from tfe_trl.verifier.refute.tolerance import tolerance

_LEEWAY = 1.5  # on a harmless gap, for the kernel's literals and its lesser gaps at other steps
_SAMPLE_OPERATIONS = 1 << 19
_OPERATIONS_PER_STEP = 512
_MOST_OPERATIONS = 8 * _SAMPLE_OPERATIONS  # of a formula that is laid out term by term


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
    try:
        return [sample for sample in found if sample.flat.size]
    except Undecided:
        bench.unfinished += 1
        return []


def _sample(bench: Bench, aim: Aim, inputs: Inputs, tensor: Tensor, written: Accesses, exact: bool) -> Sample:
    formula, variables = aim.instance.formulas[tensor.name], bench.candidate.outputs[tensor.name].index
    coordinates = tensor.unflatten(written.indices)
    axes = [distinct(coordinate) for coordinate in coordinates]
    counts = [len(axis) for axis in axes]
    ends = [{variable: int(axis[end]) for variable, axis in zip(variables, axes, strict=True)} for end in (0, -1)]
    laid_out = _as_laid_out(formula)
    # A running total is longest at one end or the other.
    longest = max(ends, key=lambda end: operation_count(laid_out, dict.fromkeys(variables, 1), end))

    def cost(counts: list[int]) -> int:
        return operation_count(laid_out, dict(zip(variables, counts, strict=True)), longest)

    shared = cost([1] * len(counts))  # where one element is costly, it is mostly by what its neighbours need too
    in_bulk = shared > _MOST_OPERATIONS
    while (operations := cost(counts)) > _SAMPLE_OPERATIONS + shared * in_bulk and max(counts) > 1:
        halved = [[(n + 1) // 2 if at == axis else n for at, n in enumerate(counts)] for axis in range(len(counts))]
        counts = min((option for option in halved if option != counts), key=cost)
    if counts != [len(axis) for axis in axes]:
        first = tensor.unflatten(_most_telling(aim, tensor, written))
        random = np.random.default_rng(abs(bench.steps_left))  # another sample in each run
        axes = [_thinned(axis, count, keep, random) for axis, count, keep in zip(axes, counts, first, strict=True)]
    bench.steps_left -= 50 + (0 if in_bulk else operations // _OPERATIONS_PER_STEP)

    grid = np.ix_(*axes)
    formula, unit = (formula, 0.0) if exact else (aim.instance.rounded_formulas[tensor.name], roundoff("f32"))
    index = dict(zip(variables, grid, strict=True))
    results = _in_bulk(bench, inputs, formula, index, unit) if in_bulk else evaluate(formula, index, inputs.read, unit)
    flat, expected, error = (part.ravel() for part in (tensor.flatten(grid), *results))
    same = len(flat) == len(written.indices) and (flat == written.indices).all()
    places, kept = (slice(None), True) if same else written.find(flat)
    kept = kept & (abs(expected) <= DTYPES[tensor.dtype].largest / 2)
    parts = [flat, written.positions[places], written.values[places], expected, error]
    flat, positions, actual, expected, error = parts if kept.all() else [part[kept] for part in parts]
    allowed = tolerance(bench.candidate.problem, tensor.name, expected, error)
    return Sample(tensor, flat, positions, actual, expected, error, allowed)


@memoised
def _as_laid_out(formula: Term) -> Term:
    """For its cost. A running total takes its terms anew for each of its lengths."""

    def for_each_length(total: Term) -> Term:
        if total.count.free <= total.body.free:
            return total
        return t.binder(total.op, total.variable, total.count, t.mul(total.body, t.to_real(total.count)))

    return reduce(lambda term, op: rewrite(term, op, for_each_length), (TermOp.SUM, TermOp.PRODOF), formula)


def _in_bulk(bench: Bench, inputs: Inputs, formula: Term, grid: dict[Term, Array], unit: float) -> Array:
    points = [coordinate.ravel() for coordinate in np.broadcast_arrays(*grid.values())]
    return Evaluation(inputs.read, bench.spend_on_the_formula, unit).at(formula, list(grid), points)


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
    if instance.cost(*element) > _MOST_OPERATIONS:
        return True
    index = {variable: np.int64(at) for variable, at in instance.index(*element).items()}
    steps = 50 + instance.cost(*element) // _OPERATIONS_PER_STEP
    for shift in harmless_shifts(instance.formulas[element[0]], index, inputs.read):
        bench.steps_left -= steps
        if not gap > _LEEWAY * shift:
            return True
    return False


def expected_at(inputs: Inputs, element: Element) -> float | None:
    """None if the formula is too costly there."""
    is_costly = inputs.instance.cost(*element) > _MOST_OPERATIONS
    return None if is_costly else inputs.instance.value(*element, inputs.read)


@dataclass(frozen=True)
class Sources:
    """Where in the float inputs one output element comes from."""

    direct: tuple[Element, ...]  # read on their own
    reduced: dict[str, Array]  # read by a reduction, in its order; of a costly formula, only the ends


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

    formula = instance.formulas[element[0]]
    if instance.cost(*element) > _MOST_OPERATIONS:
        formula = reduce(lambda term, op: rewrite(term, op, _at_its_ends), sorted(BINDERS), formula)
    evaluate(formula, {variable: np.int64(at) for variable, at in instance.index(*element).items()}, read)
    return Sources(tuple(dict.fromkeys(direct)), reduced)


def _at_its_ends(reduction: Term) -> Term:
    end = t.var(f"end {reduction.height}", lo=0, hi=1)
    body = substitute(reduction.body, {reduction.variable: t.mul(end, t.sub(reduction.count, 1))})
    return t.binder(reduction.op, end, 2, body)
