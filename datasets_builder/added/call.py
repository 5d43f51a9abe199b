"""A user's code with the call that a task makes of it: its arguments, and each tensor's name, dtype and shape."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import torch
from torch.func import functional_call

from tfe_trl.datasets_builder.added.dimensions import FreeAxes
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch.dataflow import flatten, map_leaves
from tfe_trl.spec.problem import Dimension, Plain, Shape, TensorRef
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import ADDED_DTYPES, DTYPES
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Term

_BY_TORCH = {getattr(torch, DTYPES[name].torch): name for name in ADDED_DTYPES}
_LONGEST_NAME = 28  # a spec allows 32, and a number may follow


@dataclass(frozen=True)
class Given:
    """A tensor that the code is called with, or holds."""

    path: str  # the user's name for it, such as x or conv.weight
    example: torch.Tensor = field(repr=False)
    shape: tuple[Term, ...]  # as torch has it, so perhaps with no axis
    is_held: bool  # by the module


@dataclass(frozen=True)
class Call:
    code: Callable[..., Any]
    arguments: Mapping[str, Plain]  # all positional
    parameters: Mapping[str, TensorRef]
    tensors: Mapping[str, Given]  # by the task's names
    domains: Mapping[str, Dimension]
    renumbered: Mapping[int, int] = field(default_factory=dict)  # in the module's attributes, while it runs

    @property
    def training(self) -> bool | None:
        """The mode that all of a module's layers are in."""
        modes = {layer.training for layer in self.code.modules()} if isinstance(self.code, torch.nn.Module) else set()
        return modes.pop() if len(modes) == 1 else None

    def at(self, sizes: Shape) -> Call:
        """With these dimensions fixed."""
        fixed = {t.var(name): t.integer(size) for name, size in sizes.items()}
        tensors = {n: replace(x, shape=tuple(substitute(a, fixed) for a in x.shape)) for n, x in self.tensors.items()}
        return replace(self, tensors=tensors, domains={n: d for n, d in self.domains.items() if n not in sizes})

    def run(self, tensors: Mapping[str, torch.Tensor]) -> Any:
        """The code's result on these tensors. A module stays as it is."""
        args = map_leaves(lambda x: tensors[x.name] if isinstance(x, TensorRef) else x, tuple(self.arguments.values()))
        if not isinstance(self.code, torch.nn.Module):
            return self.code(*args)
        state = {path: tensors[ref.name] for path, ref in self.parameters.items()}
        with _attributes_kept(self.code, self.renumbered):
            result = functional_call(self.code, state, args)
        for path in (path for path, ref in self.parameters.items() if state[path] is not tensors[ref.name]):
            raise Untraceable(f"it keeps state between calls, in {path}")
        return result


def call_of(code: Callable[..., Any], examples: Sequence[Any], dynamic_shapes: Any) -> Call:
    """Raises Untraceable."""
    named = dict(zip(_argument_names(code, len(examples)), examples, strict=True))
    free = FreeAxes(named, dynamic_shapes)
    tensors: dict[str, Given] = {}

    def refer(path: str, value: Any, is_held: bool = False) -> Any:
        if not isinstance(value, torch.Tensor):
            if not isinstance(value, bool | int | float | str | None):
                raise Untraceable(f"its argument {path} is a {type(value).__name__}, and no tensor, number or string")
            return value
        dtype_name(value.dtype, path)
        if not value.numel():
            raise Untraceable(f"{path} is empty")
        name = new_name(path, {*tensors, *free.domains})
        tensors[name] = Given(path, value, free.shape(None if is_held else path, value), is_held)
        return TensorRef(name, not value.ndim)

    arguments = {name: map_leaves(lambda x, name=name: refer(name, x), value) for name, value in named.items()}  # type: ignore[misc]
    parameters = {path: refer(path, tensor, True) for path, tensor in _held(code).items()}
    return Call(code, arguments, parameters, tensors, free.domains)


def dtype_name(dtype: torch.dtype, what: str) -> str:
    if dtype not in _BY_TORCH:
        raise Untraceable(f"{what} is {dtype}, and a task's tensors may be {', '.join(map(str, _BY_TORCH))}")
    return _BY_TORCH[dtype]


def new_name(wanted: str, taken: Collection[str]) -> str:
    """In capitals, which a formula's indices and functions never are."""
    words = re.findall(r"[A-Z0-9]+", wanted.upper())
    tails = ("_".join(words[start:]) for start in range(len(words)))
    tails = (tail if tail[0].isalpha() else f"T{tail}" for tail in tails)
    stem = next((tail for tail in tails if len(tail) <= _LONGEST_NAME), "T")
    return next(name for number in count(1) if (name := stem + f"_{number}" * (number > 1)) not in taken)


def _argument_names(code: Callable[..., Any], number: int) -> list[str]:
    try:
        signature = inspect.signature(code.forward if isinstance(code, torch.nn.Module) else code)
    except ValueError:  # one of torch's own functions
        return [f"x{place}" for place in range(number)]
    try:
        bound = signature.bind(*range(number)).arguments
    except TypeError as error:
        raise Untraceable(f"it cannot be called with {number} inputs ({error})") from None
    return [
        f"{name}{i}" if isinstance(x, tuple) else name for name, x in bound.items() for i, _ in enumerate(flatten(x))
    ]


def _held(code: Callable[..., Any]) -> dict[str, torch.Tensor]:
    """Parameters, then buffers, then the tensors that are plain attributes."""
    if not isinstance(code, torch.nn.Module):
        return {}
    held: dict[str, torch.Tensor] = dict(code.named_parameters()) | dict(code.named_buffers())
    for prefix, module in code.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and not any(value is other for other in held.values()):
                held[f"{prefix}.{name}".lstrip(".")] = value
    return held


@contextmanager
def _attributes_kept(root: torch.nn.Module, renumbered: Mapping[int, int]) -> Iterator[None]:
    def renumber(value: Any) -> Any:
        if isinstance(value, tuple | list) and all(type(item) is int for item in value):
            return type(value)(map(renumber, value))
        return renumbered.get(value, value) if type(value) is int else value

    before = {module: dict(vars(module)) for module in root.modules()}
    during = {m: {n: renumber(x) for n, x in own.items()} for m, own in before.items()} if renumbered else before
    try:
        for module, attributes in during.items():
            vars(module).update(attributes)
        yield
        for module, attributes in during.items():
            for name, old in attributes.items():
                new = vars(module).get(name)
                if new is not old and (isinstance(new, torch.Tensor) or (isinstance(new, int | float) and new != old)):
                    raise Untraceable(f"it keeps state between calls, in {name}")
    finally:
        for module, attributes in before.items():
            vars(module).clear()
            vars(module).update(attributes)
