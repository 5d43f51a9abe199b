"""Which library calls are modelled, and the names by which a task allows each."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfe_trl.answer.program.library import norms, pointwise, products, reductions, windows
from tfe_trl.answer.program.library.call import Call, Copying, Functions
from tfe_trl.answer.program.steps import Copy, LibraryCall, Stage, Trace
from tfe_trl.answer.program.values import Extremes
from tfe_trl.spec.problem import EVERY_CALL
from tfe_trl.spec.solution import Invocation

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}
_FUNCTIONS = pointwise.FUNCTIONS | products.FUNCTIONS | reductions.FUNCTIONS | windows.FUNCTIONS | norms.FUNCTIONS
_METHODS = {path.removeprefix("torch."): f for path, f in _FUNCTIONS.items() if path.startswith("torch.")}
MODELLED: Functions = _FUNCTIONS | {f"Tensor.{name}": f for name, f in (_METHODS | pointwise.IN_PLACE_METHODS).items()}

# Besides its own, the names in aten by which a task may allow a call.
_ALSO_ALLOWED_BY = {
    r"conv.*": "convolution",
    r"linear": "addmm mm matmul",
    r"matmul": "mm bmm",
    r"b?mm": "matmul",
    r"(max_pool\dd)": r"\1_with_indices",
    r"(max_pool|avg_pool|adaptive_max_pool)1d": r"\g<1>2d \g<1>2d_with_indices",
    r"adaptive_avg_pool1d": "adaptive_avg_pool2d _adaptive_avg_pool2d",
    r"(adaptive_avg_pool\dd|(?:log_)?softmax)": r"_\1",
    r"(layer_norm|group_norm)": r"native_\1",
    r"rms_norm": "_fused_rms_norm",
    r"batch_norm|instance_norm": "batch_norm native_batch_norm _native_batch_norm_legit cudnn_batch_norm",
    r"a?(max|min)(?:imum)?": r"\1 a\1 \1imum",
    r"relu6": "hardtanh",
    r"selu": "elu",
    r"square": "pow",
    r"clip": "clamp",
}


def _is_allowed(name: str, library: Sequence[str]) -> bool:
    matches = ((re.fullmatch(pattern, name), names) for pattern, names in _ALSO_ALLOWED_BY.items())
    others = (other for match, names in matches if match for other in match.expand(names).split())
    return not {EVERY_CALL, name, *others}.isdisjoint(library)


def library_call(
    path: str, spelling: str, arguments: Sequence[Any], named: Mapping[str, Any], trace: Trace, torch: Copying
) -> Any:
    if path not in MODELLED or trace.stage is not Stage.FORWARD:
        raise trace.computing(spelling)
    name = path.rpartition(".")[2]
    if name not in trace.library and not _is_allowed(name.removesuffix("_"), trace.library):
        raise trace.computing(spelling, is_known=True)
    first = len(trace.steps)
    result = Call(name, trace, torch).applied(MODELLED[path], arguments, named)
    (call,) = (step for step in trace.steps[first:] if isinstance(step, LibraryCall))
    gives_pair = isinstance(result, Extremes)
    is_in_place = not gives_pair and result.storage is not call.target.storage
    written = Invocation(path, tuple(arguments), tuple(named.items()), is_in_place, gives_pair)
    trace.steps[first:] = (
        replace(step, is_implied=True) if isinstance(step, Copy) else replace(call, written=written)
        for step in trace.steps[first:]
    )
    return result
