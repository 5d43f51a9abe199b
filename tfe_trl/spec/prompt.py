"""The prompt of a task. What all tasks share comes first, so that a server can cache it as a prefix."""

from __future__ import annotations

from functools import cache
from importlib.metadata import version

from tfe_trl.spec import allowed, limits
from tfe_trl.spec.calls import CLASS_NAME, KERNEL, PROGRAM, entry_of, form_of, module_of
from tfe_trl.spec.problem import EVERY_CALL, Input, Module, Output, Plain, Problem, TensorRef
from tfe_trl.spec.text import grid, listed, with_roundings
from tfe_trl.spec.tuning import MAX_CONFIGS, decorator_for, ranges
from tfe_trl.terms.printing import formula
from tfe_trl.terms.targets import TARGET

RULES = """\
Write a {lang} {release} {form} for {target}, in one Python code block. It is paid only if it is proved right for \
every shape and input in the domain; faster is better. Rules:
{launching}
- Write every output element, equal to the formula over the reals, each step to a relative 2^-17. Inputs are read-only.
- No access out of bounds, race, int32 overflow (cast large offsets to tl.int64), endless loop or use of a masked lane \
without `other`.
- Compute in fp32 (tl.dot's tf32 is not), and let nothing overflow or cancel that the formula does not. Round to the \
task's dtype only where the model does, attention's weights or scaled queries for a dot, and up to 4 steps that only \
products, quotients, roots and sums of one sign follow.
- Hints such as tl.assume and tl.multiple_of must be true.
- tl.make_tensor_descriptor (TMA) may be used in the kernel, with base, strides and offsets aligned to 16 bytes.
- tl.range may take flatten over an inner loop with constant bounds. With 4 warps, only a plain matmul by TMA may take \
warp_specialize.
- Refused: {refused}; the options {options}; all of libdevice but {libdevice}.
- At most {MAX_SOURCE_CHARACTERS} characters, \
{MAX_OPERATIONS} operations once unrolled, {MAX_LOOP_DEPTH} nested loops, \
{MAX_TILE_ELEMENTS} elements a tile, {MAX_SHARED_BYTES} bytes of shared memory, \
{MAX_WORK_FACTOR} times the formula's work."""

_LAUNCHING = {
    KERNEL: """\
- Write no launcher: the task launches `kernel` once, as stated below. Only `kernel`, its @triton.jit helpers and \
constants are kept.""",
    PROGRAM: f"""\
- Write the kernels and the host code that allocates the outputs, launches them and returns the outputs. The host code \
is read, never run: it may use shapes, strides, `if` on shapes, loops of fixed length, helpers, grid lambdas, \
triton.heuristics and triton.autotune with up to {limits.MAX_PROGRAM_CONFIGS} configs.
- Leave only allocations, views, casts, copies and fills to torch. Keep no state between calls, read no tensor's \
values on the host, and refuse no shape of the domain. A call may take {limits.MAX_PROGRAM_STEPS} steps on the GPU, \
and {limits.MAX_BOXES} ranges of shapes may differ in their constexprs or branches.
- tl.atomic_add, atomic_max or atomic_min may update an fp32 tensor that an earlier step has written, if its result is \
unused and its launch does not otherwise access those elements. An autotuner must reset or restore that tensor.""",
}
_IMPORTS = "\n".join(allowed.IMPORTS[name] for name in ("triton", "tl", "libdevice"))


def prompt(spec: Problem, target: str = TARGET.name, lang: str = "triton", form: str | None = None) -> str:
    return f"{_rules(target, lang, form_of(spec, form))}\n\n{describe(spec, form)}"


@cache
def _rules(target: str, lang: str, form: str) -> str:
    """For the Triton that is installed, since that is the one which compiles the answer."""
    major, minor = map(int, version("triton").split(".")[:2])
    removed = [name for name, release in allowed.REMOVED_IN.items() if (major, minor) >= release]
    forbidden = [name for name in allowed.FORBIDDEN if form == KERNEL or name != "triton.heuristics"]
    unmodelled = ["other atomics" if form == PROGRAM and x == "atomic_*" else f"tl.{x}" for x in allowed.UNMODELLED]
    return RULES.format(
        form=form,
        launching=_LAUNCHING[form],
        lang=lang.capitalize(),
        release=f"{major}.{minor}",
        target=target,
        refused=", ".join([*removed, *unmodelled, *forbidden]),
        options=", ".join([*allowed.UNMODELLED_OPTIONS, *allowed.FIXED_OPTIONS]),
        libdevice=", ".join(allowed.MODELLED_LIBDEVICE),
        **vars(limits),
    )


def describe(spec: Problem, form: str | None = None) -> str:
    """The task without the rules."""
    lines = [f"Operation: {spec.key.rpartition(':')[2]} ({spec.family})"]
    lines += _code(spec.module) if spec.module else _formulas(spec)
    is_program = form_of(spec, form) == PROGRAM
    lines.append(f"Tensors ({'on the GPU' if is_program else 'pointers'}; contiguous, row-major, 16-byte aligned):")
    lines += [_tensor(_called(name, spec), tensor) for name, tensor in spec.tensors.items()]
    timed = {name: " and ".join(str(shape[name]) for shape in spec.timing_shapes) for name in spec.domains}
    domains = ", ".join(f"{name} in {d.lo}..{d.hi} (timed at {timed[name]})" for name, d in spec.domains.items())
    lines.append(f"Domain: {domains or 'these shapes only'}")
    return "\n".join([*lines, *(_program(spec) if is_program else _kernel(spec))])


