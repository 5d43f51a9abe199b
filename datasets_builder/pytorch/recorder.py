"""Recording the aten operations of real code as it runs on the CPU, all in float64."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tfe_trl.datasets_builder.pytorch.dataflow import COPIES, OVERWRITTEN, AtenOp, Value, cone, flatten, map_leaves
from tfe_trl.datasets_builder.pytorch.nominal_dtypes import NominalDtypes, gives_narrow, in_float64
from tfe_trl.datasets_builder.pytorch.stand_ins import LARGE, Dataless, NoData, RandomPool, needs_data, on_meta

FEWEST_TOKENS = 7  # of a short run
COMPUTED_COLUMNS = 16
HUGE = 2**23 - 1  # elements; a dozen tokens' logits stay below it
BYTE_LIMIT = 3 * 2**29  # of one run's tensors; layers past it are reported, so that no model exhausts the memory
MOST_STEPS = 600  # of one layer in a long run


@dataclass
class Run:
    """What some code computed. Its free dimensions have lengths that divide no other size, and so can be told."""

    tokens: int
    spare_length: int  # for a second free dimension
    recorder: Recorder

    def __post_init__(self) -> None:
        self.pool, self.values = self.recorder.pool, self.recorder.values
        self.is_dataless = isinstance(self.recorder, DatalessRecorder)

    @cached_property
    def content(self) -> set[Value]:
        """The values on which the code must not branch."""
        return set(self.values)

    def fresh(self, *shape: int) -> torch.Tensor:
        """An input for the run, or for a part of it that is recorded again."""
        return Dataless.of_shape(shape) if self.is_dataless else self.pool.fresh(shape)


class Recorder(TorchDispatchMode):
    """Large weights are never multiplied out: a few columns of such a product are real, and the rest is random."""

    def __init__(self, pool: RandomPool, narrow: Container[torch.Tensor] = frozenset()) -> None:
        super().__init__()
        self.pool = pool
        self._narrow = narrow  # the weights and buffers that have the model's dtype
        self.values: list[Value] = []
        self.decisions: list[AtenOp] = []  # those that hand a tensor's value to Python
        self.held_bytes = 0
        self.is_limited = False
        self.running = [""]  # the stack of module paths
        self._current: dict[int, tuple[torch.Tensor, Value]] = {}  # holding the tensor keeps its id unique
        self._sharing: dict[int, list[Value]] = defaultdict(list)  # by storage
        self._last_write: dict[int, Value] = {}

    def value(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._current:
            return self._add(tensor, self._is_narrow(tensor))
        value = self._current[id(tensor)][1]
        if value.data is tensor:
            return value
        write = self._last_write[_storage(tensor)]
        return self._add(tensor, value.is_narrow, AtenOp(OVERWRITTEN, None, (value, write), {}, write.module))

    def _is_narrow(self, tensor: torch.Tensor) -> bool:
        return self._current[id(tensor)][1].is_narrow if id(tensor) in self._current else tensor in self._narrow

    def run(self, code: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with in_float64(), torch.no_grad(), self, NominalDtypes(self.values, self._is_narrow):
            return code(*args, **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.is_limited:
            self._check_limit()
        as_called = args, kwargs or {}
        args, kwargs = map_leaves(widen, as_called)  # over the reals, a cast is nothing
        name = func.overloadpacket.__name__
        if name == "polar":  # so that the cosines and sines are values of their own
            with self:
                return torch.complex(args[0] * args[1].cos(), args[0] * args[1].sin())
        positional, named = map_leaves(lambda x: self.value(x) if isinstance(x, torch.Tensor) else x, (args, kwargs))
        op = AtenOp(name.rstrip("_"), func, positional, named, self.running[-1])
        written = kwargs.get("out", args[0] if name.endswith("_") and not name.endswith("__") else None)
        if isinstance(written, torch.Tensor) and self.pool.holds(written):
            result, stride = written, 0  # random already, and other tensors share its memory
        else:
            if isinstance(written, torch.Tensor):
                self._preserve(written)
            if written is None:
                result, stride = self._compute(func, name, args, kwargs)
            elif _any_dataless(args, kwargs):
                on_meta(func, args, kwargs)  # for its check of the shapes
                result, stride = written, 0
            else:
                result, stride = func(*args, **kwargs), 1
        if isinstance(result, bool | int | float) and op.inputs:
            self.decisions.append(op)
        is_narrow = self._is_narrow(written) if isinstance(written, torch.Tensor) else gives_narrow(op, as_called)
        for slot, tensor in enumerate(flatten(result)):
            if isinstance(tensor, torch.Tensor):
                value = self._add(tensor, is_narrow and tensor.is_floating_point(), op, slot, stride)
                if tensor is written:
                    self._last_write[_storage(tensor)] = value
        return result

    def limit(self) -> None:
        """From now until `is_limited` is cleared, an operation past the limit raises."""
        self.is_limited = True

    def _check_limit(self) -> None:
        if self.held_bytes > BYTE_LIMIT:
            raise MemoryError(f"the recording has outgrown {BYTE_LIMIT / 2**20:.0f} MB")

    def _compute(self, func: Any, name: str, args: Any, kwargs: Any) -> tuple[Any, int]:
        if func.is_view or name == "embedding" or not self._is_costly(func, (args, kwargs)):
            return func(*args, **kwargs), 1
        if name in COPIES and kwargs.get("dtype") in (None, args[0].dtype) and self.pool.holds(args[0]):
            return args[0].detach(), 1
        if name in ("mm", "addmm") or (name == "bmm" and len(args[0]) == 1):
            *bias, left, right = args
            stride = -(-right.shape[-1] // COMPUTED_COLUMNS)
            result = self.pool.fresh((*left.shape[:-1], right.shape[-1]))
            result[..., ::stride] = func(*(b[..., ::stride] for b in bias), left, right[..., ::stride], **kwargs)
            return result, stride
        return map_leaves(self._stand_in, on_meta(func, args, kwargs)), 0

    def _stand_in(self, meta: torch.Tensor) -> torch.Tensor:
        """Contiguous where that is affordable, so that any view of it works."""
        is_affordable = meta.is_floating_point() and meta.numel() <= HUGE // 2
        return self.pool.fresh(meta.shape) if is_affordable else self.pool.like(meta)

    def _is_costly(self, func: Any, arguments: Any) -> bool:
        tensors = [x for x in flatten(arguments) if isinstance(x, torch.Tensor)]
        if torch.Tag.pointwise in func.tags and math.prod(np.broadcast_shapes(*(x.shape for x in tensors))) > HUGE:
            return True
        if func is torch.ops.aten.mm.default and self.pool.overlaps(tensors[1]):
            return True  # one of a stack of weights, which torch would copy
        return any(x.is_floating_point() and x.numel() > (LARGE if self.pool.holds(x) else HUGE) for x in tensors)

    def _preserve(self, written: torch.Tensor) -> None:
        """Before an in-place operation, give the values that it would change a copy of their data."""
        values, self._sharing[_storage(written)] = self._sharing[_storage(written)], []
        for value in values:
            value.data = value.data.clone()
            self.held_bytes += value.data.nbytes

    def _add(
        self, tensor: torch.Tensor, is_narrow: bool, op: AtenOp | None = None, slot: int = 0, stride: int = 1
    ) -> Value:
        value = Value(tensor, len(self.values), op, slot, stride, is_narrow)
        self.values.append(value)
        self._current[id(tensor)] = tensor, value
        if _storage(tensor) not in self._sharing:
            self.held_bytes += 0 if isinstance(tensor, Dataless) else tensor.untyped_storage().nbytes()
        self._sharing[_storage(tensor)].append(value)
        return value


class DatalessRecorder(Recorder):
    """For a long run. Only what is small and owes nothing to an embedding is computed, such as the positions."""

    def __init__(self, pool: RandomPool, tokens: int, narrow: Container[torch.Tensor] = frozenset()) -> None:
        super().__init__(pool, narrow)
        self._largest = 4 * tokens
        self._most_values = 0

    def limit(self) -> None:
        super().limit()
        self._most_values = len(self.values) + MOST_STEPS

    def _check_limit(self) -> None:
        if len(self.values) > self._most_values:
            raise NoData("it loops over the tokens")

    def _compute(self, func: Any, name: str, args: Any, kwargs: Any) -> tuple[Any, int]:
        is_dataless = name == "embedding" or _any_dataless(args, kwargs)
        if not is_dataless and (func.is_view or needs_data(func)):
            return func(*args, **kwargs), 1
        try:
            shapes = on_meta(func, args, kwargs)
        except RuntimeError:
            if is_dataless:
                raise
            return func(*args, **kwargs), 1
        tensors = [x for x in flatten((shapes, args)) if isinstance(x, torch.Tensor)]
        if is_dataless or any(x.numel() > self._largest for x in tensors):
            return Dataless.of_each(shapes), 0
        return func(*args, **kwargs), 1


def _any_dataless(*arguments: Any) -> bool:
    return any(isinstance(x, Dataless) for x in flatten(arguments))


def _storage(tensor: torch.Tensor) -> int:
    return int((tensor.meta if isinstance(tensor, Dataless) else tensor).untyped_storage()._cdata)


def widen(argument: Any) -> Any:
    if isinstance(argument, torch.dtype) and argument.is_floating_point and argument.itemsize > 1:
        return torch.float64
    return argument


def replay(result: Value, given: dict[Value, torch.Tensor], pool: RandomPool) -> dict[Value, Value]:
    """The operations between `given` and `result`, recorded again on other tensors: each value's new self."""
    tensors, results = dict(given), {}
    recorder = DatalessRecorder(pool, 0) if _any_dataless(given) else Recorder(pool)
    again = {value: recorder.value(tensor) for value, tensor in given.items()}
    for value in sorted(set(cone(result, lambda v: v not in given)) - given.keys(), key=lambda v: v.serial):
        if value.op is None:
            tensors[value] = value.data
        else:
            if value.op not in results:
                operands = value.op.args, value.op.kwargs
                args, kwargs = map_leaves(lambda x: tensors[x] if isinstance(x, Value) else x, operands)
                recorder.running = [value.module]
                results[value.op] = list(flatten(recorder.run(value.op.function, *args, **kwargs)))
            tensors[value] = results[value.op][value.slot]
        again[value] = recorder.value(tensors[value])
        again[value].is_narrow = value.is_narrow
    return again


def telling_lengths(tensors: Iterable[torch.Tensor], candidates: Iterable[int]) -> Iterator[int]:
    """The primes that divide no size of these tensors, so that an axis of such a length is known to count tokens."""
    sizes = {size for tensor in tensors for size in tensor.shape if size}
    primes = (n for n in candidates if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
    return (prime for prime in primes if all(size % prime for size in sizes))
