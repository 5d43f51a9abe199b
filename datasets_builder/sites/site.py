"""A site, which is a node of a recorded run, and the scope in which sites are looked for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tfe_trl.datasets_builder.errors import Absent
from tfe_trl.datasets_builder.trace.forward import Call, Run
from tfe_trl.datasets_builder.trace.graph import LAYOUT, Value, cone, origin

T = TypeVar("T")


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

    @cached_property
    def values(self) -> set[Value]:
        """Those that it computes."""
        cut = set(self.inputs.values())
        inside = {value for output in self.outputs.values() for value in cone(output, lambda v: v not in cut)}
        return inside - cut | set(self.stands_for)


@dataclass
class Scope:
    """One layer, all that lies outside the layers, or one expert."""

    run: Run
    values: list[Value]
    calls: list[Call]  # in the order in which they ended
    name: Callable[[str], str]  # of a module's node, from the module's path
    content: set[Value]  # what depends on the tokens, and not just on their positions
    hidden: Value | None = None  # a layer's input

    @cached_property
    def users(self) -> dict[Value, list[Value]]:
        users = defaultdict(list)
        for value in self.values:
            for operand in dict.fromkeys(value.inputs):
                users[operand].append(value)
        return users

    @cached_property
    def routed(self) -> dict[Value, str]:
        """What is computed from rows that the tokens' values chose, each with the module that chose."""
        routed: dict[Value, str] = {}
        for value in self.values:
            if value.kind in ("index", "index_select") and self.content.issuperset(value.inputs):
                routed[value] = value.module
            for operand in value.inputs:
                if operand in routed and is_within(value.module, routed[operand]) and value.kind != "index_add":
                    routed[value] = routed[operand]
        return routed

    def is_activation(self, value: Value) -> bool:
        """Whether it holds some floats for each token."""
        per_token = any(size and size % self.run.tokens == 0 for size in value.shape)
        return per_token and value in self.content and value.data.is_floating_point() and value not in self.routed

    def readers(self, value: Value, through: Iterable[str] = LAYOUT) -> Iterator[Value]:
        """The users of `value`, looking past the operations that only rearrange it."""
        for user in self.users[value]:
            yield from self.readers(user, through) if user.kind in through else [user]

    def call_of(self, value: Value) -> Call | None:
        return next((call for call in self.calls if call.path == value.module and value in call.made), None)

    def is_layer_input(self, value: Value) -> bool:
        return self.hidden is not None and origin(value) is origin(self.hidden)


def is_within(path: str, module: str) -> bool:
    return not module or f"{path}.".startswith(f"{module}.")


def starred(path: str) -> str:
    """model.layers.3.mlp as model.layers[*].mlp"""
    return re.sub(r"\.[0-9]+(?=\.|$)", "[*]", path, count=1)


def joined(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def first(candidates: Iterable[T], otherwise: str) -> T:
    for candidate in candidates:
        return candidate
    raise Absent(otherwise)


def with_weights(inputs: dict[str, Value], output: Value) -> dict[str, Value]:
    """`inputs` and the parameters used between them and `output`: a weight, then a bias. No spec reads a third."""
    cut = set(inputs.values())
    parameters = [v for v in cone(output, lambda v: v not in cut) if v.kind == "parameter" and v not in cut]
    parameters.sort(key=lambda parameter: -len(parameter.shape))
    return inputs | dict(zip("WB", parameters, strict=False))


def summands(value: Value) -> list[Value]:
    """The two tensors of which `value` is the sum, element by element; else none."""
    alike = value.kind == "add" and len(value.inputs) == 2 and len({x.data.numel() for x in value.inputs}) == 1
    return value.inputs if alike else []
