"""Recording what a call asks of torch at one shape, as data from which the timer builds the code to beat."""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tfe_trl.datasets_builder.added.call import Call
from tfe_trl.datasets_builder.added.user_code import OnCpu, as_refusal
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import flatten
from tfe_trl.reward.timing import eager
from tfe_trl.spec.problem import Graph, Operation, Plain, Shape, TensorRef

# Which views need a copy depends on the layouts that the GPU's own kernels choose.
_REPLACED = {"view.default": ("reshape.default", {"size": "shape"})}
_OF_A_NEW_CONSTANT = ("lift_fresh", "detach_")


def graph_of(call: Call, shape: Shape) -> Graph:
    """In inference mode, torch does not decompose a call such as `conv2d` first. Raises Untraceable."""
    fixed = call.at(shape)
    with torch.inference_mode(), FakeTensorMode(allow_non_fake_inputs=True):
        given = {n: torch.empty([a.data for a in x.shape], dtype=x.example.dtype) for n, x in fixed.tensors.items()}
        recorder = _Recorder(given)
        with as_refusal("its forward"), OnCpu(), recorder:
            result = fixed.run(given)
        outputs = tuple(map(recorder.reference, flatten(result)))
    return Graph(tuple(recorder.operations), outputs)


class _Recorder(TorchDispatchMode):
    def __init__(self, given: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self._known = {id(tensor): (tensor, TensorRef(name)) for name, tensor in given.items()}  # keeps each id unique

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in _OF_A_NEW_CONSTANT:
            return args[0]
        result = func(*args, **kwargs or {})
        if any(isinstance(x, torch.Tensor) for x in flatten(result)):
            given = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | (kwargs or {})
            name, renamed = _REPLACED.get(func.__name__, (func.__name__, {}))
            if func.namespace != "aten" or not eager.is_allowed(name):
                raise Untraceable(f"it calls {func}")
            self._add(name, {renamed.get(key) or key: self._plain(x) for key, x in given.items()}, result)
        return result

    def _add(self, name: str, arguments: dict[str, Plain], result: Any) -> None:
        stem = f"_{len(self.operations)}"
        self.operations.append(Operation(name, arguments))
        named = {stem: result} if isinstance(result, torch.Tensor) else {f"{stem}_{n}": x for n, x in enumerate(result)}
        for own, tensor in named.items():
            self._known.setdefault(id(tensor), (tensor, TensorRef(own)))

    def reference(self, tensor: torch.Tensor) -> TensorRef:
        if id(tensor) not in self._known:  # the code spells it out, and tracing has found it small
            with _disable_current_modes():
                self._add(eager.CONSTANT, {"data": tensor.tolist(), "dtype": str(tensor.dtype)}, tensor)
        return self._known[id(tensor)][1]

    def _plain(self, value: Any) -> Plain:
        match value:
            case torch.Tensor():
                return self.reference(value)
            case tuple() | list():
                return list(map(self._plain, value))
            case torch.dtype() | torch.layout() | torch.memory_format():
                return str(value)
            case torch.device():
                return None
            case bool() | int() | float() | str() | None:
                return value
        raise Untraceable(f"it passes torch a {type(value).__name__}")
