"""Recording a call on tensors without data, whose free dimensions are torch's symbolic sizes.

Torch turns writes into pure operations, and decomposes those that have no rule. Wherever the code takes a decision on
a size, torch notes the condition, and that must hold over the whole domain, but for a few sizes that are
checked apart.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tfe_trl.datasets_builder.added.call import Call
from tfe_trl.datasets_builder.added.decompositions import decomposition
from tfe_trl.datasets_builder.added.user_code import OnCpu, as_refusal, current_line
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import AtenOp, Value, cone, flatten, map_leaves
from tfe_trl.datasets_builder.pytorch.derive import RULES
from tfe_trl.datasets_builder.pytorch.stand_ins import needs_data
from tfe_trl.datasets_builder.pytorch.symbolic_sizes import Sizes

MOST_CONSTANTS = 32  # elements of a tensor that is written out in the code
_QUESTIONS = ("size", "stride", "numel", "dim", "storage_offset")


@dataclass
class Trace:
    inputs: dict[str, Value]
    result: Any  # a value, or tuples, lists and dicts of them
    constants: dict[Value, torch.Tensor]  # written in the code, with floats at their decimal value
    called: dict[Value, tuple[AtenOp, int]]  # the operation and the slot that gave each before it was decomposed
    written: set[str]  # the module's own tensors that it updates, such as running statistics
    sizes: Sizes

    @property
    def outputs(self) -> list[Value]:
        return list(flatten(self.result))

    @property
    def values(self) -> list[Value]:
        """All that the outputs depend on, in the order of their making."""
        return sorted({value for output in self.outputs for value in cone(output)}, key=lambda value: value.serial)


def trace(call: Call) -> Trace:
    """Raises Untraceable."""
    sizes = Sizes(call.domains, current_line)
    recorder = _Recorder(_narrow_dtype(call), sizes)
    with _quietly(), FakeTensorMode(allow_non_fake_inputs=True, shape_env=sizes.environment), torch.no_grad():
        given = {n: torch.empty([*map(sizes.of, x.shape)], dtype=x.example.dtype) for n, x in call.tensors.items()}
        inputs = {name: recorder.add(tensor) for name, tensor in given.items()}
        with as_refusal("its forward"), enable_python_dispatcher(), recorder:
            result, after = map_leaves(recorder.value, _run_without_writes(call, given))
    sizes.exceptions()  # to refuse before a formula is derived
    written = {name for name, value in inputs.items() if after[name] is not value}
    for name in (name for name in sorted(written) if not call.tensors[name].is_held):
        raise Untraceable(f"it writes to its input {call.tensors[name].path}")
    return Trace(inputs, result, recorder.constants, recorder.called, written, sizes)


def _run_without_writes(call: Call, given: dict[str, torch.Tensor]) -> tuple[Any, dict[str, torch.Tensor]]:
    """The result, and each tensor afterwards. `torch.func.functionalize` would miss the writes in torch's own code."""

    def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
        if not torch._is_functional_tensor(tensor):
            return tensor
        torch._sync(tensor)
        return torch._from_functional_tensor(tensor)

    wrapped = {name: torch._to_functional_tensor(tensor) for name, tensor in given.items()}
    torch._enable_functionalization(reapply_views=True)
    try:
        with _Calls():
            result = call.run(wrapped)
    finally:
        torch._disable_functionalization()
    if not all(isinstance(x, torch.Tensor) for x in flatten(result)) or not list(flatten(result)):
        raise Untraceable("it must return a tensor, or tuples, lists and dicts of tensors")
    return map_leaves(unwrapped, result), map_leaves(unwrapped, wrapped)


def _narrow_dtype(call: Call) -> torch.dtype | None:
    """The task's own, if that is coarser than fp32."""
    dtypes = {given.example.dtype for given in call.tensors.values()}
    return next((dtype for dtype in (torch.bfloat16, torch.float16) if dtype in dtypes), None)


@contextmanager
def _quietly() -> Iterator[None]:
    """Torch logs a traceback for each error that it then raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


class _Calls(OnCpu):
    """Refuses what would not show among the aten operations."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if "dropout" in name and _drops(func, args, kwargs or {}):
            raise Untraceable(f"it uses {name} in training mode, whose result is random")
        if name in ("tolist", "numpy", "__array__"):
            raise Untraceable(f"it reads a tensor's values in Python, by {name}")
        return super().__torch_function__(func, types, args, kwargs)


