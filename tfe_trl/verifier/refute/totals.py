"""Atomics in a replay: what the programs bring to each element, and the total that one order of them gives."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tfe_trl.terms.accuracy import FLUSHED
from tfe_trl.terms.evaluate import Array
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.formats import round_to
from tfe_trl.verifier.refute.lanewise import Arithmetic


def stretches(elements: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each run of neighbours among ascending elements."""
    for part in np.split(elements, np.flatnonzero(np.diff(elements) > 1) + 1) if elements else ():
        yield int(part[0]), int(part[-1])


def totals(old: Array, addends: Sequence[Sequence[float]], dtype: str, arithmetic: Arithmetic) -> Array:
    """Each element takes its addends in turn. The GPU rounds to the tensor's dtype, and flushes fp32's subnormals."""

    def kept(values: Array) -> Array:
        if arithmetic.exact:
            return values
        return values * (abs(values) >= FLUSHED) if dtype == "f32" else round_to(values, dtype)

    values, counts = old.copy(), np.array([len(each) for each in addends])
    with np.errstate(all="ignore"):
        for turn in range(counts.max(initial=0)):
            (live,) = np.nonzero(counts > turn)
            values[live] = kept(kept(values[live]) + kept(np.array([addends[int(at)][turn] for at in live], old.dtype)))
    return values


def extrema(old: Array, entrants: Sequence[Sequence[float]], is_least: bool) -> Array:
    """By their bits, as the GPU takes them: −0 is less than 0, and nothing is rounded or flushed."""
    rivals = [[first, *others] for first, others in zip(old.tolist(), entrants, strict=True)]
    if any(math.isnan(value) for each in rivals if each[1:] for value in each):
        raise Undecided("an atomic meets a NaN, whose sign decides whether it is kept")
    best = min if is_least else max
    return np.array([best(each, key=lambda value: (value, math.copysign(1, value))) for each in rivals], old.dtype)
