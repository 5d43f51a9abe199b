"""The test half of the numerics obligation: runs in the real dtypes, on hard inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest

import numpy as np

from tfe_trl.verifier.refute.bench import Aim, Bench
from tfe_trl.verifier.refute.comparison import samples, sources_of
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.verifier.refute.findings import Finding
from tfe_trl.verifier.refute.instance import Inputs, Recipe


def in_turns(recipes: Mapping[Aim, Iterable[Recipe]]) -> Iterator[tuple[Aim, Recipe]]:
    """Every aim's first recipe, then every aim's second, and so on."""
    for turn in zip_longest(*recipes.values()):
        yield from ((aim, recipe) for aim, recipe in zip(recipes, turn, strict=True) if recipe is not None)


def find_inaccuracy(bench: Bench, trials: Iterable[tuple[Aim, Recipe]]) -> Finding | None:
    for aim, recipe in trials:
        if finding := check_accuracy(bench, aim, recipe):
            return with_fewer_pokes(finding, lambda recipe: check_accuracy(bench, aim, recipe))  # noqa: B023
        if bench.steps_left <= 0:
            break
    return None


def check_accuracy(bench: Bench, aim: Aim, recipe: Recipe) -> Finding | None:
    inputs = Inputs(aim.instance, recipe)
    trace = bench.run(bench.faithful, aim, inputs)
    for sample in samples(bench, aim, inputs, trace) if trace else ():
        with np.errstate(all="ignore"):
            tolerance = sample.tolerance
            excess = np.where(np.isfinite(sample.actual), abs(sample.actual - sample.expected) / tolerance, np.inf)
        at = int(excess.argmax())
        if excess[at] > 1:
            cause = (
                f"and rounding explains only {tolerance[at]:.2g} of that, so a step loses precision or range"
                if np.isfinite(sample.actual[at])
                else "so a step overflows, divides zero by zero or subtracts infinities"
            )
            clause = "{} comes out as {} where the spec gives {}, " + cause
            return sample.finding(Breach.INACCURATE, at, aim, inputs, clause, tolerance[at])
    return None


def with_fewer_pokes(finding: Finding, check: Callable[[Recipe], Finding | None]) -> Finding:
    """The same failure with only the pokes that the failing element reads directly, if those are enough."""
    recipe = finding.inputs.recipe
    if len(recipe.pokes) < 2 or finding.element is None:
        return finding
    direct = sources_of(finding.inputs, finding.element).direct
    kept = tuple(poke for poke in recipe.pokes if poke[:2] in direct or isinstance(poke[2], int))
    simpler = check(Recipe(recipe.draws, kept)) if len(kept) < len(recipe.pokes) else None
    return simpler if simpler is not None and simpler.breach is finding.breach else finding
