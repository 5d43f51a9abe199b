"""What a launcher needs at run time: the checks that a call is one that the proof covers, and the launch itself."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import triton

ALIGNMENT = 16


def extent(name: str, tensor: torch.Tensor, axis: int, rank: int) -> int:
    if not isinstance(tensor, torch.Tensor) or tensor.dim() != rank:
        raise ValueError(f"{name} must be a {rank}-dimensional tensor.")
    return tensor.shape[axis]


def check_size(name: str, size: int, lo: int, hi: int) -> None:
    if not isinstance(size, int) or not lo <= size <= hi:
        raise ValueError(f"{name} is {size}, but the kernel is proved only for {lo}..{hi}.")


def check_layout(name: str, tensor: torch.Tensor, dtype: str, shape: tuple[int, ...]) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{name} must be a tensor.")
    if (tensor.dtype, tuple(tensor.shape)) != (getattr(torch, dtype), shape):
        raise ValueError(f"{name} must be torch.{dtype} {list(shape)}, not {tensor.dtype} {list(tensor.shape)}.")
    if not tensor.is_contiguous() or tensor.data_ptr() % ALIGNMENT:
        raise ValueError(f"{name} must be contiguous, and start at a multiple of {ALIGNMENT} bytes.")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, and the kernel has no backward pass; use torch.no_grad().")


def check_values(name: str, tensor: torch.Tensor, lo: float, hi: float, also: tuple[int, ...] = ()) -> None:
    for special in also:
        tensor = tensor.masked_fill(tensor == special, lo)
    least, greatest = torch.stack(tensor.aminmax()).tolist()
    if not lo <= least <= greatest <= hi:  # so also for NaN
        allowed = " or ".join([f"{lo}..{hi}", *map(str, also)])
        raise ValueError(f"{name} holds {least if least < lo else greatest}, but the kernel is proved for {allowed}.")


def common_gpu(*tensors: torch.Tensor, sm: int) -> torch.device:
    device = tensors[0].device
    if device.type != "cuda" or any(tensor.device != device for tensor in tensors):
        raise ValueError("The tensors must all be on one GPU.")
    if torch.cuda.get_device_capability(device) != divmod(sm, 10):
        raise ValueError(f"The kernel is verified for sm_{sm}, which a {torch.cuda.get_device_name(device)} is not.")
    return device


def empty(dtype: str, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


@contextmanager
def precision(allows_tf32: bool) -> Iterator[None]:
    """For library calls. By default cuDNN rounds to tf32 and cuBLAS does not. Here the task decides for both."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "tf32" if allows_tf32 else "ieee"
        with torch.autocast("cuda", enabled=False):
            yield
    finally:
        for backend, setting in zip(backends, before, strict=True):
            backend.fp32_precision = setting


class Launcher:
    def __init__(self, kernel: Any, triton_version: str, num_warps: int, num_stages: int) -> None:
        if triton.__version__.partition("+")[0] != triton_version:
            warnings.warn(
                f"This kernel was proved as Triton {triton_version} reads it, and this is Triton {triton.__version__}. "
                "Run `tfe-trl verify` on its kernel.py or program.txt to prove it here.",
                stacklevel=2,
            )
        self._for_any_size = kernel.fn if isinstance(kernel, triton.runtime.Autotuner) else kernel
        # This one may use that a size is a multiple of 16, as the timed kernel did. But it would make a constant of
        # a size of 1, and that is another program than the proved one.
        self._for_larger_sizes = triton.jit(self._for_any_size.fn)
        self._options = {"num_warps": num_warps, "num_stages": num_stages}
        self._options |= {"sanitize_overflow": False, "debug": False, "enable_fp_fusion": True}

    def __call__(self, grid: tuple[int, ...], sizes: tuple[int, ...], *arguments: Any) -> Any:
        device = next(x.device for x in arguments if isinstance(x, torch.Tensor))

        def run() -> Any:
            triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))  # for descriptors
            kernel = self._for_any_size if 1 in sizes else self._for_larger_sizes
            return kernel[grid](*arguments, **self._options)

        with torch.cuda.device(device):
            return contextvars.copy_context().run(run)  # so that the caller's own allocator stays