def _drops(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    named = dict(zip(("input", "p", "training"), args, strict=False)) | dict(kwargs)
    return bool(named.get("p") and named.get("training", named.get("train")))


class _Recorder(TorchDispatchMode):
    def __init__(self, narrow: torch.dtype | None, sizes: Sizes) -> None:
        super().__init__()
        self._narrow, self._sizes = narrow, sizes
        self._values: dict[int, Value] = {}  # by the id of its tensor
        self._made: list[Value] = []  # which keeps each tensor alive, and so its id unique
        self._decomposing: list[str] = []
        self.constants: dict[Value, torch.Tensor] = {}
        self.called: dict[Value, tuple[AtenOp, int]] = {}

    def add(self, tensor: torch.Tensor, op: AtenOp | None = None, slot: int = 0) -> Value:
        value = self._values[id(tensor)] = Value(tensor, len(self._made), op, slot, 1, tensor.dtype is self._narrow)
        self._made.append(value)
        return value

    def value(self, tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        if id(tensor) not in self._values:
            if isinstance(tensor, FakeTensor) or type(tensor) is not torch.Tensor or tensor.numel() > MOST_CONSTANTS:
                raise Untraceable("it uses a tensor that is no argument, parameter or buffer")
            self.constants[self.add(tensor)] = _as_written(tensor)
        return self._values[id(tensor)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if func.namespace == "prim" or name in _QUESTIONS or name.startswith(("sym_", "is_")):
            return func(*args, **kwargs)
        shown = self._decomposing[0] if self._decomposing else name
        positional, named = map_leaves(self.value, (args, kwargs))
        op = AtenOp(name, func, positional, named, current_line())
        if func._schema.is_mutable and name.endswith("_") and self._is_alone(positional[0]):  # in a decomposition
            with self:
                result = getattr(getattr(torch.ops.aten, name[:-1]), func._overloadname)(*args, **kwargs)
            self._values[id(args[0])] = self.value(result)
            return args[0]
        if needs_data(func) or (name == "index" and any(x.data.dtype is torch.bool for x in op.inputs[1:])):
            raise Untraceable(f"it reads a tensor's values in Python or takes a shape from them, by {shown}")
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            raise Untraceable(f"it uses {shown}, whose result is random")
        result = NotImplemented
        if parts := decomposition(func, name in RULES):
            result = self._decomposed(name, parts, args, kwargs)
        if result is NotImplemented:
            if func._schema.is_mutable:
                raise Untraceable(f"it uses {shown}, which specs cannot express yet")
            with self._sizes.environment.suppress_guards() if name == "convolution" else nullcontext():
                result = func(*args, **kwargs)  # torch picks a convolution's algorithm by its sizes
            op.name = name if name in RULES else shown if shown not in RULES else f"a form of {shown}"
            for slot, tensor in enumerate(flatten(result)):
                if isinstance(tensor, torch.Tensor):
                    self.add(tensor, op, slot)
        for slot, tensor in enumerate(flatten(result)) if not self._decomposing else ():
            if isinstance(tensor, torch.Tensor) and self.value(tensor) not in op.inputs:
                self.called[self.value(tensor)] = op, slot
        return result

    def _is_alone(self, value: Value) -> bool:
        """Whether it was computed, and no other tensor shares its memory."""
        memory = value.data.untyped_storage()._cdata
        return bool(value.op) and sum(x.data.untyped_storage()._cdata == memory for x in self._made) == 1

    def _decomposed(self, name: str, parts: Any, args: Any, kwargs: Any) -> Any:
        self._decomposing.append(name)
        try:
            with self:
                return parts(*args, **kwargs)
        finally:
            self._decomposing.pop()


def _as_written(tensor: torch.Tensor) -> torch.Tensor:
    """0.1 in fp32 stands for 0.1."""
    with torch.utils._python_dispatch._disable_current_modes():
        if not tensor.is_floating_point() or tensor.dtype is torch.float64:
            return tensor.clone()
        return torch.from_numpy(tensor.detach().float().numpy().astype(str).astype(np.float64))
