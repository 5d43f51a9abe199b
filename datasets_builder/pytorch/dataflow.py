"""The dataflow graph of a recorded run, and walks over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

COPIES = frozenset({"clone", "_to_copy", "detach", "alias", "lift_fresh"})
RESHAPES = frozenset({"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"})
SAME_ORDER = COPIES | RESHAPES
LAYOUT = SAME_ORDER | {"t", "transpose", "permute", "expand"}
"""Operations that keep every element and compute nothing."""
SLICES = frozenset({"slice", "select", "split", "split_with_sizes", "unbind"})
OVERWRITTEN = "a write through another view"
"""The kind of a value whose inputs are its former self and the last write to its memory."""
ROUTING = frozenset({"topk", "index_add", "sort", "nonzero"})


@dataclass(eq=False)
class AtenOp:
    """One call of an aten operation. Its tensor arguments are `Value`s."""

    name: str  # an in-place operation has the name of its pure form
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    module: str  # the path of the innermost module that was running; in a user's own code, the line

    @cached_property
    def inputs(self) -> list[Value]:
        return [item for item in flatten((self.args, self.kwargs)) if isinstance(item, Value)]


@dataclass(eq=False)
class Value:
    """A tensor as it was at one moment of the run."""

    data: torch.Tensor = field(repr=False)
    serial: int  # values are numbered as they are made
    op: AtenOp | None = field(default=None, repr=False)
    slot: int = 0  # among the op's results
    stride: int = 1  # every `stride`-th column of `data` was really computed; none if 0
    is_narrow: bool = False  # run in bf16 or fp16, the model would hold it in that dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def size(self) -> int:
        return self.data.numel()

    @property
    def inputs(self) -> list[Value]:
        return self.op.inputs if self.op else []

    @property
    def kind(self) -> str:
        """The name of the operation that made it, else "parameter" or "given"."""
        if self.op:
            return self.op.name
        return "parameter" if isinstance(self.data, torch.nn.Parameter) else "given"

    @property
    def module(self) -> str:
        return self.op.module if self.op else ""

    @property
    def summands(self) -> list[Value]:
        """The two tensors of which it is the sum, element by element; else none."""
        is_sum = self.kind == "add" and len(self.inputs) == 2 and self.inputs[0].size == self.inputs[1].size
        return self.inputs if is_sum else []

    @property
    def is_filled(self) -> bool:
        """Whether it takes no more than a shape or a dtype from its inputs."""
        return self.kind.startswith("new_") or self.kind.endswith("_like")

    @property
    def is_pointwise(self) -> bool:
        return self.op is not None and torch.Tag.pointwise in getattr(self.op.function, "tags", ())


def flatten(data: Any) -> Iterator[Any]:
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list | tuple):
        for item in data:
            yield from flatten(item)
    else:
        yield data


def map_leaves(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, dict):
        return {name: map_leaves(function, item) for name, item in data.items()}
    if isinstance(data, list | tuple):
        items = [map_leaves(function, item) for item in data]
        return items if isinstance(data, list) else tuple(items)
    return function(data)


def chain(value: Value, kinds: Iterable[str] = LAYOUT) -> list[Value]:
    """`value`, then what it was made from, for as long as that was by one of these operations."""
    values = [value]
    while values[-1].kind in kinds:
        values.append(values[-1].inputs[0])
    return values


def origin(value: Value, kinds: Iterable[str] = LAYOUT) -> Value:
    return chain(value, kinds)[-1]


def cone(value: Value, enter: Callable[[Value], bool] = lambda _: True) -> list[Value]:
    """`value` and all it depends on, in the order of use, looking behind only the values that `enter` accepts."""
    seen: dict[Value, None] = {}
    stack = [value]
    while stack:
        current = stack.pop()
        if current not in seen:
            seen[current] = None
            stack.extend(reversed(current.inputs) if enter(current) else ())
    return list(seen)


@dataclass(frozen=True)
class Site:
    """A part of the graph, cut at the values that become a kernel's tensors."""

    node: str
    family: str
    modules: tuple[str, ...]  # the model's own names for it; a fusion has those of its parts
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    width: int | None = None  # of what a norm reduces, where that may not be the last axis of X
    stands_for: tuple[Value, ...] = ()  # of the run, if the site was recorded again on other tensors

    @property
    def result(self) -> Value:
        return list(self.outputs.values())[-1]

    @property
    def arguments(self) -> list[Value]:
        return [value for value in self.inputs.values() if value.kind != "parameter"]

    @property
    def weights(self) -> dict[str, Value]:
        return {name: value for name, value in self.inputs.items() if name in ("W", "B")}

    def last_axis(self, tensor: str) -> int:
        return (self.inputs | self.outputs)[tensor].shape[-1]

    @cached_property
    def values(self) -> set[Value]:
        """Those that it computes."""
        cut = set(self.inputs.values())
        inside = {value for output in self.outputs.values() for value in cone(output, lambda v: v not in cut)}
        return inside - cut | set(self.stands_for)
