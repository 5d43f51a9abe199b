"""The steps that a program leaves to torch, as JSON data for another process. It is not stored."""

from __future__ import annotations

from typing import Any

from tfe_trl.spec.fields import plain_name, sequence
from tfe_trl.spec.solution import Call, Candidate, Copy, Fill, TorchStep
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.json_form import decode, encode
from tfe_trl.terms.term import Sort


def step_data(step: TorchStep) -> dict[str, Any]:
    window = None if isinstance(step, Call) else step.window and [list(map(encode, axis)) for axis in step.window]
    match step:
        case Fill(tensor, value):
            return {"step": "fill", "tensor": tensor, "value": repr(value), "window": window}  # JSON has no infinity
        case Copy(tensor, source, offset, strides):
            place = list(map(encode, (offset, *strides)))
            return {"step": "copy", "tensor": tensor, "source": source, "place": place, "window": window}
        case Call(tensor, index, value):
            return {"step": "call", "tensor": tensor, "index": list(map(encode, index)), "value": encode(value)}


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
        return Copy(name, data["source"], offset, tuple(strides), window)
    index = list(map(plain_name, sequence(data["index"], "an index", rank, rank)))
    readable = {other: (Sort.REAL, len(x.shape)) for other, x in tensors.items() if DTYPES[x.dtype].is_float}
    return Call(name, tuple(map(t.var, index)), decode(data["value"], scope | dict.fromkeys(index, Sort.INT), readable))
