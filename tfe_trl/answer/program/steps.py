"""What one call of a program does on the GPU, in order, and the ways in which its reading stops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from tfe_trl.answer.binding.host_launch import HostLaunch
from tfe_trl.answer.binding.names import Undefined
from tfe_trl.answer.binding.places import Mistake, NotUnderstood, Place, Refusal, Unreadable
from tfe_trl.answer.binding.signature import Signature
from tfe_trl.answer.binding.tensors import Storage, Tensor
from tfe_trl.verdicts import Kind


@dataclass(frozen=True, eq=False)
class Fill:
    target: Tensor
    value: Any
    place: Place


@dataclass(frozen=True, eq=False)
class Copy:
    """It casts too, if the dtypes differ."""

    source: Tensor
    target: Tensor
    place: Place


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    signature: Signature
    choices: dict[str, HostLaunch]  # by the config of `triton.autotune`, spelled out; "" without one
    place: Place

    @property
    def storages(self) -> set[Storage]:
        values = tuple(given.value for launch in self.choices.values() for given in launch.arguments.values())
        return {tensor.storage for tensor in tensors_among(values)}


Step = Fill | Copy | KernelLaunch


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

    def add(self, step: Step) -> None:
        if self.stage is not Stage.FORWARD:
            raise Unreadable("only `forward` may work on the GPU")
        self.steps.append(step)

    @contextmanager
    def without_steps(self, what: str) -> Iterator[None]:
        """For code that Python runs lazily, or any number of times."""
        before = len(self.steps)
        yield
        if len(self.steps) > before:
            raise Unreadable(f"{what} works on the GPU")

    def computing(self, what: str) -> Exception:
        if self.library or self.stage is not Stage.FORWARD:
            return Unreadable(f"{what} computes in torch, and library calls are not verified yet")
        return invalid(f"{what} computes in torch. Only views, casts, copies and fills may be left to it.")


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
