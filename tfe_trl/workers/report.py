"""What the workers answer about one kernel, and the one report of a kernel with several configs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfe_trl.answer.python_text import lines_of
from tfe_trl.store.table import fingerprint
from tfe_trl.verdicts import Kind, Verdict

QUOTED_CHARACTERS = 160
_GRAVEST_FIRST = (Kind.UNSAFE, Kind.MISMATCH, Kind.NUMERICS, Kind.INVALID)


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
    digest: str | None = None  # of the TTIR, once it has been translated; of several launches, a word for each
    identity: str | None = None  # of the TTIR and the spec together
    certificate: str | None = None  # the path of a Lean file, if it is PROVED
    lemma_hits: int = 0
    lemmas_new: int = 0
    lemma_saved_s: float = 0.0
    is_accident: bool = False  # the machine may be at fault, and not the kernel
    cache_hit: bool = False
    seconds: float = 0.0
    config: dict[str, int] | None = None  # of an autotuned kernel: the launch that this report is about
    written_configs: list[dict[str, Any]] = field(default_factory=list)  # the `values` and `line` of each in the source
    launch: dict[str, Any] | None = None  # of a program: the `Launched` that this report is about
    planned: list[dict[str, Any]] = field(default_factory=list)  # every `Launched` of a program that has just been read

    @property
    def verdict(self) -> Verdict:
        return self.kind.verdict

    @property
    def box(self) -> str:
        """The condition on the shapes that it is about."""
        return str(self.launch["when"]) if self.launch else "True"

    @property
    def choice(self) -> str:
        """Names a program's box and configs, whichever Triton reads it."""
        return fingerprint(self.box, *(self.launch["configs"] if self.launch else ()))[:16]


LATE = Report(Kind.TIMEOUT, "The batch's deadline came before its verdict.")


def pointed(report: Report, source: str) -> Report:
    """With the line in the counterexample, and quoted in the message."""
    if report.counterexample is not None:
        report = replace(report, counterexample=report.counterexample | {"line": report.line})
    lines = lines_of(source)
    if report.line is None or not 1 <= report.line <= len(lines):
        return report
    quoted = lines[report.line - 1].strip()[:QUOTED_CHARACTERS]
    return replace(report, message=f"{report.message}\nLine {report.line}: {quoted}")


def unquoted(report: Report) -> Report:
    """Without the line that `pointed` added to its message."""
    return replace(report, message=report.message.rpartition(f"\nLine {report.line}: ")[0] or report.message)


def summary(reports: Sequence[Report], chosen: Report | None = None) -> Report:
    """The report of the gravest failure, or else of `chosen` or the first config, with the costs of them all."""
    failures = sorted((report for report in reports if report.verdict != "PASS"), key=lambda each: gravity(each.kind))
    report = failures[0] if failures else chosen or reports[0]
    if len(reports) == 1:
        return report
    every = f"all {len(reports)} {'launches' if report.launch else 'configs'}"
    message = report.message if failures else f"{report.message} That holds for {every}."
    return with_costs(replace(report, message=message), reports)


def with_costs(report: Report, reports: Sequence[Report]) -> Report:
    """`report` with the time and the lemmas of all of `reports`."""
    return replace(
        report,
        lemma_hits=sum(each.lemma_hits for each in reports),
        lemmas_new=sum(each.lemmas_new for each in reports),
        lemma_saved_s=sum(each.lemma_saved_s for each in reports),
        cache_hit=all(each.cache_hit for each in reports),
        seconds=sum(each.seconds for each in reports),
    )


def gravity(kind: Kind) -> int:
    """Least for the verdict that matters most."""
    return _GRAVEST_FIRST.index(kind) if kind in _GRAVEST_FIRST else len(_GRAVEST_FIRST) + (kind.verdict == "PASS")
