"""What one call of a program does on the GPU, in order, and the ways in which its reading stops."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from tfe_trl.answer.binding.host_launch import HostLaunch
from tfe_trl.answer.binding.names import Undefined
from tfe_trl.answer.binding.places import Mistake, NotUnderstood, Place, Refusal, Unreadable
from tfe_trl.answer.binding.signature import Signature
from tfe_trl.answer.binding.tensors import Storage, Tensor
from tfe_trl.answer.program.views import Window
from tfe_trl.spec import limits
from tfe_trl.spec.solution import Invocation
from tfe_trl.terms.term import Term
from tfe_trl.verdicts import Kind


class _Step(ABC):
    @property
    @abstractmethod
    def tensors(self) -> Iterable[Tensor]: ...

    @property
    def storages(self) -> set[Storage]:
        return {tensor.storage for tensor in self.tensors}


@dataclass(frozen=True, eq=False)
class Fill(_Step):
    target: Tensor
    value: float
    place: Place
    window: Window | None = None  # of the target's storage, unless it is all

    @property
    def tensors(self) -> Iterable[Tensor]:
        return [self.target]


@dataclass(frozen=True, eq=False)
class Copy(_Step):
    """It casts too, if the dtypes differ."""

    source: Tensor  # with an axis for each of the target's storage
    target: Tensor
    place: Place
    window: Window | None = None
    is_implied: bool = False  # by a library call

    @property
    def tensors(self) -> Iterable[Tensor]:
        return [self.source, self.target]


@dataclass(frozen=True, eq=False)
class LibraryCall(_Step):
    name: str
    operands: tuple[Tensor, ...]  # each the whole of its storage, in that shape
    target: Tensor
    index: tuple[Term, ...]
    value: Term  # whose reads name the operands by number
    place: Place
    written: Invocation | None = None  # once the whole call is read. Its views are still `Tensor`s

    @property
    def tensors(self) -> Iterable[Tensor]:
        return [*self.operands, self.target]


@dataclass(frozen=True, eq=False)
class KernelLaunch(_Step):
    signature: Signature
    choices: dict[str, HostLaunch]  # by the config of `triton.autotune`, spelled out; "" without one
    place: Place

    @property
    def tensors(self) -> Iterable[Tensor]:
        return tensors_among(tuple(x.value for launch in self.choices.values() for x in launch.arguments.values()))


Step = Fill | Copy | LibraryCall | KernelLaunch


class Stage(Enum):
    IMPORT = auto()
    CONSTRUCTOR = auto()
    FORWARD = auto()


@dataclass
class Trace:
    place: Place  # of the statement at hand
    library: tuple[str, ...] = ()  # the operations of torch that the task allows
    stage: Stage = Stage.IMPORT
    steps: list[Step] = field(default_factory=list)
    made: list[Storage] = field(default_factory=list)  # by allocations, whether or not a step uses them
    updated: set[str | None] = field(default_factory=set)  # the storages that a norm tracks statistics in, in any box

    def add(self, step: Step) -> None:
        if self.stage is not Stage.FORWARD:
            raise Unreadable("only `forward` may work on the GPU")
        if len(self.steps) == limits.MAX_PROGRAM_STEPS:
            raise Unreadable(f"one call takes more than {limits.MAX_PROGRAM_STEPS} steps on the GPU")
        self.steps.append(step)

    @contextmanager
    def without_steps(self, what: str) -> Iterator[None]:
        """For code that Python runs lazily, or any number of times."""
        before = len(self.steps)
        yield
        if len(self.steps) > before:
            raise Unreadable(f"{what} works on the GPU")

    def computing(self, what: str, is_known: bool = False) -> Exception:
        """Unless a call `is_known`, it may be one that the task allows by another name."""
        if (self.library and not is_known) or self.stage is not Stage.FORWARD:
            return Unreadable(f"{what} computes in torch, and is no library call that is modelled yet")
        allowed = ", ".join(["views", "casts", "copies", *self.library])
        return invalid(f"{what} computes in torch. Only {allowed} and fills may be left to it.")


def tensors_among(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    for item in value if isinstance(value, tuple) else ():
        yield from tensors_among(item)


def invalid(message: str, place: Place | None = None) -> Refusal:
    return Refusal(Kind.INVALID, message[0].upper() + message[1:], place)


@contextmanager
def refusing_at(place: Place | None) -> Iterator[None]:
    """Whatever stops the reading becomes a `Refusal`, which keeps the innermost place."""
    try:
        yield
    except Refusal as refusal:
        refusal.place = refusal.place or place
        raise
    except (Unreadable, Mistake, RecursionError) as error:
        clause = (
            "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "clause", str(error))
        )
        clause += "" if clause.endswith((".", "?")) else "."
        if isinstance(error, Undefined | Mistake) and not isinstance(error, NotUnderstood):
            raise invalid(f"The host code would fail: {clause}", place) from None
        raise Refusal(Kind.UNSUPPORTED, f"The host code is not understood: {clause}", place) from None
