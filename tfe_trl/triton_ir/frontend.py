"""A cleaned kernel to a `Program`, by way of Triton's unoptimised TTIR, and on to a binary."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from triton._C.libtriton import passes

from tfe_trl.answer.kernel.refusals import InvalidKernel, OverSharedMemory, UnsupportedKernel
from tfe_trl.answer.kernel.source import CleanKernel
from tfe_trl.spec import limits
from tfe_trl.spec.solution import Candidate
from tfe_trl.spec.tuning import corner_grids
from tfe_trl.terms.dtypes import byte_width
from tfe_trl.terms.opcodes import CONTROL, VIEWS, Opcode
from tfe_trl.terms.targets import TARGET
from tfe_trl.triton_ir import compiler, ttir
from tfe_trl.triton_ir.accumulation import refuse_misread_updates
from tfe_trl.triton_ir.axes import ALIGNMENT
from tfe_trl.triton_ir.diagnostics import captured, explain, raise_if_the_machine_failed
from tfe_trl.triton_ir.flattening import refuse_false_fusions
from tfe_trl.triton_ir.guard import FILE_NAME
from tfe_trl.triton_ir.program import Op, Program
from tfe_trl.triton_ir.structure import read_program
from tfe_trl.triton_ir.vectors import refuse_false_beliefs
from tfe_trl.triton_ir.warp_groups import refuse_false_splits

_COMPUTE_NOTHING = VIEWS | CONTROL | {Opcode.CONSTANT, Opcode.HINT}


@dataclass(frozen=True, eq=False)
class Translation:
    program: Program
    digest: str  # of the TTIR, without names or locations
    kernel: CleanKernel
    unlowered: list[Any]  # Triton's module, until `lower` uses it up


def translate(kernel: CleanKernel, is_a_step: bool = False) -> Translation:
    """Raises `InvalidKernel` or `UnsupportedKernel`."""
    _, module = compiler.front_end(kernel)
    digest = ttir.digest(ttir.anonymous(module.str_nodebug()))
    program = program_of(module, kernel)
    _check_atomics(program, is_a_step)
    return Translation(program, digest, kernel, [module])


def _check_atomics(program: Program, is_a_step: bool) -> None:
    """A kernel on its own finds its outputs undefined, and the timer runs it again on what it left."""
    for atomic in (op for op in program.walk() if op.name is Opcode.ATOMIC):
        if not atomic.operands[1].type.is_float:
            raise UnsupportedKernel("An atomic maximum or minimum is modelled only in fp32.", atomic.line)
        if not is_a_step:
            message = "An atomic is modelled only in a program, on a tensor that an earlier step has written."
            raise UnsupportedKernel(message, atomic.line)
        if any(op.attrs.get("flatten") or op.attrs.get("warp_specialize") for op in program.walk()):
            raise UnsupportedKernel("An atomic beside `flatten` or `warp_specialize` is not modelled.", atomic.line)


def program_of(module: Any, kernel: CleanKernel) -> Program:
    candidate, lines = kernel.candidate, ttir.source_lines(module.str(), FILE_NAME, kernel.lines)
    parameters = tuple(name for name in candidate.launch.parameters if name not in candidate.constexprs)
    return read_program(ttir.anonymous(module.str_nodebug()), lines, parameters, candidate.inputs)


def lower(translation: Translation) -> dict[str, Any]:
    """Compile to a binary for the target, and return facts about it. Raises `InvalidKernel` or `UnsupportedKernel`."""
    kernel, candidate = translation.kernel, translation.kernel.candidate
    module = translation.unlowered.pop() if translation.unlowered else compiler.front_end(kernel)[1]
    stages, facts = compiler.back_end(candidate.launch)
    for name, stage in stages.items():
        with captured() as printed, compiler.without_line_tables():
            try:
                module = stage(module, facts)
            except Exception as error:
                raise_if_the_machine_failed(error)
                reason, line = explain(error, printed())
                message = f"It does not compile for {TARGET.name}: {reason}"
                raise InvalidKernel(message, kernel.lines.get(line)) from None
        if name == "ttir":
            if _dots(module):
                _refuse_new_dots(translation)
            optimised = program_of(module, kernel)
            _check_code_size(optimised, candidate.launch.num_warps)
            refuse_false_beliefs(optimised)
            refuse_misread_updates(optimised)
            refuse_false_fusions(optimised)
            refuse_false_splits(optimised, candidate.launch.num_warps)
        if name == "ttgir" and "warp_specialize" in kernel.text and "ttg.warp_specialize(" in module.str_nodebug():
            refuse_false_splits(optimised, candidate.launch.num_warps, was_split=True)
        _check_shared(facts)
    if facts["shared"] + _pipelined_bytes(optimised, candidate.launch.num_stages) > TARGET.shared_bytes:
        _check_shared_when_aligned(kernel)
    _check_scratch(facts.get("global_scratch_size") or 0, candidate)
    return {"shared_bytes": facts["shared"], "binary_bytes": len(module)}


def _check_shared(facts: dict[str, Any]) -> None:
    if (shared := facts.get("shared", 0)) > TARGET.shared_bytes:
        raise OverSharedMemory(
            f"The kernel needs {shared:,} bytes of shared memory; {TARGET.name} has {TARGET.shared_bytes:,}."
        )


def _pipelined_bytes(program: Program, num_stages: int) -> int:
    """The most that buffers for the loads in loops could take."""
    loops = [op for op in program.walk() if op.name is Opcode.FOR]
    if not any(op.name is Opcode.DOT or op.attrs.get("stages") for op in program.walk()):
        return 0
    loads = [op.results[0].type for op in program.walk() if op.name is Opcode.LOAD] if loops else []
    stages = max([num_stages, *(loop.attrs.get("stages") or 0 for loop in loops)])
    return stages * sum(math.prod(tile.shape) * byte_width(tile.element) for tile in loads)


def _check_shared_when_aligned(kernel: CleanKernel) -> None:
    """A launch tells Triton which sizes are multiples of 16, and only then may it pipeline a load."""
    candidate = kernel.candidate
    sizes = {name: candidate.bind(size) for name, size in candidate.launch.sizes.items()}
    if aligned := [name for name, size in sizes.items() if size.free or size.data % ALIGNMENT == 0]:
        module, (stages, facts) = compiler.front_end(kernel, aligned)[1], compiler.back_end(candidate.launch)
        for stage in takewhile(lambda _: "shared" not in facts, stages.values()):
            with captured(), compiler.without_line_tables():
                module = stage(module, facts)
        _check_shared(facts)


def _check_code_size(program: Program, num_warps: int) -> None:
    """The back end writes an operation out once for each lane that a thread holds."""

    def lanes(op: Op) -> int:
        if op.name in _COMPUTE_NOTHING:
            return 0
        if op.name is Opcode.DOT and op.attrs["precision"] == "ieee" and op.operands[0].type.element == "f32":
            return math.prod(op.results[0].type.shape) * op.operands[0].type.shape[-1]  # not on the tensor cores
        return max((math.prod(value.type.shape) for value in (*op.operands, *op.results)), default=0)

    if sum(map(lanes, program.walk())) > limits.MAX_THREAD_OPERATIONS * TARGET.warp_size * num_warps:
        raise InvalidKernel(
            f"With its tiles spread over {num_warps} warps, a thread has more than "
            f"{limits.MAX_THREAD_OPERATIONS:,} operations. Use smaller tiles, more warps or a loop."
        )


def _check_scratch(each: int, candidate: Candidate) -> None:
    """Every program keeps its own tensor descriptors in global memory."""
    if each and (needed := each * max(map(math.prod, corner_grids(candidate)))) > limits.MAX_DESCRIPTOR_BYTES:
        raise InvalidKernel(
            f"At the largest shape, the programs' tensor descriptors take {needed:,} bytes; "
            f"the limit is {limits.MAX_DESCRIPTOR_BYTES:,}. Use larger tiles or fewer descriptors."
        )


def _dots(module: Any) -> int:
    return ttir.anonymous(module.str_nodebug()).count(" = tt.dot ")


def _refuse_new_dots(translation: Translation) -> None:
    """Triton's combine pass makes a tf32 dot of some sums of products: less precise than what was verified."""
    names = [op.name for op in translation.program.walk()]
    if Opcode.REDUCE not in names and Opcode.DOT in names:
        return
    module = compiler.front_end(translation.kernel)[1]
    compiler.run_passes(module, passes.common.add_inliner, passes.common.add_canonicalizer)
    before = _dots(module)  # inlining changes the count too, so count round that one pass
    compiler.run_passes(module, passes.ttir.add_combine)
    if _dots(module) > before or Opcode.DOT not in names:
        raise UnsupportedKernel("Triton turns a sum of broadcast products into a tf32 dot. Write it with `tl.dot`.")
