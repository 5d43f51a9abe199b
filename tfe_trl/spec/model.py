"""What a task asks for: tensors, domain, launch and result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from tfe_trl.spec import text
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term

KERNEL_NAME = "kernel"

Shape = Mapping[str, int]
"""A value for each free dimension, such as {"M": 3}."""


@dataclass(frozen=True)
class Dimension:
    """A free dimension: any integer in lo..hi."""

    lo: int
    hi: int
    timing: int


@dataclass(frozen=True)
class Input:
    """A read-only tensor whose elements lie in lo..hi or, for integers, are one of `also`."""

    shape: tuple[Term, ...]
    dtype: str  # as in `tfe_trl.kernel.program.Type`
    lo: int
    hi: int
    also: tuple[int, ...] = ()

    @property
    def sort(self) -> Sort:
        return Sort.INT if self.dtype.startswith("i") else Sort.REAL


@dataclass(frozen=True)
class Output:
    """A tensor whose element at `index`, one variable per axis, must equal `value`."""

    shape: tuple[Term, ...]
    dtype: str
    index: tuple[Term, ...]
    value: Term


@dataclass(frozen=True)
class Scratch:
    """A tensor that a kernel may write as it would an output, though no value is asked of it."""

    shape: tuple[Term, ...]
    dtype: str


@dataclass(frozen=True)
class Spec:
    """Terms name dimensions and `constexprs` as `t.var(name)`, and `scalars` as `t.var(name, Sort.REAL)`."""

    key: str
    family: str
    parameters: tuple[str, ...]  # the kernel's, in order; each is in exactly one of the next five, or in `scratch`
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Output]
    sizes: Mapping[str, Term]  # run-time int32 arguments, over the free dimensions
    scalars: Mapping[str, Fraction]  # run-time fp32 arguments, at the model's own decimal value
    constexprs: Mapping[str, int]
    domains: Mapping[str, Dimension]
    grid: tuple[Term, ...]
    num_warps: int = 4
    num_stages: int = 3
    scratch: Mapping[str, Scratch] = field(default_factory=dict)  # only a binding adds any; no task has them
    least_work: int = 0  # for a part of a task's domain: the task's work at its timing shape, which sets the limit

    @property
    def tensors(self) -> dict[str, Input | Output | Scratch]:
        every: dict[str, Input | Output | Scratch] = {**self.inputs, **self.outputs, **self.scratch}
        return {name: every[name] for name in self.parameters if name in every}

    @property
    def constants(self) -> dict[str, int | float]:
        """The value of each parameter that the model and the launch fix."""
        every: dict[str, int | float] = {name: float(value) for name, value in self.scalars.items()}
        every |= self.constexprs
        return {name: every[name] for name in self.parameters if name in every}

    @property
    def formula(self) -> str:
        """One line per output, in Python's notation."""
        return text.formula(self)

    @property
    def lean(self) -> str:
        """A Lean 4 file that defines each output, against the package `Tfe`."""
        return text.lean(self)

    @property
    def signature(self) -> str:
        parameters = (f"{name}: tl.constexpr" if name in self.constexprs else name for name in self.parameters)
        return f"def {KERNEL_NAME}({', '.join(parameters)}):"

    @property
    def annotation(self) -> str:
        return f'@tfe.implements("{self.key}")'

    @property
    def timing_shape(self) -> dict[str, int]:
        return {name: dimension.timing for name, dimension in self.domains.items()}

    def bind(self, term: Term, shape: Shape | None = None) -> Term:
        """`term` with the task's constants, and the dimensions of `shape`, put in."""
        values = {t.var(name): t.integer(value) for name, value in {**self.constexprs, **(shape or {})}.items()}
        values |= {t.var(name, Sort.REAL): t.real(value) for name, value in self.scalars.items()}
        return substitute(term, values)

    def extents(self, terms: tuple[Term, ...], shape: Shape) -> tuple[int, ...]:
        """A tensor's shape or the grid, as numbers."""
        return tuple(int(self.bind(term, shape).data) for term in terms)
