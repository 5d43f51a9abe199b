"""The same code on small tensors, so that it can be run with data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod

import torch

from tfe_trl.datasets_builder.added.call import Call
from tfe_trl.datasets_builder.added.tracing import Trace, trace
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import LAYOUT
from tfe_trl.terms import build as t
from tfe_trl.terms.term import TermOp

_SMALL = (3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256, 512, 1024)


def smaller(call: Call, traced: Trace) -> Iterator[tuple[Call, Trace]]:
    """Ever smaller twins of a call with no free dimension, which make the same operations.

    Each shrinks one more size, the largest first, wherever it occurs. Sizes that differ stay different if they can.
    """
    steps = _steps(traced)
    sizes = sorted({n.data for x in call.tensors.values() for n in x.shape if n.op is TermOp.INT}, reverse=True)
    modules = call.code.modules() if isinstance(call.code, torch.nn.Module) else ()
    settings = {value for module in modules for value in vars(module).values() if type(value) is int}
    numbers = sorted({*sizes, *settings}, reverse=True)
    chosen: dict[int, int] = {}
    patched: dict[int, int] = {}
    for size in sizes:
        for change, in_attributes in _changes(size, numbers, chosen) if size not in chosen else ():
            twin = _resized(call, chosen | change, patched | change if in_attributes else patched)
            with suppress(Untraceable):
                if _steps(again := trace(twin)) == steps:
                    chosen, patched = chosen | change, dict(twin.renumbered)
                    yield twin, again
                    break


def _changes(size: int, sizes: list[int], chosen: Mapping[int, int]) -> Iterator[tuple[dict[int, int], bool]]:
    """The size alone; also in the module's attributes; and in step with a number of which it is a multiple."""
    taken = {chosen.get(other, other) for other in sizes}
    targets = [n for n in _SMALL if n < size and n not in taken]
    for target in targets:
        yield from (({size: target}, in_attributes) for in_attributes in (False, True))
    for part in (n for n in sizes if _SMALL[0] < n < size and size % n == 0 and n not in chosen):
        for target in [n for n in targets if n < part][:3]:
            yield {size: size // part * target, part: target}, True


def _resized(call: Call, sizes: Mapping[int, int], renumbered: Mapping[int, int]) -> Call:
    tensors = {
        name: replace(x, shape=tuple(t.integer(sizes.get(n.data, n.data)) for n in x.shape))
        for name, x in call.tensors.items()
    }
    return replace(call, tensors=tensors, renumbered=renumbered)


def _steps(traced: Trace) -> list[tuple[object, ...]]:
    """An axis that shrinks to one element would lose its sum, and so would a group of a norm."""
    steps = []
    for value in (value for value in traced.values if value.op and value.kind not in LAYOUT):
        assert value.op
        is_single = value.kind == "native_group_norm" and value.op.args[4] == value.op.args[6]
        shapes = [[min(n, 2) for n in x.shape] for x in (value, *value.inputs)]
        steps.append((value.kind, is_single, shapes))
    return steps


def elements(traced: Trace) -> int:
    return sum(prod(value.shape) for value in traced.values)
