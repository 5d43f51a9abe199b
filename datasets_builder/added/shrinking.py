"""The same code on small tensors, so that it can be run with data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod

import torch

from tfe_trl.datasets_builder.added.call import Call
from tfe_trl.datasets_builder.added.tracing import Trace, trace
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import LAYOUT
from tfe_trl.spec.problem import Shape
from tfe_trl.terms import build as t
from tfe_trl.terms.term import TermOp

_SMALL = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256, 512, 1024)


def smaller(call: Call, shape: Shape, traced: Trace) -> Iterator[tuple[Call, Trace]]:
    """Ever smaller twins of a call, each with its trace at `shape`, which make the same operations as `traced`.

    Each shrinks one more fixed size wherever it occurs, the largest first. Only in a second round may sizes coincide.
    """
    wanted = steps(traced)
    sizes = sorted({n.data for x in call.tensors.values() for n in x.shape if n.op is TermOp.INT}, reverse=True)
    modules = call.code.modules() if isinstance(call.code, torch.nn.Module) else ()
    settings = {value for module in modules for value in vars(module).values() if type(value) is int}
    numbers = sorted({*sizes, *settings}, reverse=True)
    chosen: dict[int, int] = {}
    patched: dict[int, int] = {}
    for may_coincide, size in product((False, True), sizes):
        for change, in_attributes in _changes(size, numbers, chosen, may_coincide):
            twin = _resized(call, chosen | change, patched | change if in_attributes or size in patched else patched)
            with suppress(Untraceable):
                if steps(again := trace(twin.at(shape))) == wanted:
                    chosen, patched = chosen | change, dict(twin.renumbered)
                    yield twin, again
                    break


def _changes(
    size: int, numbers: list[int], chosen: Mapping[int, int], may_coincide: bool
) -> Iterator[tuple[dict[int, int], bool]]:
    """The size alone; also in the module's attributes; and in step with a number of which it is a multiple."""
    taken = set() if may_coincide else {2, *(chosen.get(other, other) for other in numbers)}
    targets = [n for n in _SMALL if n < chosen.get(size, size) and n not in taken]
    for target in targets:
        yield from (({size: target}, in_attributes) for in_attributes in (False, True))
    for part in (n for n in numbers if 3 < n < size and size % n == 0 and not chosen.keys() & {n, size}):
        for target in [n for n in targets if n < part][:3]:
            yield {size: size // part * target, part: target}, True


def _resized(call: Call, sizes: Mapping[int, int], renumbered: Mapping[int, int]) -> Call:
    tensors = {
        name: replace(
            x, shape=tuple(t.integer(sizes[n.data]) if n.op is TermOp.INT and n.data in sizes else n for n in x.shape)
        )
        for name, x in call.tensors.items()
    }
    return replace(call, tensors=tensors, renumbered=renumbered)


def steps(traced: Trace) -> list[tuple[object, ...]]:
    """Each with its line. An axis that shrinks to one element would lose its sum, and so would a group of a norm."""
    found: list[tuple[object, ...]] = []
    for value in (value for value in traced.values if value.op and value.kind not in LAYOUT):
        assert value.op
        is_single = value.kind == "native_group_norm" and value.op.args[4] == value.op.args[6]
        shapes = [[min(n, 2) for n in x.shape] for x in (value, *value.inputs)]
        found.append((value.kind, value.module, is_single, shapes))
    return found


def elements(traced: Trace) -> int:
    """That torch holds as it runs. For a convolution it writes out each window."""
    total = sum(prod(value.shape) for value in traced.values)
    for value in (value for value in traced.values if value.kind == "convolution"):
        x, weight = value.inputs[:2]
        total += max(prod(x.shape), prod(value.shape)) * prod(weight.shape[2:]) // 8
    return total
