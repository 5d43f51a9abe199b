"""What the environment asks for: tensors, ranges, a domain of shapes and a formula."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from tfe_trl.spec import text
from tfe_trl.terms import build as t
from tfe_trl.terms.dtypes import DTYPES
from tfe_trl.terms.substitute import substitute
from tfe_trl.terms.term import Sort, Term, TermOp, make, subterms

KERNEL_NAME = "kernel"
EVERY_CALL = "all"
MAX_TIMING_SHAPES = 8

Shape = Mapping[str, int]
"""A value for each free dimension, such as {"M": 3}."""
Config = Mapping[str, int]
"""Values for some of a launch's choices, such as {"BLOCK": 512, "num_warps": 8}."""
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Dimension:
    """A free dimension: any integer in lo..hi."""

    lo: int
    hi: int
    timing: int
    also_timed: tuple[int, ...] = ()  # its size in each further timing shape. Past their end, it is `timing`

    @property
    def timings(self) -> tuple[int, ...]:
        return self.timing, *self.also_timed


@dataclass(frozen=True)
class Input:
    """A read-only tensor whose elements lie in lo..hi or, for integers, are one of `also`."""

    shape: tuple[Term, ...]
    dtype: str  # as in `tfe_trl.triton_ir.program.Type`
    lo: float  # whole, except perhaps for the floats of an added task
    hi: float
    also: tuple[int, ...] = ()

    @property
    def sort(self) -> Sort:
        return Sort.INT if self.dtype.startswith("i") else Sort.REAL


@dataclass(frozen=True)
class Output:
    """A tensor whose element at `index`, one variable per axis, must equal `value`, a real whatever the dtype."""

    shape: tuple[Term, ...]
    dtype: str
    index: tuple[Term, ...]
    value: Term
    narrow: tuple[Term, ...] = ()  # the steps of `value` that the model rounds to the task's dtype; the rest are fp32

    def __post_init__(self) -> None:
        """So that `narrow` has one order, and loses the steps that a new `value` lacks."""
        if narrow := set(self.narrow):
            object.__setattr__(self, "narrow", tuple(step for step in steps_of(self.value) if step in narrow))


def steps_of(value: Term) -> list[Term]:
    """Its operations that give a real, outermost first."""
    return [step for step in subterms(value) if step.sort is Sort.REAL and step.args and step.op is not TermOp.READ]


@dataclass(frozen=True)
class Scratch:
    """A tensor that a kernel may write as it would an output, though no value is asked of it."""

    shape: tuple[Term, ...]
    dtype: str


@dataclass(frozen=True)
class Launch:
    """How a kernel is called. Its terms are over the problem's dimensions and constants, and `tiles`."""

    parameters: tuple[str, ...]  # the problem's tensors and constants, and those named here, in the kernel's order
    grid: tuple[Term, ...]
    tiles: Mapping[str, int] = field(default_factory=dict)  # compile-time integers on which only the grid depends
    sizes: Mapping[str, Term] = field(default_factory=dict)  # run-time int32 arguments
    scratch: Mapping[str, Scratch] = field(default_factory=dict)
    num_warps: int = 4
    num_stages: int = 3

    @property
    def config(self) -> dict[str, int]:
        """All that `@triton.autotune` may choose."""
        return {**self.tiles, "num_warps": self.num_warps, "num_stages": self.num_stages}

    def configured(self, config: Config | None) -> Launch:
        """The grid is a term over the tiles, so it follows."""
        chosen = self.config | dict(config or {})
        tiles = {name: chosen[name] for name in self.tiles}
        return replace(self, tiles=tiles, num_warps=chosen["num_warps"], num_stages=chosen["num_stages"])

    def ordered(self, *groups: Mapping[str, _Value]) -> dict[str, _Value]:
        """Their entries, in the order of the parameters."""
        every = {name: value for group in groups for name, value in group.items()}
        return {name: every[name] for name in self.parameters if name in every}


