"""What the verifier answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

OVER_SHARED_MEMORY = "over_shared_memory"  # in the details of an outcome


class Verdict(StrEnum):
    PASS = "PASS"
    FAILED = "FAILED"
    UNKNOWN = "UNKNOWN"


class Kind(StrEnum):
    QUICK = "QUICK"
    PROVED = "PROVED"
    INVALID = "INVALID"
    TRUNCATED = "TRUNCATED"  # said of a completion, never by the verifier
    UNSAFE = "UNSAFE"
    MISMATCH = "MISMATCH"
    NUMERICS = "NUMERICS"
    UNSUPPORTED = "UNSUPPORTED"
    UNPROVED = "UNPROVED"
    TIMEOUT = "TIMEOUT"
    ERROR = "ERROR"

    @property
    def verdict(self) -> Verdict:
        if self in (Kind.QUICK, Kind.PROVED):
            return Verdict.PASS
        if self in (Kind.INVALID, Kind.TRUNCATED, Kind.UNSAFE, Kind.MISMATCH, Kind.NUMERICS):
            return Verdict.FAILED
        return Verdict.UNKNOWN


@dataclass(frozen=True)
class Outcome:
    """Plain JSON data about a `Program`. It holds no source text or line, so equal programs can share it."""

    kind: Kind
    message: str
    position: int | None = None  # of the op at fault
    counterexample: dict[str, Any] | None = None  # its fields are listed in docs/counterexamples.md
    holds_when: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
