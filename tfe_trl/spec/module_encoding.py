"""An added task's `Module` as JSON data. Order matters, so names and their values are pairs in a list."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tfe_trl.spec.fields import record, sequence, whole_number
from tfe_trl.spec.problem import MAX_TIMING_SHAPES, Graph, Input, Module, Operation, Output, Plain, TensorRef
from tfe_trl.terms import build as t
from tfe_trl.terms.json_form import brief

MAX_SOURCE = 50_000  # characters
MAX_ITEMS = 256
MAX_NESTING = 6
MAX_OPERATIONS = 2048
_FIELDS = "source constructor arguments parameters buffers returns library tf32 training graphs"
_ARGUMENT, _DOTTED, _TEXT = r"[A-Za-z_]\w{0,99}", r"[\w.]{1,200}", r"[ -~]{0,200}"


def module_data(module: Module) -> dict[str, Any]:
    return {
        "source": module.source,
        "constructor": None if module.constructor is None else list(map(_data, module.constructor)),
        "arguments": _pairs(module.arguments),
        "parameters": _pairs(module.parameters),
        "buffers": list(module.buffers),
        "returns": _data(module.returns),
        "library": list(module.library),
        "tf32": module.tf32,
        "training": module.training,
        **({"graphs": list(map(_graph_data, module.graphs))} if module.graphs else {}),
    }


def _graph_data(graph: Graph) -> dict[str, Any]:
    operations = [[operation.name, _pairs(operation.arguments)] for operation in graph.operations]
    return {"operations": operations, "outputs": list(map(_data, graph.outputs))}


def _pairs(values: Mapping[str, Plain]) -> list[Any]:
    return [[name, _data(value)] for name, value in values.items()]


def _data(value: Plain) -> Any:
    match value:
        case TensorRef():
            return {"tensor_0d" if value.is_0d else "tensor": value.name}
        case tuple():
            return {"tuple": list(map(_data, value))}
        case list():
            return list(map(_data, value))
        case dict():
            return {"dict": _pairs(value)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def read_module(data: Any, inputs: Mapping[str, Input], outputs: Mapping[str, Output]) -> Module:
    """The inverse of `module_data`. Raises ValueError."""
    data = record({"graphs": []} | data if isinstance(data, dict) else data, "a module", _FIELDS)
    source = data["source"]
    if not isinstance(source, str) or len(source) > MAX_SOURCE or not re.sub(r"\s", "", source).isprintable():
        raise ValueError(f"a module's source must be printable text of at most {MAX_SOURCE} characters")
    constructor = None if data["constructor"] is None else tuple(_items(data["constructor"], 0))
    arguments, named = _named(data["arguments"], _ARGUMENT, 0), _named(data["parameters"], _DOTTED, 0)
    parameters = {name: value for name, value in named.items() if isinstance(value, TensorRef)}
    buffers = tuple(_text(name, _DOTTED) for name in sequence(data["buffers"], "buffers", 0, MAX_ITEMS))
    if len(parameters) < len(named) or not parameters.keys() >= set(buffers):
        raise ValueError("each parameter must be a tensor, and each buffer a parameter")
    returns = _plain(data["returns"], 0)
    _check_tensors("its constructor must take no tensor", constructor, {})
    _check_tensors("each input must be one argument or parameter", [*arguments.values(), *named.values()], inputs)
    _check_tensors("each output must be returned once", returns, outputs)
    library = tuple(_text(name, _ARGUMENT) for name in sequence(data["library"], "library", 0, MAX_ITEMS))
    tf32, training = data["tf32"], data["training"]
    if not isinstance(tf32, bool) or not isinstance(training, bool | None):
        raise ValueError("tf32 and training must be true or false")
    graphs = tuple(_graph(each, len(outputs)) for each in sequence(data["graphs"], "graphs", 0, MAX_TIMING_SHAPES))
    return Module(source, constructor, arguments, parameters, returns, buffers, library, tf32, training, graphs)


def _graph(data: Any, results: int) -> Graph:
    """Only torch can tell whether its calls are sound, so that is checked where it is run."""
    data = record(data, "a graph", "operations outputs")
    calls = (sequence(x, "an operation", 2, 2) for x in sequence(data["operations"], "operations", 0, MAX_OPERATIONS))
    operations = tuple(Operation(_text(name, _DOTTED), _named(named, _ARGUMENT, 0)) for name, named in calls)
    outputs = tuple(x for x in _items(data["outputs"], 0) if isinstance(x, TensorRef))
    if not len(outputs) == len(data["outputs"]) == results:
        raise ValueError("a graph must give a tensor for each output")
    return Graph(operations, outputs)


def tensors_in(value: Plain) -> Iterator[TensorRef]:
    """In order."""
    if isinstance(value, TensorRef):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def _check_tensors(rule: str, value: Plain, tensors: Mapping[str, Input | Output]) -> None:
    found = list(tensors_in(value))
    if sorted(tensor.name for tensor in found) != sorted(tensors):
        raise ValueError(rule)
    if any(tensor.is_0d and tensors[tensor.name].shape != (t.integer(1),) for tensor in found):
        raise ValueError("a tensor with no axes must have the shape [1]")


def _text(data: Any, pattern: str) -> str:
    if not isinstance(data, str) or not re.fullmatch(pattern, data, re.ASCII):
        raise ValueError(f"{brief(data)} is not allowed where it stands in a module")
    return data


def _items(data: Any, depth: int) -> list[Plain]:
    return [_plain(item, depth + 1) for item in sequence(data, "a module's list", 0, MAX_ITEMS)]


def _named(data: Any, pattern: str, depth: int) -> dict[str, Plain]:
    pairs = [sequence(pair, "a name with its value", 2, 2) for pair in sequence(data, "a module's names", 0, MAX_ITEMS)]
    named = {_text(name, pattern): _plain(value, depth + 1) for name, value in pairs}
    if len(named) < len(pairs):
        raise ValueError("a name appears twice in a module")
    return named


def _plain(data: Any, depth: int) -> Plain:
    if depth > MAX_NESTING or (isinstance(data, dict) and len(data) != 1):
        raise ValueError("a module holds a value that is not plain data")
    match data:
        case None | bool() | float():
            return data
        case int():
            return whole_number(data, "an argument")
        case list():
            return _items(data, depth)
        case {"tuple": items}:
            return tuple(_items(items, depth))
        case {"dict": pairs}:
            return _named(pairs, _TEXT, depth)
        case {"float": "inf" | "-inf" as text}:
            return float(text)
        case {"tensor": name} | {"tensor_0d": name}:
            return TensorRef(_text(name, _ARGUMENT), "tensor_0d" in data)
    return _text(data, _TEXT)
