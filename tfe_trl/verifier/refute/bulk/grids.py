"""Scattered points as open grids, on which a row's work is shared."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfe_trl.terms.evaluate import Array
from tfe_trl.verifier.refute.faults import Undecided

_ROOM = 1 << 19  # elements of one array; larger ones fall out of the processor's cache
_ROOM_FOR_ONE_POINT = 1 << 22
_SPARSEST = 4  # places of a grid for each point


class Crowded(Exception):
    """An array would take more room than it was given."""


def distinct(coordinates: Array) -> Array:
    lowest = coordinates.min()
    span = coordinates.max() - lowest + 1
    if span > 8 * len(coordinates):
        return np.unique(coordinates)
    present = np.zeros(span, bool)
    present[coordinates - lowest] = True
    return np.flatnonzero(present) + lowest


def at_points(compute: Callable[[Sequence[Array], int], Sequence[Array]], points: Sequence[Array]) -> Array:
    """A row for each result of `compute`, which takes an open grid and the room for an array, and may be `Crowded`.

    `points` has an array for each coordinate.
    """
    axes = [distinct(coordinate) for coordinate in points]
    if math.prod(map(len, axes)) <= _SPARSEST * len(points[0]):
        places = np.zeros(len(points[0]), np.int64)
        for axis, coordinate in zip(axes, points, strict=True):
            if len(axis) > 1:
                is_dense = axis[-1] - axis[0] < len(axis)
                places = places * len(axis) + (coordinate - axis[0] if is_dense else np.searchsorted(axis, coordinate))
        whole = _on_grid(compute, axes)
        return whole.reshape(len(whole), -1).take(places, axis=1)
    axis, coordinate = next(pair for pair in zip(axes, points, strict=True) if len(pair[0]) > 1)
    is_low = coordinate < axis[len(axis) // 2]
    low, high = (at_points(compute, [each[half] for each in points]) for half in (is_low, ~is_low))
    results = np.empty((len(low), len(is_low)))
    results[:, is_low], results[:, ~is_low] = low, high
    return results


def _on_grid(compute: Callable[[Sequence[Array], int], Sequence[Array]], axes: Sequence[Array]) -> Array:
    shape = tuple(map(len, axes))
    try:
        results = compute(np.ix_(*axes), _ROOM if max(shape) > 1 else _ROOM_FOR_ONE_POINT)
        return np.stack([np.broadcast_to(result, shape) for result in results])
    except Crowded:
        if max(shape) == 1:
            raise Undecided("one element of a formula takes too much memory") from None
    at = shape.index(max(shape))
    halves = ([*axes[:at], half, *axes[at + 1 :]] for half in np.array_split(axes[at], 2))
    return np.concatenate([_on_grid(compute, half) for half in halves], axis=1 + at)
