"""One kernel's turn on the GPU: checked, timed and held against the floor, within a bound on memory."""

from __future__ import annotations

import ctypes
import gc
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tfe_trl.reward.timing.agreement import draw_inputs, run_binaries
from tfe_trl.reward.timing.floor import Memory, floor_us
from tfe_trl.reward.timing.measure import measure
from tfe_trl.reward.timing.messages import Disturbed, OutOfMemory, Timing, TimingFailed, TimingJob
from tfe_trl.reward.timing.running import DTYPES, of_pytorch
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.store.claims import claimed
from tfe_trl.triton_ir.launch import compile_launches

WORKSPACE_BYTES = 2 << 30  # beside the task's tensors, for the reference and for flushing the cache
PATIENCE_S = 30.0
_CU_LIMIT_STACK_SIZE, _DEFAULT_STACK_BYTES = 0, 1024


def trial(job: TimingJob, device: int, claims: Path) -> Timing:
    torch.cuda.set_device(device)
    candidate = job.candidate
    binaries = [] if job.digest is None else compile_launches(candidate, job.digest, candidate.timing_shape)
    card, allowed = torch.cuda.get_device_properties(device), allowed_bytes(candidate, binaries)
    torch.cuda.set_per_process_memory_fraction(min(1.0, allowed / card.total_memory))
    failure: TimingFailed | None = None
    with claimed(claims, f"GPU {card.uuid}", PATIENCE_S):  # ranks that share a GPU would slow each other's kernels
        try:
            timing = _of_pytorch(candidate.problem) if job.digest is None else _of_solution(binaries, candidate)
        except torch.OutOfMemoryError:
            kind = TimingFailed if _takes_more(candidate, binaries) else OutOfMemory
            needs = f": this task needs up to {allowed / 2**30:.1f} GiB" if allowed < math.inf else " for this task"
            failure = kind(f"The GPU has no room{needs} beside the trainer.")
        except Disturbed as disturbance:
            failure = Disturbed(*disturbance.args)
        if candidate.problem.module:
            gc.collect()  # its rebuilt code is a cycle
        _give_memory_back(binaries)  # not in a handler, whose traceback holds the tensors
    if failure:
        raise failure
    return timing


def allowed_bytes(candidate: Candidate, binaries: Sequence[Any]) -> float:
    """What an added task's own code and the library take is not known."""
    if candidate.problem.module:
        return math.inf
    shape = candidate.timing_shape
    tensors = sum(
        math.prod(candidate.extents(x.shape, shape)) * DTYPES[x.dtype].itemsize for x in candidate.tensors.values()
    )
    descriptors = sum(
        math.prod(candidate.extents(step.launch.grid, shape)) * binary.metadata.global_scratch_size
        for step, binary in zip(candidate.solution.launches, binaries, strict=True)
    )
    return float(tensors + descriptors + WORKSPACE_BYTES)


def _takes_more(candidate: Candidate, binaries: Sequence[Any]) -> bool:
    """Whether it needs memory that another answer to its task would not."""
    return bool(candidate.launch.scratch) or any(
        x.metadata.global_scratch_size or _enlarges_stacks(x) for x in binaries
    )


def _of_solution(binaries: Sequence[Any], candidate: Candidate) -> Timing:
    checked = run_binaries(binaries, candidate, candidate.timing_shape)
    floor = floor_us(candidate.problem, candidate.timing_shape, checked.tensors, Memory.of_current_gpu())
    pins = any("evict_last" in binary.asm["ptx"] for binary in binaries)
    return above_floor(measure(checked.launch, [x for x in checked.tensors.values() if pins and x.numel()]), floor)


def _of_pytorch(spec: Problem) -> Timing:
    inputs = draw_inputs(spec, spec.timing_shape, torch.Generator("cuda"))
    timings = [measure(way, list(inputs.values())) for way in of_pytorch(spec, inputs)]  # Inductor pins what it rereads
    return min(timings, key=lambda timing: timing.latency_us)


def above_floor(timing: Timing, floor: float) -> Timing:
    if timing.latency_us < floor:
        raise TimingFailed(
            f"It measured {timing.latency_us:.1f} µs, but the card's memory needs {floor:.1f} µs to move its bytes."
        )
    return timing


def _enlarges_stacks(binary: Any) -> bool:
    """For a kernel that spills, the driver enlarges the stack of every thread that the card can hold, and leaves it."""
    return bool(4 * getattr(binary, "n_spills", 0) > _DEFAULT_STACK_BYTES)


def _give_memory_back(binaries: Sequence[Any]) -> None:
    torch.cuda.empty_cache()
    if any(map(_enlarges_stacks, binaries)):
        ctypes.CDLL("libcuda.so.1").cuCtxSetLimit(_CU_LIMIT_STACK_SIZE, ctypes.c_size_t(_DEFAULT_STACK_BYTES))
