"""What the prover hands to the concrete interpreter: places worth running."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tfe_trl.spec.problem import Shape

Readings = Mapping[float, float]
"""A float literal of the program, to the float64 value of the constant that it is read as."""


class Obligation(StrEnum):
    BOUNDS = "bounds"  # also alignment, and writes to inputs
    ARITHMETIC = "arithmetic"  # divisors, shift counts, loop steps and casts
    WORK = "work"  # loops end, and soon enough
    RACE = "race"
    DEFINED = "defined"
    HINT = "hint"
    COVERAGE = "coverage"
    VALUE = "value"
    NUMERICS = "numerics"

    @property
    def is_safety(self) -> bool:
        return self not in (Obligation.COVERAGE, Obligation.VALUE, Obligation.NUMERICS)


@dataclass(frozen=True)
class Site:
    """A point of the domain."""

    shape: Shape
    programs: tuple[tuple[int, int, int], ...] = ()  # two for a race, none for coverage
    element: tuple[str, tuple[int, ...]] | None = None  # the output element concerned
    pokes: tuple[tuple[str, int, int], ...] = ()  # (tensor, flat index, value) of integer inputs that lead here
    suspects: tuple[tuple[str, int], ...] = ()  # (tensor, flat index) of float inputs that may be mishandled


class Explanation(NamedTuple):
    """The first step at which a stored value parts from the formula."""

    step: str
    nearest: str  # of the kernel's values
    position: int | None  # of the op that computes that


Explain = Callable[[], Explanation | None]
"""A search of its own, which only an UNKNOWN is worth."""


@dataclass(frozen=True)
class Lead:
    """An obligation that was not proved. It says nothing against the kernel until a run confirms it."""

    obligation: Obligation
    message: str
    position: int | None = None
    sites: tuple[Site, ...] = ()  # the smallest shape first
    region: str | None = None  # the shapes at which the proof fails, as a Python expression
    explain: Explain | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Attempt:
    """The prover's answer. The kernel is proved if there are no leads and nothing was unsupported."""

    leads: tuple[Lead, ...] = ()
    unsupported: str | None = None
    position: int | None = None  # of what was unsupported
    readings: Readings = field(default_factory=dict)
    read_as: Mapping[float, str] = field(default_factory=dict)  # the readings in words
    rules: tuple[str, ...] = ()  # the named rules that the proof used
    allowed: tuple[str, ...] = ()  # the coarse roundings and approximations that the bound allowed, in words
