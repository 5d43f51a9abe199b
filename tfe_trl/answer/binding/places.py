"""Where in the user's files something is, and the ways in which reading them stops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfe_trl.errors import TfeError
from tfe_trl.spec.keys import did_you_mean
from tfe_trl.verdicts import Kind


@dataclass(frozen=True)
class Place:
    path: Path
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"


class Unreadable(Exception):
    """An expression has no value that can be known from the text. The message is a clause."""


class Mistake(TfeError):
    """The binding itself is at fault, so the kernel gets no verdict."""

    def __init__(self, where: Place | str, clause: str) -> None:
        super().__init__(f"{where}: {clause}{'' if clause.endswith(('.', '?')) else '.'}")
        self.clause = clause


class NotUnderstood(Mistake):
    """One that may be no fault in Python, which matters where the launch is a program's own."""


class Refusal(Exception):
    """A verdict that is reached before any proof: INVALID or UNSUPPORTED."""

    def __init__(self, kind: Kind, message: str, place: Place | None = None) -> None:
        super().__init__(message)
        self.kind, self.place = kind, place


def as_mistake(where: Place | str) -> AbstractContextManager[None]:
    return _unreadable_as(lambda reason: NotUnderstood(where, reason))


def as_unsupported(place: Place) -> AbstractContextManager[None]:
    return _unreadable_as(lambda reason: Refusal(Kind.UNSUPPORTED, f"The kernel cannot be read: {reason}.", place))


@contextmanager
def _unreadable_as(error: Callable[[str], Exception]) -> Iterator[None]:
    try:
        yield
    except (Unreadable, RecursionError) as reason:
        raise error(str(reason) if isinstance(reason, Unreadable) else "it is nested too deeply") from None


def advice(wanted: str, known: Iterable[str], whose: str) -> str:
    """The clause that ends a message about a mistyped name."""
    names = list(known)
    return did_you_mean(wanted, names, f"; {whose} {', '.join(names) or 'none'}").removeprefix("; ")
