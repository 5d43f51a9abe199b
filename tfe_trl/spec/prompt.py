"""The prompt of a task. What all tasks share comes first, so that a server can cache it as a prefix."""

from __future__ import annotations

from tfe_trl.kernel import limits
from tfe_trl.spec.model import Input, Output, Scratch, Spec
from tfe_trl.spec.text import listed
from tfe_trl.spec.tuning import MAX_CONFIGS, ranges
from tfe_trl.terms import build as t
from tfe_trl.terms.printing import formula
from tfe_trl.terms.term import Term

RULES = """\
Write a {lang} kernel for {target}, in one Python code block. It is paid only if it is proved right for every shape \
and input in the domain; faster is better. Rules:
- Write every output element, equal to the definition over the reals. Inputs are read-only.
- No access out of bounds, race, int32 overflow, endless loop or use of a masked lane without `other`.
- Reduce in fp32, round no coarser than the inputs' dtype, and let nothing overflow.
- Hints such as tl.assume and tl.multiple_of must be true.
- Only `kernel`, its @triton.jit helpers and constants are kept. The task owns the grid.
- tl.make_tensor_descriptor (TMA) may be used, within its alignment rules.
- At most {MAX_SOURCE_CHARACTERS} characters, \
{MAX_OPERATIONS} operations once unrolled, {MAX_LOOP_DEPTH} nested loops, \
{MAX_TILE_ELEMENTS} elements a tile, {MAX_SHARED_BYTES} bytes of shared memory, \
{MAX_WORK_FACTOR} times the formula's work."""


def prompt(spec: Spec, target: str = "sm_90a", lang: str = "triton") -> str:
    rules = RULES.format(lang=lang.capitalize(), target=target, **vars(limits))
    return f"{rules}\n\n{describe(spec)}"


def describe(spec: Spec) -> str:
    """The task without the rules."""
    domains = ", ".join(f"{name} in {d.lo}..{d.hi} (timed at {d.timing})" for name, d in spec.domains.items())
    constants = [f"{name} = {value}".replace("e-0", "e-") for name, value in spec.constants.items()]
    constants += [f"{name} = {formula(size)}" for name, size in spec.sizes.items() if formula(size) != name]
    grid = ", ".join(_grid_axis(axis, spec) for axis in spec.grid) + "," * (len(spec.grid) == 1)
    return "\n".join(
        [
            f"```lean\n{spec.lean}\n```",
            f"Formula:\n{spec.formula}",
            "Tensors (contiguous, row-major, 16-byte aligned):",
            *(_tensor(name, tensor) for name, tensor in spec.tensors.items()),
            f"Domain: {domains}",
            f"Constants: {', '.join(constants)}",
            f"Launch: grid ({grid}), num_warps {spec.num_warps}, num_stages {spec.num_stages}",
            _choices(spec),
            f"{spec.annotation}\n@triton.jit\n{spec.signature}",
        ]
    )


def _choices(spec: Spec) -> str:
    *powers, stages = (f"{name} {lo}..{hi}" for name, (lo, hi) in ranges(spec).items())
    return (
        f"Optional: a literal @triton.autotune with at most {MAX_CONFIGS} configs, all of which must be right: "
        f"{', '.join(powers)} (powers of two), {stages}"
    )


def _grid_axis(axis: Term, spec: Spec) -> str:
    """As Triton's users write it: cdiv(N, BLOCK)."""
    if axis.op != "floordiv":
        return formula(axis)
    padded, block = axis.args
    count = t.add(t.sub(padded, block), 1)
    name = next((name for name, size in spec.sizes.items() if size is count), formula(count))
    return f"cdiv({name}, {formula(block)})"


def _tensor(name: str, tensor: Input | Output | Scratch) -> str:
    head = f"{name}: {tensor.dtype}[{listed(tensor.shape)}]"
    if not isinstance(tensor, Input):
        return f"{head}, {'output' if isinstance(tensor, Output) else 'scratch'}"
    return f"{head} in {' or '.join([f'{tensor.lo}..{tensor.hi}', *map(str, tensor.also)])}"