@dataclass(frozen=True)
class TensorRef:
    """One of the problem's tensors, as the module's own code sees it."""

    name: str
    is_0d: bool = False  # torch gives it no axis, and the problem gives it one of length 1


Plain: TypeAlias = "bool | int | float | str | TensorRef | tuple[Plain, ...] | list[Plain] | dict[str, Plain] | None"


@dataclass(frozen=True)
class Operation:
    """A call in a `Graph`. The result of number 3 is the tensor "_3", or else the tensors "_3_0", "_3_1" and so on."""

    name: str  # in aten, with its overload
    arguments: Mapping[str, Plain]  # by the names of its schema


@dataclass(frozen=True)
class Graph:
    """What the PyTorch code of an added task asks of torch at one shape."""

    operations: tuple[Operation, ...]
    outputs: tuple[TensorRef, ...]  # in the order of the problem's


@dataclass(frozen=True)
class Module:
    """How the PyTorch code of an added task is built and called. Every input of the problem appears here once."""

    source: str  # for the prompt; it is never run
    constructor: tuple[Plain, ...] | None  # its arguments, which hold no tensor; None where they are not known
    arguments: Mapping[str, Plain]  # the forward's, in order
    parameters: Mapping[str, TensorRef]  # and buffers, by dotted name in order of creation, read or not
    returns: Plain  # an output, or tuples, lists and dicts of them
    buffers: tuple[str, ...] = ()  # those of `parameters` that are no `nn.Parameter`
    library: tuple[str, ...] = ()  # the aten operations that an answer may leave to torch, or just EVERY_CALL
    tf32: bool = False  # whether the operands of dots and convolutions may be rounded to it
    training: bool | None = None  # the mode that it was traced in; None for a function, or where its layers differ
    graphs: tuple[Graph, ...] = ()  # for each timing shape. Without them, the task cannot be timed


