"""Asking Lean whether a theorem holds."""

from __future__ import annotations

import json
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfe_trl.proof.library import Library
from tfe_trl.proof.process import LimitReached, run
from tfe_trl.proof.theorem import STANDARD_AXIOMS, Theorem, importing_file, lemma_module
from tfe_trl.store.hub import Entry, Hub, Lemma, Module
from tfe_trl.verify.outcome import Kind

_QUOTED_CHARACTERS = 400
_AXIOMS = re.compile(r"'(?P<name>\S+)' (?:does not depend on any axioms|depends on axioms: \[(?P<axioms>[^]]*)\])")
_TIME = re.compile(r"time: (\d+)ms")


@dataclass(frozen=True)
class Limits:
    """Of one theorem. Lean's own count of steps is the usual limit, since it does not depend on load."""

    seconds: float = 180.0
    memory_bytes: int = 4 << 30


class Refused(Exception):
    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True)
class Accepted:
    theorem: Theorem  # with the proofs that Lean saw, which for a lemma from the hub may be an earlier kernel's
    lemma_hits: int
    lemmas_new: int
    lemma_saved_s: float
    peak_bytes: int


def check(theorem: Theorem, library: Library, hub: Hub, limits: Limits = Limits()) -> Accepted:
    """Raises Refused unless Lean accepts `correct : Claim` on the standard axioms. Only then does the hub grow."""
    if word := theorem.overreach():
        raise Refused(Kind.UNPROVED, f"The generated proof uses `{word}`, which no proof may.")
    wanted = list({lemma.name: lemma for lemma in theorem.lemmas}.values())
    known, modules = hub.fetch(wanted)
    missing = [lemma for lemma in wanted if lemma.name not in {entry.lemma.name for entry in known}]
    with TemporaryDirectory(prefix="tfe-lean-") as folder:
        session = _Session(library, Path(folder), limits)
        # Lean reads a private copy, so nobody can swap a module once its seal has been checked.
        for module in modules:
            session.olean(module.name).write_bytes(module.compiled)
        fresh, new = session.compile(missing) if missing else (None, [])
        homes = {entry.lemma.name: entry.module for entry in known + new}
        _audit(session.lean("Theorem", importing_file(theorem, homes))[-1:], ["audited"])
    hub.count_hits(known)
    return Accepted(
        replace(theorem, lemmas=tuple(entry.lemma for entry in known + new)),
        lemma_hits=len(known),
        lemmas_new=hub.add(fresh, new) if fresh else 0,
        lemma_saved_s=round(sum(entry.seconds for entry in known), 3),
        peak_bytes=session.peak_bytes,
    )


class _Session:
    """The runs of Lean for one theorem, which share a folder and a deadline."""

    def __init__(self, library: Library, folder: Path, limits: Limits) -> None:
        self._lean = library.toolchain.lean
        self._environment = library.environment(library.compiled(), folder)
        self._folder = folder
        self._limits = limits
        self._deadline = time.monotonic() + limits.seconds
        self.peak_bytes = 0

    def olean(self, module: str) -> Path:
        return self._folder / f"{module}.olean"

    def compile(self, lemmas: Sequence[Lemma]) -> tuple[Module, list[Entry]]:
        module = f"Lemmas_{secrets.token_hex(8)}"
        answers = self.lean(module, lemma_module(module, lemmas), "-o", self.olean(module))
        _audit(answers[-len(lemmas) :], [f"{module}.{lemma.name}" for lemma in lemmas])
        times = [int(found[1]) / 1000 for found in map(_TIME.fullmatch, answers) if found]
        entries = [Entry(lemma, module, seconds) for lemma, seconds in zip(lemmas, times, strict=True)]
        return Module(module, self.olean(module).read_bytes()), entries

    def lean(self, module: str, text: str, *options: str | Path) -> list[str]:
        """What Lean prints about a file that it accepts."""
        file = self._folder / f"{module}.lean"
        file.write_text(text, encoding="utf-8")
        # One thing at a time: the pool has a checker per core, and a lemma's time must include its kernel check.
        command = [self._lean, "--json", "--threads=1", "-DElab.async=false", *options, file.name]
        try:
            seconds = self._deadline - time.monotonic()
            finished = run(command, self._folder, self._environment, seconds, self._limits.memory_bytes)
        except LimitReached as limit:
            raise Refused(Kind.TIMEOUT, f"Lean was stopped {limit}.") from None
        self.peak_bytes = max(self.peak_bytes, finished.peak_bytes)
        messages = _messages(finished.output)
        for severity, message in messages:
            if severity == "error":
                raise Refused(Kind.UNPROVED, f"Lean refused the generated proof: {_quoted(message)}")
        if finished.status != 0:
            raise Refused(Kind.ERROR, f"Lean ended with status {finished.status}: {_quoted(finished.output)}")
        return [message for severity, message in messages if severity == "information"]


def _messages(output: str) -> list[tuple[str, str]]:
    """The severity and text of each. A crash may leave other lines, or half of one."""
    lines = [line for line in output.split("\n")[:-1] if line.startswith("{") and line.endswith("}")]
    return [(message["severity"], message["data"]) for message in map(json.loads, lines)]


def _audit(answers: Sequence[str], names: Sequence[str]) -> None:
    """Lean exits with 0 after `sorry`, so acceptance is its own report of each theorem's axioms."""
    reports = [found for found in map(_AXIOMS.fullmatch, answers) if found]
    if [report["name"] for report in reports] != list(names):
        raise Refused(Kind.UNPROVED, "Lean did not reach the end of the generated proof.")
    axioms = {axiom for report in reports for axiom in (report["axioms"] or "").replace(",", " ").split()}
    if assumed := sorted(axioms.difference(STANDARD_AXIOMS)):
        raise Refused(Kind.UNPROVED, f"The generated proof assumes {', '.join(assumed)}.")


def _quoted(message: str) -> str:
    return " ".join(message.split())[:_QUOTED_CHARACTERS]
