"""Searches for inputs on which a kernel, read over the reals, is another function than the spec."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain, takewhile

import numpy as np

from tfe_trl.terms.evaluate import Array
from tfe_trl.terms.opcodes import Opcode
from tfe_trl.verifier.refute.bench import Aim, Bench
from tfe_trl.verifier.refute.comparison import Sample, is_harmless, samples
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.verifier.refute.findings import Finding
from tfe_trl.verifier.refute.formats import roundoff
from tfe_trl.verifier.refute.instance import Inputs, Recipe
from tfe_trl.verifier.refute.lanewise import Arithmetic
from tfe_trl.verifier.refute.numerics import check_accuracy, with_fewer_pokes
from tfe_trl.verifier.refute.recipes import Recipes
from tfe_trl.verifier.refute.tile_interpreter import Interpreter
from tfe_trl.verifier.refute.tolerance import HARMLESS_GAP

_JITTER_WEIGHT = 8  # what jitter changes is taken off a gap so many times
_MOST_STEPS = 32  # of a formula: a gap this many times less than its error is harmless
_VISIBLE_ROUNDINGS = 12  # a gap of so many roundings shows on a GPU
_SHARPENING_STEPS = 60_000
_JUMPS = frozenset({Opcode.FPTOSI, Opcode.FPTOUI, Opcode.FLOOR, Opcode.CEIL, Opcode.REMF})


class MismatchSearch:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.readings = bench, dict(bench.attempt.readings)
        self.exact = self._interpreter(Arithmetic(True, self.readings))
        ops = [*bench.dependencies.whole.ops, *(bench.past.ops if bench.past else ())]
        # Such kernels can rely on rounding, so only a gap that a GPU would show counts.
        self.jumps = any(op.name in _JUMPS or op.takes_bits_of_float for op in ops)
        self.compares = any(op.name is Opcode.CMPF for op in ops)

    def search(self, trials: Iterable[tuple[Aim, Recipe]]) -> Finding | None:
        """A mismatch, or a NaN that was met on the way."""
        for aim, recipe in trials:
            if self.bench.steps_left <= 0:
                break
            if finding := self._check(aim, recipe):
                finding = finding if _is_visible(finding) else self._sharpened(aim, finding)
                return with_fewer_pokes(finding, lambda recipe: self._check(aim, recipe, visible_only=True))  # noqa: B023
        return None

    def _sharpened(self, aim: Aim, finding: Finding) -> Finding:
        """The same fault on inputs where a GPU would show it, if there are any."""
        stop = self.bench.steps_left - _SHARPENING_STEPS
        usual = takewhile(lambda _: self.bench.steps_left > stop, Recipes(self.bench, aim))
        aim = replace(aim, element=finding.element)
        for recipe in chain(usual, Recipes(self.bench, aim).needles()):
            if self.bench.steps_left <= 0:
                break
            if (better := self._check(aim, recipe, visible_only=True)) and better.breach is finding.breach:
                return better
        return finding

    def _check(self, aim: Aim, recipe: Recipe, visible_only: bool = False) -> Finding | None:
        inputs = Inputs(aim.instance, recipe)
        trace = self.bench.run(self.exact, aim, inputs)
        if trace is None:
            return None
        with np.errstate(all="ignore"):
            found = samples(self.bench, aim, inputs, trace, exact=True)
            for sample in found:
                if finding := self._confirmed(aim, inputs, sample, visible_only or self.jumps):
                    return finding
        if visible_only or all(np.isfinite(sample.actual).all() for sample in found):
            return None
        return check_accuracy(self.bench, aim, recipe)

    def _confirmed(self, aim: Aim, inputs: Inputs, sample: Sample, visible_only: bool) -> Finding | None:
        gap, size = abs(sample.actual - sample.expected), abs(sample.expected)
        stored = roundoff(self.bench.candidate.outputs[sample.tensor.name].dtype)
        unit = roundoff(self.bench.candidate.problem.dtype) if self.jumps or self.compares else stored
        rounding = _VISIBLE_ROUNDINGS * max(unit, 2.0**-16) * (size + size.max() / 4096)
        if unit < 2.0**-16 and not (self.jumps or self.compares):  # fp32 rounds far more finely than is harmless
            rounding = np.minimum(rounding, sample.error + HARMLESS_GAP)
        visible = gap > rounding + 1e-30
        unexplained = np.where(np.isfinite(gap) & (visible | (not visible_only)), gap, 0.0)
        unexplained = self._beyond_harmless(inputs, sample, unexplained - HARMLESS_GAP)
        for interpreter in self._jittered:
            if not (unexplained > 0).any():
                return None
            jittered = sample.stored_by(self.bench.run(interpreter, aim, inputs, confirms=True))
            unexplained -= _JITTER_WEIGHT * abs(jittered - sample.actual)
        real = unexplained > 0
        if (self.jumps or self.compares) and (real & visible).any():
            faithful = sample.stored_by(self.bench.run(self.bench.faithful, aim, inputs, confirms=True))
            real &= visible & (abs(faithful - sample.expected) > gap / 2)
        if not real.any():
            return None
        real = real & visible if (real & visible).any() else real
        at = int(np.where(real, gap / (sample.tolerance + gap / 64), -1).argmax())
        tolerance = max(gap[at], rounding[at] + 1e-30) / (2 if visible[at] else 1)
        clause = "{} is {} even in exact arithmetic, but the spec gives {}"
        return sample.finding(Breach.WRONG_VALUE, at, aim, inputs, clause, tolerance)

    def _beyond_harmless(self, inputs: Inputs, sample: Sample, gap: Array) -> Array:
        """Positive where a gap is more than harmless. The error counts one at every step, so it may be too much."""
        beyond = gap - sample.error
        if (beyond > 0).any():
            return beyond
        nearness = np.nan_to_num(gap / np.minimum(sample.error, abs(sample.expected) + gap))
        at = int(np.where(gap > 0, nearness, 0).argmax())
        element = sample.tensor.name, int(sample.flat[at])
        if gap[at] > 0 and nearness[at] > 1 / _MOST_STEPS and not is_harmless(self.bench, inputs, element, gap[at]):
            beyond[at] = gap[at]
        return beyond

    @cached_property
    def _jittered(self) -> list[Interpreter]:
        return [self._interpreter(Arithmetic(True, self.readings, seed)) for seed in (1, 2)]

    def _interpreter(self, arithmetic: Arithmetic) -> Interpreter:
        return self.bench.interpreter(self.bench.dependencies.whole, arithmetic)


def _is_visible(finding: Finding) -> bool:
    if finding.actual is None or finding.expected is None or finding.tolerance is None:
        return True
    return not abs(finding.actual - finding.expected) <= finding.tolerance
