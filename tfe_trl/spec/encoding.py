"""A spec as versioned JSON data. What is read is untrusted: it is validated in full and never run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.spec.fields import plain_name, real_number, record, sequence, whole_number
from tfe_trl.spec.keys import Key
from tfe_trl.spec.limits import MAX_PROGRAM_STEPS
from tfe_trl.spec.module_encoding import module_data, read_module
from tfe_trl.spec.problem import (
    KERNEL_NAME,
    MAX_TIMING_SHAPES,
    Dimension,
    Input,
    Launch,
    Output,
    Problem,
    Scratch,
    steps_of,
    with_tiles_apart,
)
from tfe_trl.spec.solution import Candidate, Solution, TorchStep
from tfe_trl.spec.step_encoding import read_step, step_data
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import ADDED_DTYPES, DTYPES, INPUT_DTYPES, INTEGER_BITS, OUTPUT_DTYPES
from tfe_trl.terms.graph_form import decode_graph, encode_graph
from tfe_trl.terms.json_form import MAX_INTEGER, brief, decode, decode_fraction, decode_places, encode, places
from tfe_trl.terms.term import Sort, Term
from tfe_trl.terms.term_ops import FUNCTIONS

FORMAT = 3  # 2 adds scratch tensors; 3 adds the steps that the model rounds, and added tasks
MAX_CHARACTERS = 1_000_000
MAX_PARAMETERS = 256
MAX_RANK = 8
MAX_DIMENSIONS = 6
INT32_MAX = 2**31 - 1

_LAUNCH_FIELDS = "parameters sizes grid num_warps num_stages scratch"
_FIELDS = f"key family domains constexprs scalars inputs outputs least_work {_LAUNCH_FIELDS}"
_OPTIONAL: dict[str, Any] = {"scratch": {}, "least_work": 0}  # the second is checked, and now follows from the domain
_NO_LAUNCH: dict[str, Any] = {"sizes": {}, "grid": [], "num_warps": 4, "num_stages": 3}
RESERVED = {KERNEL_NAME, "tl", "triton", "tfe", "libdevice", "sum", "min", "max", "pi", *FUNCTIONS}


def dumps(spec: Problem) -> str:
    return _compact({"format": FORMAT, **to_data(spec)})


def identity_text(candidate: Candidate) -> str:
    """All but the source. Stored runs and alarms are named by its hash, so for a plain kernel it never changes."""
    box = candidate.solution.box
    return _compact({"format": 1, **_data(candidate), **({"box": dict(box)} if box else {})})


def _compact(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


def loads(text: str) -> Problem:
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise TfeError(f"A spec is a string of at most {MAX_CHARACTERS} characters, as `tfe-trl dataset` writes it.")
    return _loads(text)


@lru_cache(maxsize=1024)  # every rollout of a task brings the same string
def _loads(text: str) -> Problem:
    try:
        data = parse_json(text)
        check_format(data, FORMAT, "This spec")
        return from_data({name: value for name, value in data.items() if name != "format"})
    except ValueError as error:
        raise TfeError(f"This is not a valid spec ({error}); rebuild the dataset with `tfe-trl dataset`.") from None


def parse_json(text: str | bytes) -> Any:
    """`json.loads` that refuses a repeated name, and raises only ValueError."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for name, value in pairs:
            if name in result:
                raise ValueError(f"{brief(name)} appears twice")
            result[name] = value
        return result

    try:
        return json.loads(text, object_pairs_hook=unique)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def check_format(data: Any, newest: int, what: str) -> None:
    found = whole_number(data.get("format") if isinstance(data, dict) else None, "format", 1)
    if found > newest:
        raise TfeError(f"{what} has format {found} and this tfe-trl reads up to {newest}: upgrade tfe-trl.")


def to_data(spec: Problem) -> dict[str, Any]:
    data = _data(Candidate.plain(spec))
    return data if spec.module is None else {name: part for name, part in data.items() if name not in _NO_LAUNCH}