def _formulas(spec: Problem) -> list[str]:
    return [f"Formula:\n{spec.formula}", _roundings(spec), f"The same in Lean:\n```lean\n{spec.lean}\n```"]


def _code(module: Module) -> list[str]:
    lines = [f"The formula is what this computes over the reals:\n```python\n{module.source.strip()}\n```"]
    if module.constructor:
        lines.append(f"It is constructed with ({', '.join(map(_spelled, module.constructor))}).")
    arguments = ", ".join(
        name if value == TensorRef(name) else f"{name}={_spelled(value)}" for name, value in module.arguments.items()
    )
    if module.library:
        calls = (
            "linear, matmul, convolutions, pools, norms, activations, softmax, sum, mean, max, min and arithmetic"
            if module.library == (EVERY_CALL,)
            else ", ".join(module.library)
        )
        lines.append(f"These too may be left to torch, so long as a kernel's result reaches an output: {calls}.")
    lines += ["The operands of dots and convolutions may be rounded to tf32."] * module.tf32
    return [*lines, f"It is called with ({arguments}), and returns {_spelled(module.returns)}."]


def _spelled(value: Plain) -> str:
    match value:
        case TensorRef(name, is_0d):
            return f"{name}[0]" if is_0d else name
        case tuple():
            return f"({', '.join(map(_spelled, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(_spelled, value))}]"
        case dict():
            return f"{{{', '.join(f'{key!r}: {_spelled(item)}' for key, item in value.items())}}}"
    return repr(value)


def _called(name: str, spec: Problem) -> str:
    """With the name that a parameter has in the module."""
    return name + "".join(f" (self.{own})" for own, x in module_of(spec).parameters.items() if x.name == name)


def _kernel(spec: Problem) -> list[str]:
    launch, axes = spec.offered, grid(spec.offered.grid, spec.offered.sizes)
    decorators = f"{spec.annotation}  # optional\n{decorator_for(launch).rstrip()}  # optional\n@triton.jit"
    return [
        f"Other arguments: {', '.join(_argument(n, spec) for n in launch.parameters if n not in spec.tensors)}",
        f"Launch: grid {axes}, num_warps {launch.num_warps}, num_stages {launch.num_stages}",
        _choices(spec),
        "Keep this signature and this order of decorators:",
        f"```python\n{_IMPORTS}\nimport tfe_trl as tfe\n\n{decorators}\n{spec.signature}\n    ...\n```\n",
    ]


def _program(spec: Problem) -> list[str]:
    name, signature = entry_of(spec)
    constants = ", ".join(
        _argument(n, spec) for n in spec.offered.parameters if n in spec.scalars or n in spec.constexprs
    )
    if name == CLASS_NAME:
        task = f"Define {name}, with the same constructor and parameters, and a `forward` that returns the same:"
    else:
        task = f"Define `{name}`, which returns {_spelled(module_of(spec).returns)}:"
    imports = "\n".join(["import torch", *["import torch.nn as nn"] * (name == CLASS_NAME), _IMPORTS])
    outline = f"```python\n{imports}\n\n{signature}\n    ...\n```\n"
    return [*[f"Constants: {constants}"] * bool(constants), task, outline]


def _roundings(spec: Problem) -> str:
    inner = [name for name, y in spec.outputs.items() if set(y.narrow) - {y.value}]
    if not inner:
        return "Rounding: every step before the store counts as fp32."
    lines = (f"{name} = {with_roundings(spec.as_modelled(name))}" for name in inner)
    return "\n".join([f"Rounding: the model rounds at each {spec.dtype}(), and so may you:", *lines])


def _argument(name: str, spec: Problem) -> str:
    if name in spec.offered.sizes:
        size = formula(spec.offered.sizes[name])
        return f"{name}{f' = {size}' * (size != name)} (int32)"
    return f"{name} = {spec.constants[name]}".replace("e-0", "e-") + " (fp32)" * (name in spec.scalars)


def _choices(spec: Problem) -> str:
    *powers, stages = (f"{name} {lo}..{hi}" for name, (lo, hi) in ranges(spec).items())
    return (
        f"Autotune: a literal list of at most {MAX_CONFIGS} configs may choose {stages} and, as powers of two, "
        f"{', '.join(powers)}. The grid is computed from each config's tiles. Every config must be right; "
        "the fastest is paid."
    )


def _tensor(name: str, tensor: Input | Output) -> str:
    head = f"{name}: {tensor.dtype}[{listed(tensor.shape)}]"
    if not isinstance(tensor, Input):
        return f"{head}, {'output' if isinstance(tensor, Output) else 'scratch'}"
    return f"{head} in {' or '.join([f'{tensor.lo}..{tensor.hi}', *map(str, tensor.also)])}"