@dataclass(frozen=True)
class Problem:
    """Terms name dimensions and `constexprs` as `t.var(name)`, and `scalars` as `t.var(name, Sort.REAL)`."""

    key: str
    family: str
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Output]
    scalars: Mapping[str, Fraction]  # fp32 constants, at the model's own decimal value
    constexprs: Mapping[str, int]  # integer constants, such as a width
    domains: Mapping[str, Dimension]
    offered: Launch  # what the prompt offers a kernel that brings no launch of its own
    module: Module | None = None  # only an added task has one; its `offered` then lists the tensors and has no grid

    @property
    def tensors(self) -> dict[str, Input | Output]:
        every: dict[str, Input | Output] = {**self.inputs, **self.outputs}
        return self.offered.ordered(every)

    @property
    def constants(self) -> dict[str, int | float]:
        """The value of each parameter that the model and the offered launch fix."""
        return self.constants_of(self.offered)

    @property
    def formula(self) -> str:
        """One line per output, in Python's notation. An added task's names its repeated parts first."""
        if self.module:
            return text.equations({name: (y.index, y.value) for name, y in self.outputs.items()})
        return "\n".join(text.equation(name, y.index, y.value) for name, y in self.outputs.items())

    @property
    def lean(self) -> str:
        """A Lean 4 file that defines each output, against the package `Tfe`."""
        return f"import Tfe\n{text.lean(self.definitions.values())}"

    @property
    def definitions(self) -> dict[str, text.Definition]:
        ranks = {name: len(x.shape) for name, x in self.inputs.items()}
        ranks |= dict.fromkeys((*self.scalars, *self.domains, *self.constexprs), 0)
        return {name: text.definition(self.key, name, ranks, y.index, y.value) for name, y in self.outputs.items()}

    @property
    def signature(self) -> str:
        return self.signature_of(self.offered)

    @property
    def annotation(self) -> str:
        return f'@tfe.implements("{self.key}")'

    @property
    def dtype(self) -> str:
        """The task's own: the coarsest of its tensors of floats."""
        floats = (tensor.dtype for tensor in self.tensors.values() if DTYPES[tensor.dtype].is_float)
        return min(floats, key=lambda name: DTYPES[name].significand_bits, default="f32")

    @property
    def allows_tf32(self) -> bool:
        return self.module is not None and self.module.tf32

    @property
    def all_in_fp32(self) -> Problem:
        """The same, as if the model rounded no step."""
        return replace(self, outputs={name: replace(y, narrow=()) for name, y in self.outputs.items()})

    def as_modelled(self, output: str) -> Term:
        """The output's formula, with a mark on each step that the model rounds to the task's dtype."""
        narrow = frozenset(self.outputs[output].narrow)

        @cache
        def marked(step: Term) -> Term:
            if not step.has_reals or not step.args:
                return step
            rebuilt = t.rebuild(step, [marked(arg) for arg in step.args])
            return make(TermOp.ROUND, Sort.REAL, (rebuilt,), self.dtype) if step in narrow else rebuilt

        return marked(self.outputs[output].value)

    @property
    def timing_shape(self) -> dict[str, int]:
        return {name: dimension.timing for name, dimension in self.domains.items()}

    @property
    def timing_shapes(self) -> list[dict[str, int]]:
        """`timing_shape` is the first."""
        rows = zip_longest(*(dimension.timings for dimension in self.domains.values()))
        shapes = [{name: n or d.timing for (name, d), n in zip(self.domains.items(), row, strict=True)} for row in rows]
        return shapes or [self.timing_shape]

    def timed_at(self, place: int) -> Problem:
        """The same, with only that one of `timing_shapes`."""
        shape = self.timing_shapes[place]
        domains = {name: Dimension(d.lo, d.hi, shape[name]) for name, d in self.domains.items()}
        module = self.module and replace(self.module, graphs=self.module.graphs[place : place + 1])
        return replace(self, domains=domains, module=module)

    def constants_of(self, launch: Launch) -> dict[str, int | float]:
        scalars = {name: float(value) for name, value in self.scalars.items()}
        return launch.ordered(scalars, self.constexprs, launch.tiles)

    def signature_of(self, launch: Launch) -> str:
        constexprs = {*self.constexprs, *launch.tiles}
        parameters = (f"{name}: tl.constexpr" if name in constexprs else name for name in launch.parameters)
        return f"def {KERNEL_NAME}({', '.join(parameters)}):"

    def bind(self, term: Term, shape: Shape | None = None) -> Term:
        """`term` with the problem's constants, and the dimensions of `shape`, put in."""
        values = {t.var(name): t.integer(value) for name, value in {**self.constexprs, **(shape or {})}.items()}
        values |= {t.var(name, Sort.REAL): t.real(value) for name, value in self.scalars.items()}
        return substitute(term, values)

    def extents(self, terms: tuple[Term, ...], shape: Shape) -> tuple[int, ...]:
        """A tensor's shape, as numbers."""
        return tuple(int(self.bind(term, shape).data) for term in terms)


def with_tiles_apart(spec: Problem) -> Problem:
    """Moves to the launch each `BLOCK` constant on which only the grid depends, so that a kernel may choose it."""
    launch = spec.offered
    terms = [*launch.sizes.values(), *(output.value for output in spec.outputs.values())]
    tensors: list[Input | Output | Scratch] = [*spec.inputs.values(), *spec.outputs.values(), *launch.scratch.values()]
    terms += [extent for tensor in tensors for extent in tensor.shape]
    fixed = {variable.name for term in terms for variable in term.free}
    tiles = {name: size for name, size in spec.constexprs.items() if name.startswith("BLOCK") and name not in fixed}
    constexprs = {name: size for name, size in spec.constexprs.items() if name not in tiles}
    return replace(spec, constexprs=constexprs, offered=replace(launch, tiles=launch.ordered(launch.tiles, tiles)))
