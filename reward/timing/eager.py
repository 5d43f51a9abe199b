"""An added task's own PyTorch code, rebuilt from the graph in its spec: the code to beat, and the reference.

A spec is untrusted. It can only name public operations of aten, which get tensors on the one device and plain values.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, fx

from tfe_trl.reward.timing.messages import TimingFailed
from tfe_trl.runs.export.launching import precision
from tfe_trl.spec.module_encoding import tensors_in
from tfe_trl.spec.problem import Operation, Plain, Problem, TensorRef

CONSTANT = "constant"  # in place of an operation, with its `data` and `dtype`
_PUBLIC = re.compile(r"(?!from_file\.)([a-z]|__[a-z]+__\.)[\w.]*", re.ASCII)  # the others may skip checks of bounds
_NARROW = (torch.bfloat16, torch.float16)


def is_allowed(name: str) -> bool:
    """The dispatcher does not have TorchScript's operations, some of which write files."""
    return bool(_PUBLIC.fullmatch(name)) and torch._C._dispatch_has_kernel(f"aten::{name.removesuffix('.default')}")


def rebuilt(spec: Problem, device: torch.device, in_fp32: bool = False) -> fx.GraphModule:
    """At the timing shape. It takes the problem's inputs and gives its outputs, in their order and shapes."""
    assert spec.module
    builder, graph = _Builder(spec, device, in_fp32), spec.module.graphs[0]
    try:
        for number, operation in enumerate(graph.operations):
            builder.add(f"_{number}", operation)
        shapes = (spec.extents(output.shape, spec.timing_shape) for output in spec.outputs.values())
        return builder.finished(list(zip(graph.outputs, shapes, strict=True)))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise TimingFailed(f"The graph in its spec is not valid ({error!r}); add the task again.") from None


class _Builder:
    def __init__(self, spec: Problem, device: torch.device, in_fp32: bool) -> None:
        assert spec.module
        self._device, self._in_fp32 = device, in_fp32
        self._graph, self._root = fx.Graph(), torch.nn.Module()
        self._nodes = {name: self._graph.placeholder(f"x{place}") for place, name in enumerate(spec.inputs)}
        for tensor in tensors_in([*spec.module.arguments.values(), *spec.module.parameters.values()]):
            if tensor.is_0d:
                self._nodes[tensor.name] = self._graph.call_method("view", (self._nodes[tensor.name], ()))

    def add(self, stem: str, operation: Operation) -> None:
        given = {name: self._value(value) for name, value in operation.arguments.items()}
        if operation.name == CONSTANT:
            constant = torch.tensor(given["data"], dtype=given["dtype"], device=self._device)
            self._root.register_buffer(f"c{stem}", constant)
            self._nodes[stem] = self._graph.get_attr(f"c{stem}")
            return
        if not is_allowed(operation.name):
            raise ValueError(operation.name)
        packet, overload = operation.name.split(".")
        function = getattr(getattr(torch.ops.aten, packet), overload)
        positional, named = list[Any](), dict[str, Any]()
        for parameter in function._schema.arguments:
            default = parameter.default_value
            value = self._device if "Device" in str(parameter.type) else given.get(parameter.name, default)
            if not parameter.kwarg_only:
                positional.append(value)
            elif value is not default:
                named[parameter.name] = value
        self._nodes[stem] = self._graph.call_function(function, tuple(positional), named)

    def finished(self, outputs: list[tuple[TensorRef, tuple[int, ...]]]) -> fx.GraphModule:
        self._graph.output([self._graph.call_method("reshape", (self._value(y), shape)) for y, shape in outputs])
        return fx.GraphModule(self._root, self._graph)

    def _value(self, value: Plain) -> Any:
        match value:
            case TensorRef(name) if name in self._nodes:
                return self._nodes[name]
            case TensorRef(name):
                stem, _, place = name.rpartition("_")
                return self._graph.call_function(operator.getitem, (self._nodes[stem], int(place)))
            case list():
                return list(map(self._value, value))
            case str() if value.startswith("torch."):
                named = vars(torch)[value.removeprefix("torch.")]
                if isinstance(named, torch.dtype | torch.layout | torch.memory_format):
                    return torch.float32 if self._in_fp32 and named in _NARROW else named
            case bool() | int() | float() | str() | None:
                return value
        raise TypeError(value)


def expected(spec: Problem, inputs: Mapping[str, Tensor], noise: float) -> Iterator[tuple[Tensor, float]]:
    """Each output in fp32, and the most by which it moves if every step errs by a random share of up to `noise`.

    Where terms cancel, the model's own roundings may be all that is left of them.
    """
    code = rebuilt(spec, next(iter(inputs.values())).device, in_fp32=True)
    given = [inputs[name].float() if inputs[name].is_floating_point() else inputs[name] for name in spec.inputs]
    with precision(allows_tf32=False):
        exact, noisy = code(*given), _Noisy(code, noise).run(*given)
    for calm, moved in zip(exact, noisy, strict=True):
        yield calm, float((moved - calm).abs_().nan_to_num_(0, 0).max()) if calm.is_floating_point() else 0.0


class _Noisy(fx.Interpreter):
    def __init__(self, code: fx.GraphModule, noise: float) -> None:
        super().__init__(code)
        self._noise = noise

    def run_node(self, node: fx.Node) -> Any:
        result, schema = super().run_node(node), getattr(node.target, "_schema", None)
        is_new = node.op == "placeholder" or (schema and not any(each.alias_info for each in schema.returns))
        if is_new and isinstance(result, Tensor) and result.is_floating_point():
            return torch.empty_like(result).uniform_(1 - self._noise, 1 + self._noise).mul_(result)
        return result
