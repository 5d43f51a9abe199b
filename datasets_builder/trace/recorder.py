"""Recording the aten operations of real code as it runs on the CPU, all in float64."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tfe_trl.datasets_builder.trace.graph import Op, Value, flatten, map_leaves
from tfe_trl.datasets_builder.trace.weights import LARGE, RandomPool

COMPUTED_COLUMNS = 16
HUGE = 2**23  # elements; a dozen tokens' logits stay below it


class Recorder(TorchDispatchMode):
    """Large weights are never multiplied out: a few columns of such a product are real, and the rest is random."""

    def __init__(self, pool: RandomPool) -> None:
        super().__init__()
        self.pool = pool
        self.values: list[Value] = []
        self.held_bytes = 0
        self.byte_limit = math.inf
        self.running = [""]  # the stack of module paths
        self._current: dict[int, tuple[torch.Tensor, Value]] = {}  # holding the tensor keeps its id unique
        self._sharing: dict[int, list[Value]] = defaultdict(list)  # by storage
        self._last_write: dict[int, Value] = {}

    def value(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._current:
            return self._add(tensor)
        value = self._current[id(tensor)][1]
        if value.data is tensor:
            return value
        write = self._last_write[_storage(tensor)]
        return self._add(tensor, Op("a write through another view", None, (value, write), {}, write.module))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.held_bytes > self.byte_limit:
            raise MemoryError(f"the recording has outgrown {self.byte_limit / 2**20:.0f} MB")
        # Modules cast to float32 and back; over the reals, that is nothing.
        args, kwargs = map_leaves(_widen, (args, kwargs or {}))
        name = func.overloadpacket.__name__
        positional, named = map_leaves(lambda x: self.value(x) if isinstance(x, torch.Tensor) else x, (args, kwargs))
        op = Op(name.rstrip("_"), func, positional, named, self.running[-1])
        written = kwargs.get("out", args[0] if name.endswith("_") and not name.endswith("__") else None)
        if isinstance(written, torch.Tensor) and self.pool.holds(written):
            result, stride = written, 0  # random already, and other tensors share its memory
        else:
            if isinstance(written, torch.Tensor):
                self._preserve(written)
            result, stride = self._run(func, name, args, kwargs) if written is None else (func(*args, **kwargs), 1)
        for slot, tensor in enumerate(flatten(result)):
            if isinstance(tensor, torch.Tensor):
                value = self._add(tensor, op, slot, stride)
                if tensor is written:
                    self._last_write[_storage(tensor)] = value
        return result

    def _run(self, func: Any, name: str, args: Any, kwargs: Any) -> tuple[Any, int]:
        if func.is_view or name == "embedding" or not self._is_costly(func, (args, kwargs)):
            return func(*args, **kwargs), 1
        if name in ("mm", "addmm"):
            *bias, left, right = args
            stride = -(-right.shape[1] // COMPUTED_COLUMNS)
            result = self.pool.fresh((left.shape[0], right.shape[1]))
            result[:, ::stride] = func(*(b[..., ::stride] for b in bias), left, right[:, ::stride], **kwargs)
            return result, stride
        shapes = func(*map_leaves(lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x, args), **kwargs)
        return map_leaves(self.pool.like, shapes), 0

    def _is_costly(self, func: Any, arguments: Any) -> bool:
        tensors = [x for x in flatten(arguments) if isinstance(x, torch.Tensor)]
        if torch.Tag.pointwise in func.tags and math.prod(np.broadcast_shapes(*(x.shape for x in tensors))) > HUGE:
            return True
        return any(x.is_floating_point() and x.numel() > (LARGE if self.pool.holds(x) else HUGE) for x in tensors)

    def _preserve(self, written: torch.Tensor) -> None:
        """Before an in-place operation, give the values that it would change a copy of their data."""
        values, self._sharing[_storage(written)] = self._sharing[_storage(written)], []
        for value in values:
            value.data = value.data.clone()
            self.held_bytes += value.data.nbytes

    def _add(self, tensor: torch.Tensor, op: Op | None = None, slot: int = 0, stride: int = 1) -> Value:
        value = Value(tensor, len(self.values), op, slot, stride)
        self.values.append(value)
        self._current[id(tensor)] = tensor, value
        if _storage(tensor) not in self._sharing:
            self.held_bytes += tensor.untyped_storage().nbytes()
        self._sharing[_storage(tensor)].append(value)
        return value


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _widen(argument: Any) -> Any:
    if isinstance(argument, torch.dtype) and argument.is_floating_point:
        return torch.float64
    return argument


def replay(value: Value, inputs: dict[Value, torch.Tensor], pool: RandomPool) -> Value:
    """The operation that made `value`, recorded again on other tensors."""
    assert value.op is not None
    args, kwargs = map_leaves(lambda x: inputs[x] if isinstance(x, Value) else x, (value.op.args, value.op.kwargs))
    with Recorder(pool) as recorder:
        result = value.op.function(*args, **kwargs)
    return recorder.value(list(flatten(result))[value.slot])
