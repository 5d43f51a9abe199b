"""The prompt of a task. What all tasks share comes first, so that a server can cache it as a prefix."""

from __future__ import annotations

from functools import cache
from importlib.metadata import version

from tfe_trl.spec import allowed, limits
from tfe_trl.spec.problem import Input, Output, Problem
from tfe_trl.spec.text import grid, listed, with_roundings
from tfe_trl.spec.tuning import MAX_CONFIGS, decorator_for, ranges
from tfe_trl.terms.printing import formula
from tfe_trl.terms.targets import TARGET

RULES = """\
Write a {lang} {release} kernel for {target}, in one Python code block. It is paid only if it is proved right for \
every shape and input in the domain; faster is better. Rules:
- Write no launcher: the task launches `kernel` once, as stated below. Only `kernel`, its @triton.jit helpers and \
constants are kept.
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

_IMPORTS = "\n".join([*(allowed.IMPORTS[name] for name in ("triton", "tl", "libdevice")), "import tfe_trl as tfe"])


def prompt(spec: Problem, target: str = TARGET.name, lang: str = "triton") -> str:
    return f"{_rules(target, lang)}\n\n{describe(spec)}"


@cache
def _rules(target: str, lang: str) -> str:
    """For the Triton that is installed, since that is the one which compiles the answer."""
    major, minor = map(int, version("triton").split(".")[:2])
    removed = [name for name, release in allowed.REMOVED_IN.items() if (major, minor) >= release]
    return RULES.format(
        lang=lang.capitalize(),
        release=f"{major}.{minor}",
        target=target,
        refused=", ".join([*removed, *(f"tl.{name}" for name in allowed.UNMODELLED), *allowed.FORBIDDEN]),
        options=", ".join([*allowed.UNMODELLED_OPTIONS, *allowed.FIXED_OPTIONS]),
        libdevice=", ".join(allowed.MODELLED_LIBDEVICE),
        **vars(limits),
    )


def describe(spec: Problem) -> str:
    """The task without the rules."""
    launch, axes = spec.offered, grid(spec.offered.grid, spec.offered.sizes)
    domains = ", ".join(f"{name} in {d.lo}..{d.hi} (timed at {d.timing})" for name, d in spec.domains.items())
    decorators = f"{spec.annotation}  # optional\n{decorator_for(launch).rstrip()}  # optional\n@triton.jit"
    return "\n".join(
        [
            f"Operation: {spec.key.rpartition(':')[2]} ({spec.family})",
            f"Formula:\n{spec.formula}",
            _roundings(spec),
            f"The same in Lean:\n```lean\n{spec.lean}\n```",
            "Tensors (pointers; contiguous, row-major, 16-byte aligned):",
            *(_tensor(name, tensor) for name, tensor in spec.tensors.items()),
            f"Domain: {domains}",
            f"Other arguments: {', '.join(_argument(n, spec) for n in launch.parameters if n not in spec.tensors)}",
            f"Launch: grid {axes}, num_warps {launch.num_warps}, num_stages {launch.num_stages}",
            _choices(spec),
            "Keep this signature and this order of decorators:",
            f"```python\n{_IMPORTS}\n\n{decorators}\n{spec.signature}\n    ...\n```\n",
        ]
    )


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
