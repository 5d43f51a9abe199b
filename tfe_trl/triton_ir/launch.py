"""Launching on a GPU exactly the TTIR that was verified."""

from __future__ import annotations

import contextvars
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import triton
from triton.compiler.compiler import ASTSource

from tfe_trl.answer.kernel.refusals import KernelError
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.problem import Shape
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir import compiler, ttir
from tfe_trl.triton_ir.axes import ALIGNMENT
from tfe_trl.triton_ir.diagnostics import captured

_ALIGNED_SIZE = re.compile(rf"(%arg\d+: i32) \{{tt\.divisibility = {ALIGNMENT} : i32\}}")


class NotTheVerifiedKernel(KernelError):
    """Triton translates the text differently here than where it was verified."""


class _CheckedSource(ASTSource):
    """Hands `triton.compile` a module that has been checked, so that the front end does not run again."""

    def __init__(self, source: ASTSource, module: Any) -> None:
        super().__init__(source.fn, source.signature, source.constants, source.attrs)
        self._module, self._hash = module, ttir.digest(module.str())

    def hash(self) -> str:
        return self._hash

    def make_ir(self, *_: Any) -> Any:
        return self._module


def _sizes(candidate: Candidate, shape: Shape) -> dict[str, int]:
    return {name: candidate.bind(size, shape).data for name, size in candidate.launch.sizes.items()}


def compile_verified(candidate: Candidate, digest: str, shape: Shape) -> Any:
    """The binary for `shape`. All that it assumes beyond the verified TTIR is which sizes are multiples of 16."""
    aligned = [name for name, size in _sizes(candidate, shape).items() if size % ALIGNMENT == 0]
    source, module = compiler.front_end(read_kernel(candidate), aligned)
    if ttir.digest(_ALIGNED_SIZE.sub(r"\1", ttir.anonymous(module.str_nodebug()))) != digest:
        raise NotTheVerifiedKernel("The kernel's TTIR here is not the one that was verified.")
    with captured():
        return triton.compile(_CheckedSource(source, module), compiler.GPU, compiler.option_values(candidate.launch))


def compile_launches(candidate: Candidate, digests: str, shape: Shape) -> list[Any]:
    """A binary for each of its launches, which has a word of `digests`."""
    launches = zip(candidate.solution.launches, digests.split(), strict=True)
    return [compile_verified(Candidate(candidate.problem, launch), digest, shape) for launch, digest in launches]


def on_any_grid(binary: Any) -> Callable[..., None]:
    """A launch on the current device and stream, as `host_code` calls it."""
    # The allocator is a context variable. Setting it in a context of our own leaves the caller's as it was.
    context = contextvars.copy_context()
    context.run(triton.set_allocator, _scratch_allocator())
    return lambda grid, sizes, *arguments: context.run(binary[(*grid, 1, 1)[:3]], *arguments)


def launcher(binary: Any, candidate: Candidate, shape: Shape, tensors: Mapping[str, Any]) -> Callable[[], None]:
    """A call that launches `binary` on these tensors."""
    values = {**tensors, **_sizes(candidate, shape), **candidate.constants}
    arguments = [values[name] for name in candidate.launch.parameters]
    return partial(on_any_grid(binary), candidate.extents(candidate.launch.grid, shape), (), *arguments)


def _scratch_allocator() -> Callable[[int, int, int | None], Any]:
    """Room for tensor descriptors, allocated at the first launch and kept for the later ones."""
    import torch

    @cache
    def allocate(size: int, alignment: int, stream: int | None) -> Any:
        return torch.empty(size, dtype=torch.int8, device="cuda")  # torch aligns to 512 bytes

    return allocate
