"""Why one node gets no task. These are reported beside the tasks, and stop nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

_UNFORESEEN = (
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
    StopIteration,
    ArithmeticError,
    AttributeError,
    MemoryError,
)


class Untraceable(Exception):
    """The node does something that a spec cannot say."""

    place = ""  # in the user's code

    def at(self, place: str) -> "Untraceable":
        """The first place that is given is the nearest to the cause."""
        self.place = self.place or place
        return self

    def __str__(self) -> str:
        return super().__str__() + f" ({self.place})" * bool(self.place)


class Absent(Untraceable):
    """There is no such node, which is worth saying only if no layer has one."""


class NoBaseline(Exception):
    """No kernel can be generated for a spec of this structure."""


@contextmanager
def as_untraceable() -> Iterator[None]:
    """One odd node must not cost the others."""
    try:
        yield
    except _UNFORESEEN as error:
        raise Untraceable(f"its graph has a form that the tracer does not foresee ({summary(error)})") from None


def summary(error: BaseException) -> str:
    """Another library's error, as one short printable clause."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(error)).split()).rstrip(".")
    return f"{type(error).__name__}: {text if len(text) <= 200 else text[:199] + '…'}"
