"""A spec at one shape, and its inputs, which a recipe gives as a function of the index."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np

from tfe_trl.errors import TfeError
from tfe_trl.spec.problem import Input, Shape
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms.dtypes import FLOAT_BITS, byte_width
from tfe_trl.terms.evaluate import Array, evaluate, operation_count
from tfe_trl.terms.term import Term
from tfe_trl.triton_ir.program import Op
from tfe_trl.verifier.effort import least_work, operations
from tfe_trl.verifier.refute.draws import PERIOD, draw_table
from tfe_trl.verifier.refute.formats import neighbours, round_to
from tfe_trl.verifier.refute.lanewise import Arithmetic
from tfe_trl.verifier.refute.tolerance import with_roundings

RECIPE_VERSION = 1
ADDRESS_BITS = 52  # each tensor sits in the middle of an address range of its own

ProgramId = tuple[int, int, int]
Draw = dict[str, Any]
Poke = tuple[str, int, float]

_drawn: dict[Any, Array] = {}


@dataclass(frozen=True)
class Recipe:
    """How each input is drawn, and the elements that are then overwritten."""

    draws: Mapping[str, Draw]
    pokes: tuple[Poke, ...] = ()

    def drawing(self, draws: Mapping[str, Draw]) -> Recipe:
        return Recipe({**self.draws, **draws}, self.pokes)

    def poking(self, *pokes: Poke) -> Recipe:
        return Recipe(self.draws, self.pokes + pokes)

    def to_json(self) -> dict[str, Any]:
        return {"version": RECIPE_VERSION, "tensors": dict(self.draws), "poke": [list(poke) for poke in self.pokes]}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Recipe:
        if data.get("version") != RECIPE_VERSION:
            raise TfeError(
                f"This input recipe has version {data.get('version')!r}, but this tfe-trl reads version "
                f"{RECIPE_VERSION}; upgrade tfe-trl or verify the kernel again."
            )
        return Recipe(data["tensors"], tuple((name, index, value) for name, index, value in data["poke"]))


@cache
def limits(tensor: Input) -> tuple[float, float]:
    """The least and the greatest number of the dtype in the tensor's range."""
    if tensor.dtype not in FLOAT_BITS:
        return tensor.lo, tensor.hi
    lo = min(value for value in neighbours(tensor.lo, tensor.dtype) if value >= tensor.lo)
    return lo, max(value for value in neighbours(tensor.hi, tensor.dtype) if value <= tensor.hi)


def admissible(tensor: Input, value: float) -> float:
    """The nearest value that the tensor may hold."""
    lo, hi = limits(tensor)
    if tensor.dtype in FLOAT_BITS:
        return float(round_to(np.float32(min(max(value, lo), hi)), tensor.dtype))
    return int(value if value in tensor.also else min(max(value, lo), hi))


def normal(scale: float, shift: float = 0.0) -> Draw:
    return {"draw": "normal", "scale": float(scale), "shift": float(shift)}


def constant(tensor: Input, value: float) -> Draw:
    return {"draw": "constant", "value": admissible(tensor, value)}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    base: int  # the address of its first byte
    is_writable: bool  # an output, or scratch

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def width(self) -> int:
        return byte_width(self.dtype)

    def flatten(self, index: tuple[Array, ...]) -> Array:
        flat = 0
        for extent, coordinate in zip(self.shape, index, strict=True):
            flat = flat * extent + coordinate
        return flat

    def unflatten(self, flat: Array) -> tuple[Array, ...]:
        """Outside the tensor, the first coordinate is the one out of range."""
        rest = []
        for extent in reversed(self.shape[1:]):
            whole = flat // extent
            rest.append(flat - whole * extent)
            flat = whole
        return (flat, *reversed(rest))

    def label(self, flat: int) -> str:
        return f"{self.name}[{', '.join(str(int(coordinate)) for coordinate in self.unflatten(flat))}]"


class Past(Protocol):
    """The steps of a program that come before a launch."""

    ops: list[Op]
    written: set[str]  # at least the tensors that they write

    def take(self, inputs: Inputs, arithmetic: Arithmetic, name: str, flat: Array) -> tuple[Array, Array]:
        """The values that they leave, and which of those no step has written. Raises `Undecided`."""


