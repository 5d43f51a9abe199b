"""Searches for inputs on which a kernel, run in the real dtypes, is past its tolerance."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from tfe_trl.terms.evaluate import Array
from tfe_trl.verifier.refute.bench import Aim, Bench
from tfe_trl.verifier.refute.comparison import Sample, samples, sources_of
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.verifier.refute.findings import Finding
from tfe_trl.verifier.refute.instance import Inputs, Recipe
from tfe_trl.verifier.refute.tile_interpreter import Interpreter

_STEPS_FOR_A_SURER_WITNESS = 100_000


def in_turns(recipes: Mapping[Aim, Iterable[Recipe]]) -> Iterator[tuple[Aim, Recipe]]:
    """Every aim's first recipe, then every aim's second, and so on."""
    for turn in zip_longest(*recipes.values()):
        yield from ((aim, recipe) for aim, recipe in zip(recipes, turn, strict=True) if recipe is not None)


def find_inaccuracy(bench: Bench, trials: Iterable[tuple[Aim, Recipe]]) -> Finding | None:
    """In the arithmetic that the compiler usually makes, and if possible on inputs that fail in the other too."""
    usual, stop = None, 0
    for aim, recipe in trials:
        if finding := check_accuracy(bench, aim, recipe, [bench.fused]):
            aim = replace(aim, element=finding.element)
            in_both = partial(check_accuracy, bench, aim, interpreters=[bench.fused, bench.faithful])
            if surer := in_both(recipe):
                return with_fewer_pokes(surer, in_both)
            if usual is None:
                usual, stop = finding, max(0, bench.steps_left - _STEPS_FOR_A_SURER_WITNESS)
        if bench.steps_left <= stop:
            break
    return usual


def check_accuracy(bench: Bench, aim: Aim, recipe: Recipe, interpreters: Sequence[Interpreter] = ()) -> Finding | None:
    """An element that is past its tolerance in all of `interpreters`, or else in the faithful one."""
    inputs = Inputs(aim.instance, recipe)
    first, *others = (bench.run(interpreter, aim, inputs) for interpreter in interpreters or [bench.faithful])
    for sample in samples(bench, aim, inputs, first) if first and all(others) else ():
        results = [sample.actual, *map(sample.stored_by, others)]
        excess = np.min([_excess(sample, actual) for actual in results], axis=0)
        at = int(excess.argmax())
        if excess[at] > 1:
            cause = (
                f"and rounding explains only {sample.tolerance[at]:.2g} of that, so a step loses precision or range"
                if np.isfinite(sample.actual[at])
                else "so a step overflows, divides zero by zero or subtracts infinities"
            )
            clause = "{} comes out as {} where the spec gives {}, " + cause
            return sample.finding(Breach.INACCURATE, at, aim, inputs, clause, sample.tolerance[at])
    return None


def _excess(sample: Sample, actual: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(actual), abs(actual - sample.expected) / sample.tolerance, np.inf)


def with_fewer_pokes(finding: Finding, check: Callable[[Recipe], Finding | None]) -> Finding:
    """The same failure with only the pokes that the failing element reads directly, if those are enough."""
    recipe = finding.inputs.recipe
    if len(recipe.pokes) < 2 or finding.element is None:
        return finding
    direct = sources_of(finding.inputs, finding.element).direct
    kept = tuple(poke for poke in recipe.pokes if poke[:2] in direct or isinstance(poke[2], int))
    simpler = check(Recipe(recipe.draws, kept)) if len(kept) < len(recipe.pokes) else None
    return simpler if simpler is not None and simpler.breach is finding.breach else finding
