"""A proof's text, as `lean/Steps/Read.lean` reads it: variables, and steps that are each written once."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WORD = re.compile(r"[^\s()]+")


class Script:
    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}  # of steps, by their text or by whatever was written as one
        self._lines: dict[str, str] = {}

    def text(self, proof: str) -> str:
        """The lines that `proof` needs, in order."""
        needed, lines = set(_WORD.findall(proof)), [f"correct := {proof}"]
        for name, line in reversed(self._lines.items()):
            if name in needed:
                needed.update(_WORD.findall(line))
                lines.append(f"{name} {line}")
        return "\n".join(reversed(lines))

    def declare(self, name: str, sort: object) -> str:
        self._lines.setdefault(name, f": {sort}")
        return name

    def step(self, term: str, name: str = "") -> str:
        if term not in self.names:
            self.names[term] = name = name or f"%{len(self._lines)}"
            self._lines[name] = f":= {term}"
        return self.names[term]


_current: ContextVar[Script] = ContextVar("script")
current = _current.get


@contextmanager
def writing() -> Iterator[Script]:
    """Meanwhile, `str` of a formula is the name of a step in this script."""
    token = _current.set(Script())
    try:
        yield current()
    finally:
        _current.reset(token)


def step(term: str, name: str = "") -> str:
    return current().step(term, name)
