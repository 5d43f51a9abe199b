"""The result of one library call on one set of inputs, worked out as far as it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tfe_trl.spec.solution import Call
from tfe_trl.terms.evaluate import Array
from tfe_trl.verifier.refute.bulk.evaluation import Evaluation
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Instance

_PAGE = 1 << 13  # elements, which cost about what it does to start
_ASKED_BEFORE_PAGING = 2
_MOST_PAGES_AT_ONCE, _MOST_PAGES = 64, 512
_ELEMENTS_PER_STEP = 128


class Called:
    """A loop asks for a little at a time. So once it has, whole pages are worked out and kept, if `pages` may be."""

    def __init__(
        self,
        call: Call,
        instance: Instance,
        before: Callable[[str, Array], tuple[Array, Array]],
        spend: Callable[[int], None],
        pages: bool,
    ) -> None:
        self._variables, self._formula = call.index, instance.candidate.bind(call.value, instance.shape)
        self._tensors, self._tensor = instance.tensors, instance.tensors[call.tensor]
        self._before, self._spend, self._evaluation = before, spend, Evaluation(self._read, spend)
        self._page, self._may_page, self._asked = _page_size(self._tensor.shape), pages, 0
        self._pages: dict[int, Array] = {}

    def take(self, flat: Array) -> Array:
        self._spend(flat.size // _ELEMENTS_PER_STEP)
        self._asked += 1
        if not self._may_page or self._asked <= _ASKED_BEFORE_PAGING or flat.size > 8 * _PAGE:
            return self._computed(flat)
        numbers, which = np.unique(flat // self._page, return_inverse=True)
        if len(numbers) > _MOST_PAGES_AT_ONCE:
            return self._computed(flat)
        if len(self._pages) > _MOST_PAGES:
            self._pages.clear()
        if new := [number for number in numbers.tolist() if number not in self._pages]:
            elements = np.array(new)[:, None] * self._page + np.arange(self._page)
            self._pages.update(zip(new, self._computed(elements.ravel()).reshape(elements.shape), strict=True))
        pages = [self._pages[number] for number in numbers.tolist()]
        return (pages[0] if len(pages) == 1 else np.concatenate(pages)).take(which * self._page + flat % self._page)

    def _computed(self, flat: Array) -> Array:
        self._spend(flat.size // _ELEMENTS_PER_STEP)
        return self._evaluation.at(self._formula, self._variables, self._tensor.unflatten(flat))[0]

    def _read(self, name: str, index: tuple[Array, ...]) -> Array:
        tensor = self._tensors[name]  # a padded window asks about places outside it
        inside = tuple(np.clip(i, 0, n - 1) for i, n in zip(index, tensor.shape, strict=True))
        where = np.asarray(tensor.flatten(inside))
        values, missing = self._before(name, where.ravel())
        if missing.any():
            raise Undecided("the library is given an element that is not written")
        return values.reshape(where.shape)


def _page_size(shape: Sequence[int]) -> int:
    """Whole axes and an even share of the next, so that a page is a grid."""
    size = 1
    for extent in reversed(shape):
        share = next(n for n in range(min(extent, _PAGE // size), 0, -1) if extent % n == 0)
        size *= share
        if share < extent:
            break
    return size
