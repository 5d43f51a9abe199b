"""Tensors with a shape and no data, on which a model's code can run at any length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tfe_trl.datasets_builder.trace.graph import map_leaves


class NoData(RuntimeError):
    """A run on hollow tensors cannot go on, though a real one could."""


class Hollow(torch.Tensor):
    """It says that it is on the CPU, so that the small tensors made for its device keep their data."""

    meta: torch.Tensor
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, meta: torch.Tensor) -> Any:
        hollow: Any = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device=torch.device("cpu")
        )
        hollow.meta = meta
        return hollow

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return hollowed(on_meta(func, args, kwargs or {}))

    def tolist(self) -> Any:
        raise NoData("it reads the values of a tensor")


def blank(shape: Sequence[int], dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return Hollow(torch.empty(tuple(shape), dtype=dtype, device="meta"))


def hollowed(results: Any) -> Any:
    return map_leaves(lambda x: Hollow(x) if isinstance(x, torch.Tensor) else x, results)


def needs_data(func: Any) -> bool:
    """Whether even the shape of its result does. `index` does only with a mask, and then says so itself."""
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return func.overloadpacket.__name__ not in ("index", "repeat_interleave") and not tags.isdisjoint(func.tags)


def on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The results of an aten operation, as shapes alone."""
    if needs_data(func):
        raise NoData("it reads the values of a tensor")
    args, kwargs = map_leaves(_meta, (args, kwargs))
    if any(argument.name == "device" for argument in func._schema.arguments):
        kwargs["device"] = torch.device("meta")
    try:
        return func(*args, **kwargs)
    except NotImplementedError as error:
        raise NoData(str(error)) from None


def _meta(argument: Any) -> Any:
    if isinstance(argument, Hollow):
        return argument.meta
    return argument.to("meta") if isinstance(argument, torch.Tensor) else argument
