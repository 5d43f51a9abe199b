"""Atomic additions in a replay: what the programs add to each element, and the total that one order of them gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tfe_trl.terms.accuracy import FLUSHED
from tfe_trl.terms.evaluate import Array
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
