"""Code that is recorded in float64 is told the dtypes that its tensors would have if it ran in bf16."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tfe_trl.datasets_builder.pytorch.dataflow import OVERWRITTEN, AtenOp, Value, flatten, map_leaves

NARROW, WIDE, RECORDED = torch.bfloat16, torch.float32, torch.float64
_DTYPE: Any = torch.Tensor.dtype
_CASTS = {torch.Tensor.to, torch.Tensor.type, torch.Tensor.type_as}
_FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor}
_NAMED_CASTS = {torch.Tensor.bfloat16: NARROW, torch.Tensor.float: WIDE, torch.Tensor.double: WIDE}


def gives_narrow(op: AtenOp, arguments: Any) -> bool:
    """By the dtype among its `arguments`, else by type promotion. Torch's own code asks for float64 to keep a dtype."""
    asked = [x for x in flatten(arguments) if isinstance(x, torch.dtype) and x is not RECORDED]
    if asked:
        return asked == [NARROW]
    floats = [x for x in op.inputs if x.data.is_floating_point() or x.data.is_complex()]
    floats = [x for x in floats if x.kind != "scalar_tensor"]  # what torch makes of a Python number
    deciding = [x for x in floats if x.shape] or floats
    return bool(deciding) and all(x.is_narrow for x in deciding)


class NominalDtypes(TorchFunctionMode):
    """Answers `x.dtype`, and makes each cast between nominal dtypes an operation, which in float64 it would not be.

    A call of torch, such as `rms_norm`, counts as fused: it rounds only its results, whatever it is made of here.
    """

    def __init__(self, values: Sequence[Value], is_narrow: Callable[[torch.Tensor], bool]) -> None:
        super().__init__()
        self._values, self._is_narrow = values, is_narrow

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _DTYPE.__get__:
            return self._dtype(args[0])
        kwargs = kwargs or {}
        if func in _FROM_DATA:  # which would round their numbers before the recorder sees them
            dtype = kwargs.get("dtype") or (self._dtype(args[0]) if func is torch.Tensor.new_tensor else None)
            if dtype in (NARROW, WIDE):
                func, args, kwargs = torch.Tensor.to, (func(*args, **kwargs | {"dtype": RECORDED}), dtype), {}
        if func in _NAMED_CASTS:
            func, args = torch.Tensor.to, (*args, _NAMED_CASTS[func])
        if func in _CASTS:
            func = torch.Tensor.to if func is torch.Tensor.type_as else func
            args, kwargs = self._cast(args[0], args[1:], kwargs)
        elif any(x is RECORDED for x in (*args, *kwargs.values())):
            args, kwargs = map_leaves(_as_nominal, (args, kwargs))
        start = len(self._values)
        result = func(*args, **kwargs)
        if made := [value for value in self._values[start:] if value.op and value.kind != OVERWRITTEN]:
            seen = {id(x) for x in flatten((result, args, kwargs))}
            for value in made:
                value.is_narrow &= id(value.data) in seen
        return result

    def _dtype(self, tensor: torch.Tensor) -> torch.dtype:
        if tensor.dtype is not RECORDED:
            return tensor.dtype
        return NARROW if self._is_narrow(tensor) else WIDE

    def _cast(self, source: torch.Tensor, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The arguments with which `source.to` copies just when it would in the model."""

        def target(argument: Any) -> Any:
            argument = self._dtype(argument) if isinstance(argument, torch.Tensor) else _as_nominal(argument)
            return source.dtype if argument is self._dtype(source) else argument

        named = {"dtype" if name in ("other", "tensor") else name: target(x) for name, x in kwargs.items()}
        return (source, *map(target, args)), named


def _as_nominal(argument: Any) -> Any:
    return WIDE if argument is RECORDED else argument


@contextmanager
def in_float64() -> Iterator[None]:
    """New tensors are float64, and so are the limits of the model's dtype, which no formula may take for constants."""
    default, finfo = torch.get_default_dtype(), torch.finfo
    torch.set_default_dtype(RECORDED)
    vars(torch)["finfo"] = lambda dtype=RECORDED: finfo(RECORDED if dtype is NARROW else dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(default)
        vars(torch)["finfo"] = finfo
