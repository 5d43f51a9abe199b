"""Refuses a kernel that Triton would compile wrongly because it misjudges which lanes are aligned, or equal."""

from __future__ import annotations

from itertools import combinations

from tfe_trl.answer.kernel.refusals import UnsupportedKernel
from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.opcodes import ACCESSES, WRITES, Opcode
from tfe_trl.triton_ir.axes import Analysis
from tfe_trl.triton_ir.program import Op, Program, Value

_WIDEST_BYTES = 16


def refuse_false_beliefs(optimised: Program) -> None:
    """`optimised` is the program as Triton analyses it: folding shows it runs of lanes that the source hides."""
    tensors = [value for value in optimised.body.arguments if value.type.pointer]
    for sizes in _aligned_sizes(optimised):
        believed = Analysis(optimised, [*tensors, *sizes], mended=False)
        if believed.doubtful:
            true = Analysis(optimised, [*tensors, *sizes], mended=True)
            for op in optimised.walk():
                _compare(op, believed, true)


def _aligned_sizes(program: Program) -> list[tuple[Value, ...]]:
    """Which sizes a launch may declare multiples of 16: every case for up to three, which no task exceeds."""
    sizes = [value for value in program.body.arguments if not (value.type.pointer or value.type.is_float)]
    counts = {0, 1, len(sizes) - 1, len(sizes)} - {-1}
    return [chosen for count in counts for chosen in combinations(sizes, count)]


def _compare(op: Op, believed: Analysis, true: Analysis) -> None:
    if op.name in ACCESSES:
        for axis in range(len(op.operands[0].type.shape)):
            if (width := _width(op, axis, believed)) > _width(op, axis, true):
                raise UnsupportedKernel(
                    f"Some versions of Triton {op.name} {width} lanes at once here, wrongly taking them to be aligned "
                    "and adjacent. Add the new axis before the arithmetic on an index, as in `256 - i[:, None]`, "
                    "and cast a pointer before adding offsets to it.",
                    op.line,
                )
    # Versions differ in what they carry through a reshape, so no false belief may reach one.
    if op.name is Opcode.RESHAPE and _starts(believed, op.operands[0]) != _starts(true, op.operands[0]):
        raise UnsupportedKernel("Some versions of Triton misjudge the alignment of this reshaped index.", op.line)
    for result in op.results:
        if any(wrong.same > right.same for wrong, right in zip(believed[result], true[result], strict=True)):
            raise UnsupportedKernel("Some versions of Triton wrongly take lanes of this tile to be equal.", op.line)


def _width(access: Op, axis: int, analysis: Analysis) -> int:
    pointer, masks = access.operands[0], access.operands[1 + (access.name in WRITES) :][:1]
    run, divisor, _ = analysis[pointer][axis]
    aligned = max(1, min(divisor, _WIDEST_BYTES) // byte_width(pointer.type.element))
    return min(run, aligned, *(analysis[mask][axis].same for mask in masks))


def _starts(analysis: Analysis, value: Value) -> list[tuple[int, int]]:
    """All that can matter about a tile's runs: a divisor greater than a run is forgotten once the run is broken."""
    return [(run, min(divisor, _WIDEST_BYTES if run == 1 else run)) for run, divisor, _ in analysis[value]]
