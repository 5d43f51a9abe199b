"""The steps that a program leaves to torch, as JSON data for another process. It is not stored."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tfe_trl.spec.fields import plain_name, sequence
from tfe_trl.spec.solution import Call, Candidate, Copy, Fill, Invocation, TorchStep, View
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.json_form import decode, encode
from tfe_trl.terms.term import Sort, Term

_FUNCTION = re.compile(r"(torch|F|Tensor)\.[a-z][a-z0-9_]*")


def step_data(step: TorchStep) -> dict[str, Any]:
    window = None if isinstance(step, Call) else step.window and [list(map(encode, axis)) for axis in step.window]
    match step:
        case Fill(tensor, value):
            return {"step": "fill", "tensor": tensor, "value": repr(value), "window": window}  # JSON has no infinity
        case Copy(tensor, source, offset, strides):
            place = list(map(encode, (offset, *strides)))
            copied = {"source": source, "place": place, "window": window, "is_implied": step.is_implied}
            return {"step": "copy", "tensor": tensor, **copied}
        case Call(tensor, index, value, written):
            formula = {"index": list(map(encode, index)), "value": encode(value)}
            arguments = {"arguments": _argument_data(written.arguments), "named": _argument_data(written.named)}
            return {"step": "call", "tensor": tensor, **formula, "written": vars(written) | arguments}


def _argument_data(value: Any) -> Any:
    match value:
        case View(tensor, shape, strides, offset):
            return {"view": tensor, "place": _argument_data((shape, strides, offset))}
        case Term():
            return {"size": encode(value)}
        case float():
            return {"float": repr(value)}
        case tuple():
            return list(map(_argument_data, value))
    return value


def _argument(data: Any, scope: Mapping[str, Sort]) -> Any:
    match data:
        case {"view": tensor, "place": place}:
            return View(plain_name(tensor), *_argument(place, scope))
        case {"size": size}:
            return decode(size, scope, {})
        case {"float": number}:
            return float(number)
        case list():
            return tuple(_argument(item, scope) for item in data)
    return data if data is None or isinstance(data, int) else plain_name(data)


def _invocation(data: dict[str, Any], scope: Mapping[str, Sort]) -> Invocation:
    if not _FUNCTION.fullmatch(data["function"]):
        raise ValueError("a step calls no function of torch")
    return Invocation(**data | {part: _argument(data[part], scope) for part in ("arguments", "named")})


def read_step(data: dict[str, Any], candidate: Candidate) -> TorchStep:
    """Raises ValueError for one that does not fit the candidate's tensors."""
    name, tensors, scope = data["tensor"], candidate.tensors, dict.fromkeys(candidate.domains, Sort.INT)
    if name not in tensors or name in candidate.inputs or data.get("source", name) not in tensors:
        raise ValueError("a step writes an input, or names no tensor")
    rank = len(tensors[name].shape)
    axes = sequence(data["window"], "a window", rank, rank) if data.get("window") else []
    window = tuple((decode(start, scope, {}), decode(extent, scope, {})) for start, extent in axes) or None
    if data["step"] == "fill":
        return Fill(name, float(data["value"]), window)
    if data["step"] == "copy":
        offset, *strides = (decode(x, scope, {}) for x in sequence(data["place"], "a view", rank + 1, rank + 1))
        return Copy(name, data["source"], offset, tuple(strides), window, data["is_implied"])
    index = list(map(plain_name, sequence(data["index"], "an index", rank, rank)))
    readable = {other: (Sort.REAL, len(x.shape)) for other, x in tensors.items() if DTYPES[x.dtype].is_float}
    value = decode(data["value"], scope | dict.fromkeys(index, Sort.INT), readable)
    return Call(name, tuple(map(t.var, index)), value, _invocation(data["written"], scope))
