"""Random float64 weights for a model of any size, in a few megabytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

POOL_SIZE = 2**22
SPREAD = 1.5  # values lie within ± this
LARGE = 2**20  # elements; a larger tensor overlaps itself in the pool


class RandomPool:
    """Random tensors as views of one buffer. It has a generator of its own, to leave the caller's alone."""

    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)
        self.buffer = torch.rand(POOL_SIZE, dtype=torch.float64, generator=self.generator).mul_(2 * SPREAD).sub_(SPREAD)

    def view(self, shape: Sequence[int]) -> torch.Tensor:
        start = int(self.integers(POOL_SIZE // 8, ()))
        count = math.prod(shape)
        if count <= LARGE:
            return self.buffer[start : start + count].view(tuple(shape))
        strides = [2 * axis + 1 for axis in reversed(range(len(shape)))]  # unequal, so that a transpose shows
        strides = [stride if stride * n < POOL_SIZE // 2 else 0 for stride, n in zip(strides, shape, strict=True)]
        return self.buffer.as_strided(tuple(shape), strides, start)

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        """Zeros, unless it is of floats."""
        if tensor.is_floating_point():
            return self.view(tensor.shape)
        return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)

    def fresh(self, shape: Sequence[int]) -> torch.Tensor:
        return self.view(shape).clone(memory_format=torch.contiguous_format)

    def integers(self, limit: int, shape: Sequence[int]) -> torch.Tensor:
        return torch.randint(limit, tuple(shape), generator=self.generator)

    def overlaps(self, matrix: torch.Tensor) -> bool:
        return self.holds(matrix) and max(matrix.stride()) < min(matrix.shape)

    def holds(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.untyped_storage()._cdata == self.buffer.untyped_storage()._cdata)


def randomise(model: Any, pool: RandomPool) -> None:
    """Give a model on the meta device its data. Initial weights would hide faults: there, 1 + W and W agree."""
    owners = {
        module: owner for owner in model.modules() if hasattr(owner, "_init_weights") for module in owner.modules()
    }
    for module in model.modules():
        _restore_scalars(owners[module], module)
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_meta:
                setattr(module, name, pool.like(buffer))
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(pool.like(parameter), requires_grad=False))


def _restore_scalars(model: Any, module: torch.nn.Module) -> None:
    """A scalar buffer, such as an embedding's scale, is a constant of the model if its initialiser knows it."""
    buffers = module.named_buffers(recurse=False)
    scalars = {name: meta for name, meta in buffers if meta.is_meta and meta.ndim == 0 and meta.is_floating_point()}
    for name in scalars:
        setattr(module, name, torch.tensor(math.nan, dtype=torch.float64))
    if scalars:
        model._init_weights(module)
    for name, meta in scalars.items():
        if getattr(module, name).isnan():
            setattr(module, name, meta)