def _data(candidate: Candidate) -> dict[str, Any]:
    def each(terms: tuple[Term, ...]) -> list[Any]:
        return [encode(term) for term in terms]

    spec, launch = candidate.problem, candidate.launch
    scratch = {name: {"shape": each(s.shape), "dtype": s.dtype} for name, s in launch.scratch.items()}
    return {
        "key": spec.key,
        "family": spec.family,
        "parameters": list(launch.parameters),
        "domains": {name: _dimension_data(d) for name, d in spec.domains.items()},
        "constexprs": dict(candidate.constexprs),
        "scalars": {name: str(value) for name, value in spec.scalars.items()},
        "sizes": {name: encode(size) for name, size in launch.sizes.items()},
        "grid": each(launch.grid),
        "num_warps": launch.num_warps,
        "num_stages": launch.num_stages,
        "inputs": {
            name: {"shape": each(x.shape), "dtype": x.dtype, "lo": x.lo, "hi": x.hi, "also": list(x.also)}
            for name, x in spec.inputs.items()
        },
        "outputs": {
            name: {"shape": each(y.shape), "dtype": y.dtype, "index": each(y.index), **_formula(y, spec)}
            for name, y in spec.outputs.items()
        },
        **({"scratch": scratch} if scratch else {}),
        **({"module": module_data(spec.module)} if spec.module else {}),
    }


def _dimension_data(d: Dimension) -> dict[str, Any]:
    return {"lo": d.lo, "hi": d.hi, "timing": d.timing, **({"also_timed": list(d.also_timed)} if d.also_timed else {})}


def _formula(output: Output, spec: Problem) -> dict[str, Any]:
    if spec.module:
        steps, numbers = encode_graph(output.value)
        return {
            "value": steps,
            **({"narrow": sorted(map(numbers.__getitem__, output.narrow))} if output.narrow else {}),
        }
    value = encode(output.value)
    if not output.narrow:
        return {"value": value}
    every = places(value)
    return {"value": value, "narrow": sorted(every.index(encode(step)) for step in output.narrow)}


def from_data(data: Any) -> Problem:
    """The inverse of `to_data`. Raises ValueError."""
    is_added = isinstance(data, dict) and "module" in data
    defaults = _OPTIONAL | _NO_LAUNCH if is_added else _OPTIONAL
    data = record(defaults | data if isinstance(data, dict) else data, "a spec", _FIELDS + " module" * is_added)
    sequence(data["parameters"], "parameters", 1, MAX_PARAMETERS)
    whole_number(data["least_work"], "least_work", 0)
    domains = {name: _dimension(name, value) for name, value in _named(data, "domains").items()}
    constexprs = {n: whole_number(value, n, 0, INT32_MAX) for n, value in _named(data, "constexprs").items()}
    scalars = {name: decode_fraction(value) for name, value in _named(data, "scalars").items()}
    integers = dict.fromkeys([*domains, *constexprs], Sort.INT)
    inputs = {name: _input(name, value, integers, is_added) for name, value in _named(data, "inputs").items()}
    scope = integers | dict.fromkeys(scalars, Sort.REAL)
    outputs = {name: _output(name, value, scope, inputs, is_added) for name, value in _named(data, "outputs").items()}
    key, family = _key(data["key"]), plain_name(data["family"])
    if is_added and any(data[name] != default for name, default in defaults.items()):
        raise ValueError("an added task has no launch")
    launch = Launch(tuple(map(plain_name, data["parameters"])), ()) if is_added else _launch(data, integers)
    module = read_module(data["module"], inputs, outputs) if is_added else None
    spec = Problem(key, family, inputs, outputs, scalars, constexprs, domains, launch, module)
    _check(Candidate.plain(spec))
    if module and len(module.graphs) not in (0, len(spec.timing_shapes)):
        raise ValueError("it must have one graph for each timing shape")
    return with_tiles_apart(spec)


def solution_data(candidate: Candidate) -> dict[str, Any]:
    """For another process, which gets the problem by `dumps`. It is not stored."""
    solution, data = candidate.solution, _OPTIONAL | _data(candidate)
    launch = {name: data[name] for name in _LAUNCH_FIELDS.split()}
    for name, steps in (("before", solution.before), ("after", solution.after)):
        if steps:
            launch[name] = [
                solution_data(Candidate(candidate.problem, x)) if isinstance(x, Solution) else step_data(x)
                for x in steps
            ]
    launch |= {"tried_on": list(solution.tried_on)} if solution.tried_on else {}
    return launch | {"source": solution.source, "tiles": dict(solution.launch.tiles), "box": dict(solution.box)}


