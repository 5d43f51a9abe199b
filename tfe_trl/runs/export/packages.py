"""The folder that an export writes: a package and a certificate for each task, their specs, and a manifest."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfe_trl.answer.kernel.source import cleaned
from tfe_trl.certify.library import find_library
from tfe_trl.errors import TfeError
from tfe_trl.project import LOCK_NAME
from tfe_trl.runs.export.choosing import Attempt, Choice, prove
from tfe_trl.runs.export.importing import rival_of
from tfe_trl.runs.export.launcher import kernel_modules, launcher_source
from tfe_trl.runs.journal.records import Kernel
from tfe_trl.spec.encoding import read_candidate
from tfe_trl.spec.keys import Key
from tfe_trl.spec.lock import Node, Release, read_lock, render
from tfe_trl.spec.problem import Problem
from tfe_trl.spec.solution import Candidate
from tfe_trl.store import alarms
from tfe_trl.store.table import fingerprint
from tfe_trl.writing import is_draft, write_with_folders

FORMAT = 1
MANIFEST, CERTIFICATES, PASSED_OVER, PROGRAM = "export.json", "certificates", "passed-over", "program.txt"
TASKS_AT_ONCE = 32
_UNFINISHED = ".unfinished"  # holds each package until the manifest names it
_NAME_CHARACTERS = 120
_CITES_A_LINE = re.compile(r"\bline \d", re.IGNORECASE)

Entry = dict[str, Any]  # what the manifest says about one task


class Export:
    """The manifest comes first and each package appears in one step, so wherever this stops, it can be taken up."""

    def __init__(self, folder: Path, run_name: str, caches: Collection[Path], level: str = "proof") -> None:
        if level not in ("quick", "proof"):
            raise TfeError(f"There is no level {level!r}; use quick or proof.")
        self.folder, self._run_name, self._caches, self._level = folder, run_name, caches, level
        self._library = find_library() if level == "proof" else None
        self._lean = self._library.toolchain.version if self._library else None
        is_new = not folder.exists() or (folder.is_dir() and all(map(is_draft, folder.iterdir())))
        self._entries = [] if is_new else self._earlier_entries()

    def packages(self) -> list[str]:
        return [entry["package"] for entry in self._entries if entry["package"]]

    def left_of(self, choices: Sequence[Choice]) -> list[Choice]:
        done = {entry["key"] for entry in self._entries if entry["package"]}
        if left := [choice for choice in choices if choice.key not in done or choice.objection]:
            return left
        raise self._refusal("is not an empty folder, and already holds this export")

    def add(self, choices: Sequence[Choice], announce: Callable[[str, Kernel], None]) -> Iterator[tuple[Choice, Entry]]:
        """Each choice, once it is settled and written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        keys = {choice.key for choice in choices}
        self._entries = [entry for entry in self._entries if entry["package"] or entry["key"] not in keys]
        with TemporaryDirectory(prefix="tfe-export-") as scratch:
            for start in range(0, len(choices), TASKS_AT_ONCE):
                batch = choices[start : start + TASKS_AT_ONCE]
                prove(batch, self._level, Path(scratch), self._caches, announce)
                yield from zip(batch, self._write_batch(batch), strict=True)

    def _earlier_entries(self) -> list[Entry]:
        """Of an export that may be finished. Its packages are never touched."""
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            written, run, entries = manifest["format"], manifest["run"], manifest["tasks"]
            if written > FORMAT:
                raise self._refusal(f"holds an export of format {written}, which needs a later tfe-trl")
            kept = {e["key"]: e for e in entries if e["package"] and (self.folder / e["package"]).is_dir()}
            self._lean = self._lean or manifest["lean"]
            refused = [entry for entry in entries if entry["key"] and not entry["package"]]
        except (OSError, ValueError, LookupError, TypeError):
            raise self._refusal("is not an empty folder") from None
        if run != self._run_name and kept:
            raise self._refusal(f"is not an empty folder, and holds kernels of run {run}")
        for key, entry in kept.items():
            if any(alarms.is_raised(cache, x) for cache in self._caches for x in entry.get("identity", "").split()):
                raise self._refusal(f"holds a kernel for {key} that has since raised a soundness alarm")
        return [*kept.values(), *refused] if run == self._run_name else []

    def _refusal(self, reason: str) -> TfeError:
        return TfeError(f"{self.folder} {reason}; name a new one, so that nothing is overwritten.")

    def _write_batch(self, batch: Sequence[Choice]) -> list[Entry]:
        self._write_manifest()
        unfinished = self.folder / _UNFINISHED
        shutil.rmtree(unfinished, ignore_errors=True)
        entries = [_entry(self.folder, choice) for choice in batch]
        specs: dict[str, Problem] = {}  # by the name of the package
        for choice, entry in zip(batch, entries, strict=True):
            if choice.spec and choice.proved:
                name = next(name for name in _package_names(choice.key) if name not in specs and self._is_free(name))
                specs[name] = choice.spec
                _write(unfinished / name, _package(choice.spec, choice.proved))
                entry |= {"package": name, "level": self._level} | _write_certificates(self.folder, choice.proved)
                entry |= _config(choice.spec, choice.proved)
        if specs:
            _write(self.folder / CERTIFICATES, self._library.sources if self._library else {})
            _add_to_lock(self.folder / LOCK_NAME, specs.values())
        self._entries += entries
        self._write_manifest()
        for name in specs:
            (unfinished / name).rename(self.folder / name)
        shutil.rmtree(unfinished, ignore_errors=True)
        return entries

    def _is_free(self, name: str) -> bool:
        return not os.path.lexists(self.folder / name) and not rival_of(name, self.folder.absolute())

    def _write_manifest(self) -> None:
        tasks = sorted(self._entries, key=lambda entry: entry["key"])
        manifest = {"format": FORMAT, "run": self._run_name, "lean": self._lean, "tasks": tasks}
        _write(self.folder, {MANIFEST: json.dumps(manifest, indent=1)})


