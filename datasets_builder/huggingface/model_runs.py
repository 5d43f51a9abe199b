"""The three runs of a model, with random weights: two short ones, and a dataless one as long as the domain."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any

import torch

from tfe_trl.datasets_builder.huggingface.forward import ModelRun, record_forward
from tfe_trl.datasets_builder.pytorch.contract import TOKENS
from tfe_trl.datasets_builder.pytorch.nominal_dtypes import NARROW
from tfe_trl.datasets_builder.pytorch.recorder import FEWEST_TOKENS, telling_lengths
from tfe_trl.datasets_builder.pytorch.stand_ins import RandomPool

LONGEST = 2**20  # ids and positions are real even in a dataless run
_LIMITS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
_KEPT_IN_FP32 = ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
_POSITION_OFFSET = 4  # some tables of positions keep their first rows for padding


def record_runs(model: Any, reach: Mapping[str, int]) -> tuple[ModelRun, ModelRun, ModelRun | None]:
    """The long one is None if it does not get as far as the layers."""
    pool, tensors = RandomPool(), (*model.parameters(), *model.buffers())
    fewer, more = islice(telling_lengths(tensors, count(FEWEST_TOKENS)), 2)
    paths = _narrow_paths(model)
    _randomise(model, pool)
    record = partial(record_forward, model, {x for path, x in _tensors(model).items() if path in paths}, pool)
    first, second = record(fewer, more), record(more, fewer)
    broken = {number for layer in first.layers if layer.failure for number in layer.numbers}
    long = None
    for tokens in _long_lengths(model, tensors, min(max(TOKENS.hi, reach.get("M", 0)), LONGEST)):
        with suppress(Exception):  # the model's own code
            long = record(tokens, fewer, like=first)
            if all(not layer.failure or layer.lacks_data or layer.numbers[0] in broken for layer in long.layers):
                break
    return first, second, long


def _tensors(model: Any) -> dict[str, torch.Tensor]:
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def _narrow_paths(model: Any) -> set[str]:
    """Of the weights and buffers that transformers loads in the model's dtype, be that bf16 or fp16."""
    lists = (getattr(module, name, None) or () for module in model.modules() for name in _KEPT_IN_FP32)
    kept = {pattern.replace("*", ".*") for patterns in lists for pattern in patterns}
    paths = (path for path, tensor in _tensors(model).items() if tensor.dtype is NARROW)
    return {path for path in paths if not any(re.search(pattern, path) for pattern in kept)}


def _long_lengths(model: Any, tensors: Sequence[torch.Tensor], top: int) -> Iterator[int]:
    """One that is past `top`; then, for a model that cannot run so far, about the most that it is made for."""
    yield next(telling_lengths(tensors, count(top)))
    config = model.config.get_text_config(decoder=True)
    limits = [limit for name in _LIMITS if type(limit := getattr(config, name, None)) is int and 0 < limit <= top]
    yield from islice(telling_lengths(tensors, range(min(limits, default=0) - _POSITION_OFFSET, 1, -1)), 1)


def _randomise(model: Any, pool: RandomPool) -> None:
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
