"""What is to be proved of a kernel. Unlike the generator, this package is trusted: see docs/proof.md."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction

from tfe_trl.certify.statement import syntax
from tfe_trl.certify.statement.lowering import Kernel
from tfe_trl.certify.statement.readings import UNDERFLOW, is_near, value_of
from tfe_trl.certify.statement.syntax import NoProof, fraction
from tfe_trl.certify.theorem import KERNEL_HEADING
from tfe_trl.spec import text
from tfe_trl.spec.problem import Input
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import printing
from tfe_trl.terms.printing import lean_name
from tfe_trl.terms.term import Sort, Term
from tfe_trl.triton_ir.program import Program


def statement(
    program: Program, candidate: Candidate, readings: Mapping[float, Term], exp_floor: int | None = None
) -> str:
    """Lean text that defines the spec, the kernel, its launch and `Claim : Prop`."""
    refuse_scratch(candidate)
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
        text.lean(candidate.problem.definitions.values()),
        "namespace Kernel",
        _launch(program, candidate),
        "\n".join([KERNEL_HEADING, *notes, *map(syntax.definition, kernel.definitions)]),
        f"noncomputable def body : Stmt ℝ := {syntax.block(kernel.body)}",
        "end Kernel",
        _claim(candidate, bounded=exp_floor is not None),
    ]
    return "\n\n".join(parts)


def refuse_scratch(candidate: Candidate) -> None:
    if candidate.launch.scratch:
        raise NoProof(f"the Lean semantics has no scratch tensors, such as {next(iter(candidate.launch.scratch))}")


def _launch(program: Program, candidate: Candidate) -> str:
    binders = [f"({lean_name(name)} : ℤ)" for name in candidate.domains]
    binders += [_binder(*item) for item in candidate.inputs.items()]
    tensors = ",".join(f"\n    {_tensor(candidate, name)}" for name in candidate.tensors)
    return (
        f"noncomputable def launch {' '.join(binders)} : Launch ℝ where\n"
        f"  grid := [{', '.join(_integers(candidate, candidate.launch.grid))}]\n"
        f"  arguments := [{', '.join(_argument(candidate, name) for name in program.parameters)}]\n"
        f"  tensors := [{tensors}]"
    )


def _claim(candidate: Candidate, bounded: bool) -> str:
    """Float inputs are any reals, or if `bounded` those in the task's range."""
    lines = ["def Claim : Prop :=", "∀ (ℝ : Type) [Reals ℝ],"]
    for name, dimension in candidate.domains.items():
        size = lean_name(name)
        lines.append(f"∀ {size} : ℤ, {dimension.lo} ≤ {size} ∧ {size} ≤ {dimension.hi} →")
    for name, tensor in candidate.inputs.items():
        element = f"{lean_name(name)} offset"
        lo, hi, *also = (_element(tensor, value) for value in (tensor.lo, tensor.hi, *tensor.also))
        allowed = [f"{lo} ≤ {element} ∧ {element} ≤ {hi}", *(f"{element} = {value}" for value in also)]
        in_range = f" (∀ offset, {' ∨ '.join(allowed)}) →" if bounded or tensor.sort is Sort.INT else ""
        lines.append(f"∀ {_binder(name, tensor)},{in_range}")
    arguments = " ".join(map(lean_name, (*candidate.domains, *candidate.inputs)))
    return "\n  ".join([*lines, f"Correct (ℝ := ℝ) (Kernel.launch {arguments}) Kernel.body"])


def _element(tensor: Input, value: float) -> str:
    return str(value) if tensor.sort is Sort.INT else printing.lean(fraction(Fraction(value)))


def _binder(name: str, tensor: Input) -> str:
    return f"({lean_name(name)} : ℤ → {'ℤ' if tensor.sort is Sort.INT else 'ℝ'})"


def _integers(candidate: Candidate, terms: tuple[Term, ...]) -> list[str]:
    return [printing.lean(candidate.bind(term)) for term in terms]


def _argument(candidate: Candidate, name: str) -> str:
    if name in candidate.tensors:
        return f".pointer {list(candidate.tensors).index(name)} 0"
    if name in candidate.scalars:
        return f".real ({printing.lean(fraction(candidate.scalars[name]))})"
    return f".int ({printing.lean(candidate.bind(candidate.launch.sizes[name]))})"


def _tensor(candidate: Candidate, name: str) -> str:
    shape = _integers(candidate, candidate.tensors[name].shape)
    if name in candidate.outputs:
        return f".output [{', '.join(shape)}] fun index => {_spec_at_index(candidate, name)}"
    size = " * ".join(f"({extent})" for extent in shape) or "1"
    kind = "int" if candidate.inputs[name].sort is Sort.INT else "real"
    return f".input ({size}) fun offset => .{kind} ({lean_name(name)} offset)"


def _spec_at_index(candidate: Candidate, output: str) -> str:
    """The definition that the prompt shows, applied to the task's constants and to row-major views of the inputs."""
    definition = candidate.problem.definitions[output]
    if definition.value.sort is not Sort.REAL:
        raise NoProof(f"the Lean semantics has no integer outputs, such as {output}")
    given = {name: lean_name(name) for name in candidate.domains}
    given |= {name: str(value) for name, value in candidate.constexprs.items()}
    given |= {name: printing.lean(fraction(value)) for name, value in candidate.scalars.items()}
    given |= {name: _row_major(lean_name(name), _integers(candidate, x.shape)) for name, x in candidate.inputs.items()}
    given |= {index.name: f"coordinate index {axis}" for axis, index in enumerate(candidate.outputs[output].index)}
    return " ".join([definition.name, *(f"({given[name]})" for name, _ in definition.parameters)])


def _row_major(tensor: str, shape: list[str]) -> str:
    if not shape:
        return f"{tensor} 0"
    offset = "axis0"
    for axis, extent in enumerate(shape[1:], 1):
        offset = f"({offset} * ({extent}) + axis{axis})"
    return f"fun {' '.join(f'axis{axis}' for axis in range(len(shape)))} => {tensor} {offset}"