def _package_names(key: str) -> Iterator[str]:
    parsed = Key.parse(key)
    words = re.findall(r"[a-z0-9]+", f"{parsed.model.rpartition('/')[2]} {parsed.node.removeprefix('layers')}".lower())
    name = "_".join(words)[:_NAME_CHARACTERS]
    name = name if len(words) > 1 and name[0].isalpha() else f"task_{name}"
    return (name if number == 1 else f"{name}_{number}" for number in count(1))


def _triton_version() -> str:
    return version("triton").partition("+")[0]


def _package(spec: Problem, proved: Attempt) -> dict[str, str]:
    """A program's own Python must never run, so it is no .py."""
    boxes = [
        cleaned(read_candidate(spec, x.launch["solution"]))
        if x.launch
        else Candidate.plain(spec, proved.source, x.config)
        for x in proved.launches
    ]
    return {
        **{f"{name}.py": source for source, name in kernel_modules(boxes).items()},
        **({PROGRAM: proved.source} if proved.kernel.is_program else {}),
        "launching.py": Path(__file__).with_name("launching.py").read_text(encoding="utf-8"),
        "__init__.py": launcher_source(boxes, _triton_version()),
    }


def _write_certificates(folder: Path, proved: Attempt) -> Entry:
    files = [Path(report.certificate) for report in proved.launches if report.certificate]
    _write(folder / CERTIFICATES, {file.name: file.read_text(encoding="utf-8") for file in files})
    names = [f"{CERTIFICATES}/{file.name}" for file in files]
    return _recorded(proved.kernel) | {
        "certificate": next(iter(names), None),
        **({"certificates": names} if len(names) > 1 else {}),
        "triton": _triton_version(),
        "identity": " ".join(str(report.identity) for report in proved.launches),
    }


def _config(spec: Problem, proved: Attempt) -> Entry:
    if proved.kernel.is_program:
        return {"config": None, "launches": {x.box: x.launch["call"] for x in proved.launches if x.launch}}
    return {"config": spec.offered.configured(proved.report.config).config}


def _entry(folder: Path, choice: Choice) -> Entry:
    passed_over = []
    for kernel, source, report, _ in choice.passed_over:
        name = None
        if _CITES_A_LINE.search(report.message):  # the text is in no file yet. It is not vouched for, so it is no .py
            name = f"{PASSED_OVER}/{next(_package_names(choice.key))}_{fingerprint(source)[:8]}.txt"
            _write(folder, {name: source})
        passed_over.append(_recorded(kernel) | {"kind": report.kind, "message": report.message, "source": name})
    return {
        "key": choice.key,
        "package": None,
        "spec_in_lock": choice.is_locked,
        "objection": choice.objection,
        "passed_over": passed_over,
    }


def _recorded(kernel: Kernel) -> dict[str, Any]:
    instrument = {"timer": kernel.timer or None, "card": kernel.card or None}
    return {"step": kernel.step, "latency_us": kernel.latency_us, **instrument}


def _add_to_lock(file: Path, specs: Iterable[Problem]) -> None:
    """So that `tfe-trl verify` works in the folder, with no other project."""
    lock = {model: dict(versions) for model, versions in read_lock(file).items()} if file.exists() else {}
    for spec in specs:
        key = Key.parse(spec.key)
        release = lock.setdefault(key.model, {}).get(str(key.version), Release({}, {}))
        lock[key.model][str(key.version)] = replace(release, nodes={**release.nodes, key.node: Node(spec)})
    write_with_folders(file, render(lock).encode())


def _write(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        write_with_folders(folder / name, text.encode())
