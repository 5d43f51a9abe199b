"""A counterexample as a stand-alone script that shows the fault on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files
from pprint import pformat
from typing import Any

from tfe_trl.answer.kernel.autotune import without_autotune
from tfe_trl.spec.host_code import FUNCTION_NAME, function_source
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.verifier.refute.faults import Breach
from tfe_trl.verifier.refute.instance import Instance, Recipe, limits

_HEADER = '''"""Rebuilds a counterexample's inputs and runs the kernels on a GPU. Needs torch, triton and numpy.

Exits with 1 if the fault shows, 0 if it does not, and 2 if the kernel cannot be run.
"""
'''
_REFUSAL = """print("This kernel would keep the GPU busy for ever, or nearly so, and is not launched.")
raise SystemExit(2)
"""


def counterexample_script(candidate: Candidate, counterexample: Mapping[str, Any]) -> str:
    """For a candidate whose sources are cleaned."""
    candidate = candidate.configured(counterexample.get("config"))
    case = pformat(_case(candidate, counterexample), width=120, sort_dicts=False)
    sources = "".join(f"{_string_literal(without_autotune(x.source))},\n" for x in candidate.solution.launches)
    data = f"KERNELS = [\n{sources}]\n\nCASE = {case}\n\n\n{function_source(candidate, keeps_buffers=True)}\n"
    if counterexample["fault"] in (Breach.ENDLESS, Breach.TOO_MUCH_WORK):
        return "\n".join([_HEADER, data, _REFUSAL])
    ending = f'\nif __name__ == "__main__":\n    sys.exit(main(KERNELS, {FUNCTION_NAME}, CASE))\n'
    return "\n".join([_HEADER, data, _body("draws.py"), _body("replay.py"), ending])


def _case(candidate: Candidate, counterexample: Mapping[str, Any]) -> dict[str, Any]:
    instance, name = Instance(candidate, counterexample["shape"]), counterexample["tensor"]
    offset = int(instance.tensors[name].flatten(tuple(counterexample["index"]))) if name else None
    tensors: dict[str, dict[str, Any]] = {
        tensor.name: {"dtype": DTYPES[tensor.dtype].torch, "width": tensor.width, "shape": tuple(tensor.shape)}
        for tensor in instance.slots
    }
    for input_name, tensor in candidate.inputs.items():
        tensors[input_name]["range"] = limits(tensor)
    tolerance = counterexample["tolerance"]
    return {
        "key": candidate.problem.key,
        "fault": counterexample["fault"],
        "shape": instance.shape,
        "inputs": Recipe.from_json(counterexample["inputs"]).to_json(),
        "tensor": name,
        "offset": offset,
        "label": None if offset is None else instance.tensors[name].label(offset),
        "expected": counterexample["expected"],
        "tolerance": 1e300 if isinstance(tolerance, str) else tolerance,
        "tensors": tensors,
        "outputs": list(candidate.outputs),
        "options": [
            {"num_warps": x.launch.num_warps, "num_stages": x.launch.num_stages} for x in candidate.solution.launches
        ],
    }


def _string_literal(text: str) -> str:
    return '"""\\\n' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'


def _body(file: str) -> str:
    """A module of this package, without its one-line docstring and its imports of the package."""
    lines = files("tfe_trl.verifier.refute").joinpath(file).read_text(encoding="utf-8").splitlines(keepends=True)
    return "".join(line for line in lines[1:] if not line.startswith("from tfe_trl"))
