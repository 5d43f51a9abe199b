"""What is to be proved of a kernel. Unlike the generator, this package is trusted: see docs/lean.md."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fractions import Fraction

from tfe_trl.kernel.program import Program
from tfe_trl.proof.statement import syntax
from tfe_trl.proof.statement.lowering import Kernel
from tfe_trl.proof.statement.readings import UNDERFLOW, is_near, value_of
from tfe_trl.proof.statement.syntax import NoProof, fraction
from tfe_trl.proof.theorem import KERNEL_HEADING
from tfe_trl.spec.model import Input, Spec
from tfe_trl.terms import printing
from tfe_trl.terms.printing import lean_name
from tfe_trl.terms.term import Sort, Term


def statement(program: Program, spec: Spec, readings: Mapping[float, Term], exp_floor: int | None = None) -> str:
    """Lean text that defines the spec, the kernel, its launch and `Claim : Prop`."""
    refuse_scratch(spec)
    notes = []
    for literal, constant in readings.items():
        if not is_near(literal, value_of(constant)):
            raise NoProof(f"the literal {literal!r} is not within 2 ulp of {printing.formula(constant)}")
        notes.append(f"-- The literal {float(literal)!r} is read as {printing.lean(constant)}.")
    if exp_floor is not None:
        if exp_floor > UNDERFLOW:
            raise NoProof(f"exp is 0 only below {UNDERFLOW}, and not below {exp_floor}")
        notes.append(f"-- The kernel's exp(t) is read as 0 where t < {exp_floor}.")
    kernel = Kernel(program, readings, exp_floor)
    parts = [
        spec.lean.partition("\n")[2],
        "namespace Kernel",
        _launch(program, spec),
        "\n".join([KERNEL_HEADING, *notes, *map(syntax.definition, kernel.definitions)]),
        f"noncomputable def body : Stmt ℝ := {syntax.block(kernel.body)}",
        "end Kernel",
        _claim(spec, bounded=exp_floor is not None),
    ]
    return "\n\n".join(parts)


def refuse_scratch(spec: Spec) -> None:
    if spec.scratch:
        raise NoProof(f"the Lean semantics has no scratch tensors, such as {next(iter(spec.scratch))}")


def _launch(program: Program, spec: Spec) -> str:
    binders = [f"({lean_name(name)} : ℤ)" for name in spec.domains] + [_binder(*item) for item in spec.inputs.items()]
    tensors = ",".join(f"\n    {_tensor(spec, name)}" for name in spec.tensors)
    return (
        f"noncomputable def launch {' '.join(binders)} : Launch ℝ where\n"
        f"  grid := [{', '.join(_integers(spec, spec.grid))}]\n"
        f"  arguments := [{', '.join(_argument(spec, name) for name in program.parameters)}]\n"
        f"  tensors := [{tensors}]"
    )


def _claim(spec: Spec, bounded: bool) -> str:
    """Float inputs are any reals, or if `bounded` those in the task's range."""
    lines = ["def Claim : Prop :=", "∀ (ℝ : Type) [Reals ℝ],"]
    for name, dimension in spec.domains.items():
        size = lean_name(name)
        lines.append(f"∀ {size} : ℤ, {dimension.lo} ≤ {size} ∧ {size} ≤ {dimension.hi} →")
    for name, tensor in spec.inputs.items():
        element = f"{lean_name(name)} offset"
        lo, hi, *also = (_element(tensor, value) for value in (tensor.lo, tensor.hi, *tensor.also))
        allowed = [f"{lo} ≤ {element} ∧ {element} ≤ {hi}", *(f"{element} = {value}" for value in also)]
        in_range = f" (∀ offset, {' ∨ '.join(allowed)}) →" if bounded or tensor.sort is Sort.INT else ""
        lines.append(f"∀ {_binder(name, tensor)},{in_range}")
    arguments = " ".join(map(lean_name, (*spec.domains, *spec.inputs)))
    return "\n  ".join([*lines, f"Correct (ℝ := ℝ) (Kernel.launch {arguments}) Kernel.body"])


def _element(tensor: Input, value: int | Fraction) -> str:
    return str(value) if tensor.sort is Sort.INT else printing.lean(fraction(Fraction(value)))


def _binder(name: str, tensor: Input) -> str:
    return f"({lean_name(name)} : ℤ → {'ℤ' if tensor.sort is Sort.INT else 'ℝ'})"


def _integers(spec: Spec, terms: tuple[Term, ...]) -> list[str]:
    return [printing.lean(spec.bind(term)) for term in terms]


def _argument(spec: Spec, name: str) -> str:
    if name in spec.tensors:
        return f".pointer {list(spec.tensors).index(name)} 0"
    if name in spec.scalars:
        return f".real ({printing.lean(fraction(spec.scalars[name]))})"
    return f".int ({printing.lean(spec.bind(spec.sizes[name]))})"


def _tensor(spec: Spec, name: str) -> str:
    shape = _integers(spec, spec.tensors[name].shape)
    if name in spec.outputs:
        return f".output [{', '.join(shape)}] fun index => {_spec_at_index(spec, name)}"
    size = " * ".join(f"({extent})" for extent in shape) or "1"
    kind = "int" if spec.inputs[name].sort is Sort.INT else "real"
    return f".input ({size}) fun offset => .{kind} ({lean_name(name)} offset)"


def _spec_at_index(spec: Spec, output: str) -> str:
    """The definition that the prompt shows, applied to the task's constants and to row-major views of the inputs."""
    header = re.search(rf"^def (\w+\.{re.escape(output)}) (.*) : ℝ :=$", spec.lean, re.MULTILINE)
    if header is None:
        raise NoProof(f"the Lean semantics has no integer outputs, such as {output}")
    given = {name: lean_name(name) for name in spec.domains}
    given |= {name: str(value) for name, value in spec.constexprs.items()}
    given |= {name: printing.lean(fraction(value)) for name, value in spec.scalars.items()}
    given |= {name: _row_major(lean_name(name), _integers(spec, tensor.shape)) for name, tensor in spec.inputs.items()}
    given |= {variable.name: f"coordinate index {axis}" for axis, variable in enumerate(spec.outputs[output].index)}
    names = [name.strip("«»") for group in re.findall(r"\(([^:]*) :", header[2]) for name in group.split()]
    return " ".join([header[1], *(f"({given[name]})" for name in names)])


def _row_major(tensor: str, shape: list[str]) -> str:
    if not shape:
        return f"{tensor} 0"
    offset = "axis0"
    for axis, extent in enumerate(shape[1:], 1):
        offset = f"({offset} * ({extent}) + axis{axis})"
    return f"fun {' '.join(f'axis{axis}' for axis in range(len(shape)))} => {tensor} {offset}"
