"""What the pool answers about one source."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tfe_trl.verify.outcome import Kind, Verdict


@dataclass(frozen=True)
class Report:
    """An `Outcome` placed in the source that was sent. Plain JSON data."""

    kind: Kind
    message: str
    line: int | None = None
    counterexample: dict[str, Any] | None = None
    holds_when: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    text: str | None = None  # the cleaned source, once it has been read
    digest: str | None = None  # of the TTIR, once it has been translated
    identity: str | None = None  # of the TTIR and the spec together
    certificate: str | None = None  # the path of a Lean file, if it is PROVED
    lemma_hits: int = 0
    lemmas_new: int = 0
    lemma_saved_s: float = 0.0
    cache_hit: bool = False
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        return self.kind.verdict