def read_candidate(spec: Problem, data: dict[str, Any]) -> Candidate:
    """The inverse of `solution_data`. Raises ValueError for a launch or a box that does not fit the problem."""
    tiles = {name: whole_number(size, name, 0, INT32_MAX) for name, size in _named(data, "tiles").items()}
    launch = _launch(data, dict.fromkeys([*spec.domains, *spec.constexprs, *tiles], Sort.INT))
    box, tried_on = {}, tuple(map(plain_name, data.get("tried_on", ())))
    for name, (lo, hi) in data["box"].items():
        whole = spec.domains[name]
        box[name] = whole_number(lo, name, whole.lo, whole.hi), whole_number(hi, name, lo, whole.hi)
    candidate = Candidate(spec, Solution(data["source"], replace(launch, tiles=tiles), box, tried_on=tried_on))
    _check(candidate)

    def earlier(step: dict[str, Any]) -> Solution | TorchStep:
        if "step" in step:
            return read_step(step, candidate)
        other = read_candidate(spec, step).solution
        if (other.launch.scratch, other.box, other.before, other.after) != (launch.scratch, box, (), ()):
            raise ValueError("its launches differ in their scratch or their shapes")
        return other

    before, after = (sequence(data.get(name, []), name, 0, MAX_PROGRAM_STEPS) for name in ("before", "after"))
    steps = tuple(map(earlier, before)), tuple(read_step(step, candidate) for step in after)
    return replace(candidate, solution=replace(candidate.solution, before=steps[0], after=steps[1]))


def _launch(data: dict[str, Any], integers: Mapping[str, Sort]) -> Launch:
    return Launch(
        parameters=tuple(map(plain_name, sequence(data["parameters"], "parameters", 1, MAX_PARAMETERS))),
        grid=tuple(_extent(axis, integers) for axis in sequence(data["grid"], "grid", 1, 3)),
        sizes={name: _extent(value, integers) for name, value in _named(data, "sizes").items()},
        scratch={name: _scratch(name, value, integers) for name, value in _named(data, "scratch").items()},
        num_warps=whole_number(data["num_warps"], "num_warps", 1, 32),
        num_stages=whole_number(data["num_stages"], "num_stages", 1, 16),
    )


def _key(data: Any) -> str:
    try:
        return str(Key.parse(data))
    except TfeError:
        raise ValueError(f"{brief(data)} is not a spec key") from None


def _named(data: dict[str, Any], field: str) -> dict[str, Any]:
    """In the order of the parameters, since a formatter may reorder a JSON object."""
    most = MAX_DIMENSIONS if field == "domains" else MAX_PARAMETERS
    if not isinstance(data[field], dict) or len(data[field]) > most:
        raise ValueError(f"{field} must be an object of at most {most} names")
    order = [] if field == "domains" else data["parameters"]
    names = sorted(map(plain_name, data[field]), key=lambda name: (order.index(name) if name in order else -1, name))
    return {name: data[field][name] for name in names}


def _dimension(name: str, data: Any) -> Dimension:
    data = record({"also_timed": []} | data if isinstance(data, dict) else data, name, "lo hi timing also_timed")
    lo = whole_number(data["lo"], f"the least {name}", 1, INT32_MAX)
    hi = whole_number(data["hi"], f"the greatest {name}", lo, INT32_MAX)
    others = sequence(data["also_timed"], f"the other timed sizes of {name}", 0, MAX_TIMING_SHAPES - 1)
    timing, *also_timed = (whole_number(size, f"the timed {name}", lo, hi) for size in (data["timing"], *others))
    return Dimension(lo, hi, timing, tuple(also_timed))


def _extent(data: Any, scope: Mapping[str, Sort]) -> Term:
    term = decode(data, {name: sort for name, sort in scope.items() if sort is Sort.INT}, {})
    if term.sort is not Sort.INT:
        raise ValueError("a size must be an integer")
    return term


def _shape(name: str, data: Any, scope: Mapping[str, Sort]) -> tuple[Term, ...]:
    return tuple(_extent(axis, scope) for axis in sequence(data, f"the shape of {name}", 1, MAX_RANK))


def _dtype(name: str, data: Any, allowed: tuple[str, ...]) -> str:
    if data not in allowed:
        raise ValueError(f"the dtype of {name} must be one of {', '.join(allowed)}, not {brief(data)}")
    return str(data)


def _input(name: str, data: Any, scope: Mapping[str, Sort], is_added: bool) -> Input:
    data = record(data, name, "shape dtype lo hi also")
    dtype = _dtype(name, data["dtype"], ADDED_DTYPES if is_added else INPUT_DTYPES)
    ends = (-int(DTYPES[dtype].largest) - 1, int(DTYPES[dtype].largest)) if dtype in INTEGER_BITS else ()
    ends = (0, 1) if dtype == "i1" else ends
    end: Any = real_number if is_added and not ends else whole_number
    lo = end(data["lo"], f"the least value of {name}", *ends)
    hi = end(data["hi"], f"the greatest value of {name}", lo, *ends[1:])
    others = sequence(data["also"], f"the other values of {name}", 0, 8 if ends else 0)
    also = tuple(whole_number(value, "a value", *ends) for value in others)
    return Input(_shape(name, data["shape"], scope), dtype, lo, hi, also)


