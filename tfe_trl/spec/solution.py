"""What a policy or a user answers, and that answer beside its problem."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

from tfe_trl.spec.problem import Config, Dimension, Input, Launch, Output, Problem, Scratch, Shape
from tfe_trl.terms.term import Term

Window: TypeAlias = tuple[tuple[Term, Term], ...]
"""A block of a tensor: where it starts on each axis, and its extent there."""


@dataclass(frozen=True)
class Fill:
    tensor: str
    value: float  # one that its dtype holds
    window: Window | None = None  # None for the whole tensor


@dataclass(frozen=True)
class Copy:
    """Of a view of `source`, to `tensor` or a window of it. It casts too, if their dtypes differ."""

    tensor: str
    source: str
    offset: Term
    strides: tuple[Term, ...]  # in `source`, for each axis of `tensor`
    window: Window | None = None
    is_implied: bool = False  # it models how a library call reads a view or writes in place, and is never run


@dataclass(frozen=True)
class View:
    tensor: str
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    offset: Term


Argument: TypeAlias = "bool | int | float | str | Term | View | tuple[Argument, ...] | None"


@dataclass(frozen=True)
class Invocation:
    """A library call as the host code makes it."""

    function: str  # "torch.NAME", "F.NAME" or "Tensor.NAME"
    arguments: tuple[Argument, ...]
    named: tuple[tuple[str, Argument], ...]
    is_in_place: bool = False
    gives_pair: bool = False  # of which the first is the result


@dataclass(frozen=True)
class Call:
    """Of the library, which is trusted to compute `value`, over any tensors, as the model would."""

    tensor: str
    index: tuple[Term, ...]
    value: Term
    written: Invocation


TorchStep: TypeAlias = Fill | Copy | Call


@dataclass(frozen=True)
class Solution:
    """One launch of one kernel, and the other steps of its program, all of which have the same scratch and box.

    An answer with several configs, or with steps that turn on the shape, makes several.
    """

    source: str  # which defines `kernel`; it is read and never run
    launch: Launch
    box: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the dimensions that it takes only a part of
    before: tuple[Solution | TorchStep, ...] = ()
    after: tuple[TorchStep, ...] = ()
    tried_on: tuple[
        str, ...
    ] = ()  # the tensors on which an autotuner runs it many times, and which it does not restore

    @property
    def steps(self) -> list[Solution | TorchStep]:
        return [*self.before, replace(self, before=(), after=()), *self.after]

    @property
    def launches(self) -> list[Solution]:
        return [step for step in self.steps if isinstance(step, Solution)]


@dataclass(frozen=True)
class WholeProgram:
    """An answer with host code of its own. Reading that gives a `Solution` for each box of shapes and config."""

    problem: Problem
    source: str


@dataclass(frozen=True)
class Candidate:
    """The pair that is verified, timed and exported. Its properties are the world as that kernel finds it."""

    problem: Problem
    solution: Solution

    @staticmethod
    def plain(problem: Problem, source: str = "", config: Config | None = None) -> Candidate:
        """A kernel that takes the launch which the problem offers."""
        return Candidate(problem, Solution(source, problem.offered.configured(config)))

    def configured(self, config: Config | None) -> Candidate:
        return replace(self, solution=replace(self.solution, launch=self.launch.configured(config)))

    def rewritten(self, source: str) -> Candidate:
        return replace(self, solution=replace(self.solution, source=source))

    @property
    def launch(self) -> Launch:
        return self.solution.launch

    @property
    def inputs(self) -> Mapping[str, Input]:
        return self.problem.inputs

    @property
    def outputs(self) -> Mapping[str, Output]:
        return self.problem.outputs

    @property
    def scalars(self) -> Mapping[str, Fraction]:
        return self.problem.scalars

    @cached_property
    def tensors(self) -> Mapping[str, Input | Output | Scratch]:
        every: dict[str, Input | Output | Scratch] = {**self.inputs, **self.outputs, **self.launch.scratch}
        return self.launch.ordered(every)

    @cached_property
    def constexprs(self) -> Mapping[str, int]:
        return self.launch.ordered(self.problem.constexprs, self.launch.tiles)

    @property
    def constants(self) -> dict[str, int | float]:
        return self.problem.constants_of(self.launch)

    @property
    def signature(self) -> str:
        return self.problem.signature_of(self.launch)

    @cached_property
    def domains(self) -> Mapping[str, Dimension]:
        """The problem's, cut to the box. Each is timed as near to the problem's own shape as the box allows."""
        domains = dict(self.problem.domains)
        for name, (lo, hi) in self.solution.box.items():
            domains[name] = Dimension(lo, hi, min(max(domains[name].timing, lo), hi))
        return domains

    @property
    def timing_shape(self) -> dict[str, int]:
        return {name: dimension.timing for name, dimension in self.domains.items()}

    def serves(self, shape: Shape) -> bool:
        return all(lo <= shape[name] <= hi for name, (lo, hi) in self.solution.box.items())

    def bind(self, term: Term, shape: Shape | None = None) -> Term:
        """`term` with the constants and tiles, and the dimensions of `shape`, put in."""
        return self.problem.bind(term, {**self.launch.tiles, **(shape or {})})

    def extents(self, terms: tuple[Term, ...], shape: Shape) -> tuple[int, ...]:
        """A tensor's shape or the grid, as numbers."""
        return self.problem.extents(terms, {**self.launch.tiles, **shape})
