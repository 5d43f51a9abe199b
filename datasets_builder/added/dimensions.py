"""Reading `dynamic_shapes`, as `torch.export` takes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.export import Dim

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.spec.encoding import INT32_MAX
from tfe_trl.spec.keys import did_you_mean
from tfe_trl.spec.problem import Dimension
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term

DEFAULT_END = 65536  # of a `Dim` with no `max`, unless the example is larger


class FreeAxes:
    """A task is timed at its examples' sizes. Raises Untraceable."""

    def __init__(self, arguments: Mapping[str, Any], dynamic_shapes: Any) -> None:
        self.domains: dict[str, Dimension] = {}
        self._extents: dict[tuple[str | None, int], Term] = {}
        if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(arguments):
            dynamic_shapes = dict(zip(arguments, dynamic_shapes, strict=True))
        if not isinstance(dynamic_shapes, Mapping | None):
            raise Untraceable("its dynamic shapes must be a dict by argument, or a tuple with an item for each")
        for name, axes in (dynamic_shapes or {}).items():
            if name not in arguments:
                raise Untraceable(f"it has no argument {name}{did_you_mean(str(name), arguments, '')}")
            if axes is not None:
                self._read(name, arguments[name], dict(enumerate(axes)) if isinstance(axes, tuple | list) else axes)
        self.domains = dict(sorted(self.domains.items()))

    def shape(self, argument: str | None, tensor: torch.Tensor) -> tuple[Term, ...]:
        return tuple(self._extents.get((argument, axis), t.integer(n)) for axis, n in enumerate(tensor.shape))

    def _read(self, name: str, tensor: Any, axes: Any) -> None:
        if not isinstance(tensor, torch.Tensor) or not isinstance(axes, Mapping):
            raise Untraceable(f"only a tensor has a dynamic shape, such as {{0: Dim('M', max=4096)}}; see {name}")
        for axis, dim in axes.items():
            if axis not in range(-tensor.ndim, tensor.ndim):
                raise Untraceable(f"{name} has no axis {axis!r}")
            if isinstance(dim, Dim):
                self._extents[name, axis % tensor.ndim] = self._extent(
                    dim, tensor.shape[axis], f"axis {axis} of {name}"
                )
            elif not (dim is None or dim is Dim.STATIC or dim == tensor.shape[axis]):
                raise Untraceable(f"axis {axis} of {name} needs a named Dim, such as Dim('M', max=4096), not {dim!r}")

    def _extent(self, dim: Any, example: int, place: str) -> Term:
        root, scale, offset = (dim.root, dim.fn(1) - dim.fn(0), dim.fn(0)) if hasattr(dim, "root") else (dim, 1, 0)
        name, (size, rest) = root.__name__.upper(), divmod(example - offset, scale)
        lo, hi = max(1, int(root.min)), int(root.max) if root.max <= INT32_MAX else max(DEFAULT_END, size)
        if rest or not lo <= size <= hi:
            raise Untraceable(
                f"{place} has the size {example}, which {dim.__name__} with {name} in {lo}..{hi} cannot be"
            )
        if self.domains.setdefault(name, Dimension(lo, hi, size)) != Dimension(lo, hi, size):
            raise Untraceable(f"{name} has another size or other limits at {place} than before")
        return t.add(t.mul(scale, t.var(name)), offset)