def _output(name: str, data: Any, scope: Mapping[str, Sort], inputs: Mapping[str, Input], is_added: bool) -> Output:
    data = record({"narrow": []} | data if isinstance(data, dict) else data, name, "shape dtype index value narrow")
    shape = _shape(name, data["shape"], scope)
    index = [plain_name(axis) for axis in sequence(data["index"], f"the index of {name}", len(shape), len(shape))]
    if len(set(index) - scope.keys() - inputs.keys() - RESERVED) < len(index):
        raise ValueError(f"the index of {name} must have a new name for each axis")
    tensors = {tensor: (given.sort, len(given.shape)) for tensor, given in inputs.items()}
    scope = {**scope, **dict.fromkeys(index, Sort.INT)}
    steps = decode_graph(data["value"], scope, tensors) if is_added else []
    value = steps[-1] if is_added else decode(data["value"], scope, tensors)
    if value.sort is not Sort.REAL:
        raise ValueError(f"the value of {name} must be real")
    narrow: tuple[Term, ...] = ()
    if data["narrow"] != []:
        narrow = _narrow(name, data["narrow"], value, steps or decode_places(data["value"], scope, tensors))
    dtype = _dtype(name, data["dtype"], ADDED_DTYPES if is_added else OUTPUT_DTYPES)
    return Output(shape, dtype, tuple(map(t.var, index)), value, narrow)


def _narrow(name: str, data: Any, value: Term, terms: list[Term]) -> tuple[Term, ...]:
    """`terms` are those at each place of the output's value."""
    left, narrow = set(steps_of(value)), []
    for place in sequence(data, f"the narrow steps of {name}", 0, len(left)):
        step = terms[whole_number(place, f"a narrow step of {name}", 0, len(terms) - 1)]
        if step not in left:
            fault = "is listed twice" if step in narrow else "is no operation that gives a real"
            raise ValueError(f"the narrow step {place} of {name} {fault}")
        left.remove(step)
        narrow.append(step)
    return tuple(narrow)


def _scratch(name: str, data: Any, scope: Mapping[str, Sort]) -> Scratch:
    data = record(data, name, "shape dtype")
    return Scratch(_shape(name, data["shape"], scope), _dtype(name, data["dtype"], ADDED_DTYPES))


def _check(candidate: Candidate) -> None:
    _check_names(candidate.problem, candidate.launch)
    _check_extents(candidate)


def _check_names(spec: Problem, launch: Launch) -> None:
    declared = [*spec.inputs, *spec.outputs, *spec.scalars, *spec.constexprs]
    declared += [*launch.scratch, *launch.sizes, *launch.tiles]
    if sorted(declared) != sorted(set(launch.parameters)) or len(launch.parameters) != len(declared):
        raise ValueError("each parameter must be declared once, as a tensor, size, scalar or constexpr")
    for name in sorted(RESERVED.intersection([*declared, *spec.domains])):
        raise ValueError(f"the name {name} is reserved")
    for name in spec.domains:
        if name in declared and launch.sizes.get(name) is not t.var(name):
            raise ValueError(f"{name} names both a dimension and something else")
    if not spec.outputs:
        raise ValueError("it has no output")


def _check_extents(candidate: Candidate) -> None:
    """At the corners of the domain: an empty grid or tensor would make any kernel right, but for a placeholder."""
    for corner in product(*[(d.lo, d.hi) for d in candidate.domains.values()]):
        shape = dict(zip(candidate.domains, corner, strict=True))
        tensors = (x for x in candidate.tensors.values() if not (isinstance(x, Scratch) and x.shape == (t.integer(0),)))
        groups = [(tensor.shape, MAX_INTEGER // 8) for tensor in tensors]
        groups += [((term,), INT32_MAX) for term in (*candidate.launch.sizes.values(), *candidate.launch.grid)]
        for terms, most in groups:
            extents = [candidate.bind(term, shape) for term in terms]
            if any(e.op != "int" or e.data < 1 for e in extents) or prod(e.data for e in extents) > most:
                raise ValueError(f"a shape, size or grid is empty or too large at {shape}")
