"""Making a problem file's module and inputs, with data only where they are small, and noting what each may hold."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tfe_trl.datasets_builder.pytorch.dataflow import COPIES, flatten, map_leaves
from tfe_trl.datasets_builder.pytorch.stand_ins import Dataless, needs_data, on_meta

Ends = tuple[float, float]

MOST_WITH_DATA = 2**16  # elements
DEVIATIONS = 6  # that a normal sample is taken to stay within
LEAST_SAMPLE = 2.0**-24  # of `torch.rand`, but for 0


def ends_of(tensor: torch.Tensor) -> Ends | None:
    """The least and the greatest of its finite elements, if it has data."""
    if isinstance(tensor, Dataless) or tensor.is_meta or tensor.is_complex() or not tensor.numel():
        return None
    lo, hi = (end.item() for end in tensor.detach().aminmax())
    return (lo, hi) if math.isfinite(hi - lo) else None


class Sampler(TorchDispatchMode):
    """Its bounds only choose default ranges, so a guess does no harm."""

    def __init__(self) -> None:
        super().__init__()
        self._ends: dict[int, tuple[Ends | None, Any]] = {}  # by storage, which is kept so that its id stays unique

    def ends(self, tensor: torch.Tensor) -> Ends | None:
        """Of all that the calls which made it may give; failing that, of what they gave."""
        return self._ends.get(_storage(tensor)._cdata, (None,))[0] or ends_of(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        ends = None if func.is_view else self._of_result(func, args, kwargs)
        written = args[0] if func._schema.is_mutable and isinstance(args[0], torch.Tensor) else None
        if written is not None and (func.__name__.startswith(("index", "masked", "scatter")) or written._is_view()):
            ends = _hull([ends, self.ends(written)])
        result = _computed(func, args, kwargs, written)
        if isinstance(result, torch.Tensor) and not func.is_view:
            self._ends[_storage(result)._cdata] = ends, _storage(result)
        return result

    def _of_result(self, func: Any, args: Any, kwargs: Any) -> Ends | None:
        name, arguments = func.overloadpacket.__name__.rstrip("_").removesuffix("_like"), func._schema.arguments
        named = {a.name: a.default_value for a in arguments} | dict(zip((a.name for a in arguments), args)) | kwargs  # noqa: B905
        tensors = [x for x in flatten((args, kwargs)) if isinstance(x, torch.Tensor)]
        match name:
            case "rand" | "bernoulli" | "_softmax":
                return 0, 1
            case "uniform":
                return named["from"], named["to"]
            case "randn" | "normal":
                mean, spread = named.get("mean", 0), DEVIATIONS * named.get("std", 1)
                return None if isinstance(mean + spread, torch.Tensor) else (mean - spread, mean + spread)
            case "randint" | "random" | "randperm":
                end = named.get("high") or named.get("to") or named.get("n")
                return (named.get("low") or named.get("from") or 0, end - 1) if isinstance(end, int) else None
            case "zeros" | "zero" | "ones":
                return (1, 1) if name == "ones" else (0, 0)
            case "copy" | "fill" | "full":
                return self.ends(args[1]) if isinstance(args[1], torch.Tensor) else (args[1], args[1])
            case "triu" | "tril":
                return _hull([self.ends(args[0]), (0, 0)])
            case _ if name in COPIES or name in ("cat", "stack", "repeat", "flip", "_unsafe_view"):
                return _hull(list(map(self.ends, tensors)))
        is_pointwise = torch.Tag.pointwise in func.tags and all(map(self.ends, tensors))
        return self._at_corners(func, args, kwargs, tensors) if is_pointwise else None

    def _at_corners(self, func: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Ends | None:
        probes = [(lo, min(max(lo, 0), hi), hi) for lo, hi in filter(None, map(self.ends, tensors))]
        corners = zip(*product(*probes), strict=True)
        columns = (torch.tensor(column).to(x.dtype) for column, x in zip(corners, tensors, strict=True))
        args, kwargs = map_leaves(lambda x: next(columns) if isinstance(x, torch.Tensor) else x, (args, kwargs))
        result = func(*args, **kwargs)
        return ends_of(result) if isinstance(result, torch.Tensor) else None


def _computed(func: Any, args: Any, kwargs: Any, written: torch.Tensor | None) -> Any:
    is_dataless = any(isinstance(x, Dataless) for x in flatten((args, kwargs)))
    if not is_dataless and (func.is_view or written is not None or needs_data(func)):
        return func(*args, **kwargs)
    if written is not None and torch.Tag.inplace_view not in func.tags:
        return written
    try:
        shapes = on_meta(func, args, kwargs)
    except RuntimeError:
        if is_dataless:
            raise
        return func(*args, **kwargs)
    if is_dataless or any(isinstance(x, torch.Tensor) and x.numel() > MOST_WITH_DATA for x in flatten(shapes)):
        return Dataless.of_each(shapes)
    return func(*args, **kwargs)


def _hull(parts: list[Ends | None]) -> Ends | None:
    known = [part for part in parts if part]
    return (min(lo for lo, _ in known), max(hi for _, hi in known)) if known else None


def _storage(tensor: torch.Tensor) -> Any:
    return (tensor.meta if isinstance(tensor, Dataless) else tensor).untyped_storage()