class Instance:
    def __init__(self, candidate: Candidate, shape: Shape, past: Past | None = None) -> None:
        self.past = past
        self.candidate, self.shape = candidate, {name: int(shape[name]) for name in candidate.domains}
        x, y, z = (*candidate.extents(candidate.launch.grid, shape), 1, 1)[:3]
        self.grid = (x, y, z)
        self.sizes = {name: candidate.bind(size, shape).data for name, size in candidate.launch.sizes.items()}
        self.tensors: dict[str, Tensor] = {}
        for slot, (name, tensor) in enumerate(candidate.tensors.items()):
            # A base is a multiple of 16 and of nothing larger, which is all that a kernel may count on.
            base = (2 * slot + 1 << ADDRESS_BITS - 1) + 16
            extents = candidate.extents(tensor.shape, shape)
            self.tensors[name] = Tensor(name, tensor.dtype, extents, base, name not in candidate.inputs)
        self.slots = list(self.tensors.values())
        self.writable = [tensor for tensor in self.slots if tensor.is_writable]
        self.outputs = [tensor for tensor in self.slots if tensor.name in candidate.outputs]

    @cached_property
    def ordinary(self) -> Recipe:
        """Standard normal floats, as far as each range has room for them, and uniform integers."""
        draws: dict[str, Draw] = {}
        for name, tensor in self.candidate.inputs.items():
            middle = 0.0 if tensor.lo < 0 < tensor.hi else min(max(4.0, tensor.lo), (tensor.lo + tensor.hi) / 2)
            scale = min(1.0, (tensor.hi - tensor.lo) / 4)
            draws[name] = normal(scale, middle) if tensor.dtype in FLOAT_BITS else {"draw": "integers"}
        return Recipe(draws)

    @cached_property
    def formulas(self) -> dict[str, Term]:
        return {name: self.candidate.bind(output.value, self.shape) for name, output in self.candidate.outputs.items()}

    @cached_property
    def rounded_formulas(self) -> dict[str, Term]:
        problem = self.candidate.problem
        return {name: self.candidate.bind(with_roundings(problem, name), self.shape) for name in problem.outputs}

    @cached_property
    def work(self) -> int:
        return operations(self.candidate.problem, self.shape)

    @cached_property
    def due_work(self) -> int:
        """What the limit on a kernel's work is a multiple of."""
        return max(self.work, least_work(self.candidate))

    @property
    def label(self) -> str:
        return ", ".join(f"{name} = {size}" for name, size in self.shape.items()) or "the only shape"

    @property
    def program_count(self) -> int:
        return math.prod(self.grid)

    def program(self, number: int) -> ProgramId:
        x, y, _ = self.grid
        return number % x, number // x % y, number // (x * y)

    def number(self, program: ProgramId) -> int:
        return program[0] + self.grid[0] * (program[1] + self.grid[1] * program[2])

    def index(self, name: str, flat: int) -> dict[Term, Array]:
        """The value of each of an output's index variables at an element."""
        return dict(zip(self.candidate.outputs[name].index, self.tensors[name].unflatten(flat), strict=True))

    def cost(self, name: str, flat: int) -> int:
        """The operations that the formula takes for one element."""
        index = self.index(name, flat)
        return operation_count(self.formulas[name], dict.fromkeys(index, 1), index)

    def value(self, name: str, flat: int, read: Callable[[str, tuple[Array, ...]], Array]) -> float:
        index = {variable: np.int64(at) for variable, at in self.index(name, flat).items()}
        return float(evaluate(self.formulas[name], index, read)[0])

    def has_input(self, name: str, flat: int) -> bool:
        return name in self.candidate.inputs and 0 <= flat < self.tensors[name].size

    def admissible(self, poke: Poke) -> Poke:
        name, flat, value = poke
        return name, int(flat), admissible(self.candidate.inputs[name], value)

    def has_program(self, program: ProgramId) -> bool:
        return all(0 <= coordinate < extent for coordinate, extent in zip(program, self.grid, strict=True))


class Inputs:
    """Elements are looked up in a short table, so a tensor's size costs nothing."""

    def __init__(self, instance: Instance, recipe: Recipe) -> None:
        self.instance, self.recipe = instance, recipe
        self._tables: dict[str, Array] = {}

    def take(self, name: str, flat: Array) -> Array:
        if name not in self._tables:
            tensor = self.instance.candidate.inputs[name]
            table = draw_table(name, self.recipe.draws[name], *limits(tensor), _drawn)
            self._tables[name] = round_to(table, tensor.dtype)
        values = self._tables[name].take(flat - flat // PERIOD * PERIOD)  # NumPy's % is several times slower
        for poked, index, value in self.recipe.pokes:
            if poked == name and (hit := flat == index).any():
                values = np.where(hit, values.dtype.type(value), values)
        return values

    def read(self, name: str, index: tuple[Array, ...]) -> Array:
        return self.take(name, np.asarray(self.instance.tensors[name].flatten(index)))
