"""Reading `dynamic_shapes`, as `torch.export` takes them, and the shapes to time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim

from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.spec.encoding import INT32_MAX
from tfe_trl.spec.keys import did_you_mean
from tfe_trl.spec.problem import MAX_TIMING_SHAPES, Dimension
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Term

DEFAULT_END = 65536  # of a `Dim` with no `max`, unless the example is larger


class FreeAxes:
    """A task's first timing shape is that of its examples. Raises Untraceable."""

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


def with_timing_shapes(domains: Mapping[str, Dimension], shapes: Any) -> dict[str, Dimension]:
    """By default the examples' sizes and smaller, odd ones, so that a fast path for one shape does not win."""
    examples = {name: dimension.timing for name, dimension in domains.items()}
    if shapes is None:
        shapes = [{}, {name: min(max(d.timing * 5 // 8 | 1, d.lo), d.hi) for name, d in domains.items()}]
    is_listed = isinstance(shapes, tuple | list) and all(isinstance(shape, Mapping) for shape in shapes)
    if not is_listed or not 1 <= len(shapes) <= MAX_TIMING_SHAPES:
        raise Untraceable(f"its timing shapes must be a list of 1 to {MAX_TIMING_SHAPES} dicts, such as {{'M': 128}}")
    shapes = [examples | {str(name).upper(): size for name, size in shape.items()} for shape in shapes]
    for name, size in (item for shape in shapes for item in shape.items()):
        if name not in domains:
            raise Untraceable(f"it has no free dimension {name} to time{did_you_mean(name, domains, '')}")
        if type(size) is not int or not domains[name].lo <= size <= domains[name].hi:
            raise Untraceable(f"{name} cannot be timed at {size!r}, outside {domains[name].lo}..{domains[name].hi}")
    columns = zip(*dict.fromkeys(tuple(shape.values()) for shape in shapes), strict=True)
    return {n: replace(domains[n], timing=x[0], also_timed=x[1:]) for n, x in zip(domains, columns, strict=True)}
