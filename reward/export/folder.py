"""The folder that an export writes: a package and a certificate for each task, their specs, and a manifest."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfe_trl.errors import TfeError
from tfe_trl.proof.library import find_library
from tfe_trl.reward.export.choosing import Choice, Proved, prove
from tfe_trl.reward.export.launcher import launcher_source
from tfe_trl.reward.journal.reader import Kernel
from tfe_trl.spec.files import write_atomically
from tfe_trl.spec.keys import Key
from tfe_trl.spec.lock import Node, Release, render
from tfe_trl.spec.model import Spec
from tfe_trl.spec.project import LOCK_NAME
from tfe_trl.spec.tuning import config_of, configured

FORMAT = 1
MANIFEST, CERTIFICATES = "export.json", "certificates"
TASKS_AT_ONCE = 32
_NAME_CHARACTERS = 120


def export(folder: Path, run_name: str, choices: Sequence[Choice], cache: Path) -> Iterator[tuple[Choice, str | None]]:
    """Each choice once it is settled, with the name of its package. What was written is whole if this is cut short."""
    library = find_library()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TfeError(f"{folder} is not an empty folder; name a new one, so that nothing is overwritten.")
    folder.mkdir(parents=True, exist_ok=True)
    entries: list[dict[str, Any]] = []
    specs: dict[str, Spec] = {}  # by the name of the package
    with TemporaryDirectory(prefix="tfe-export-") as scratch:
        for start in range(0, len(choices), TASKS_AT_ONCE):
            batch = choices[start : start + TASKS_AT_ONCE]
            prove(batch, Path(scratch), cache)
            for choice in batch:
                entries.append(_entry(choice))
                if choice.spec and choice.proved:
                    if not specs:
                        _write(folder / CERTIFICATES, library.sources)
                    name = next(name for name in _package_names(choice.key) if name not in specs)
                    specs[name] = choice.spec
                    entries[-1] |= _write_task(folder, name, choice.spec, choice.proved)
            if specs:
                manifest = {"format": FORMAT, "run": run_name, "lean": library.toolchain.version, "tasks": entries}
                _write(folder, {LOCK_NAME: _lock(list(specs.values())), MANIFEST: json.dumps(manifest, indent=1)})
            yield from zip(batch, (entry["package"] for entry in entries[start:]), strict=True)


def _package_names(key: str) -> Iterator[str]:
    parsed = Key.parse(key)
    words = re.findall(r"[a-z0-9]+", f"{parsed.model.rpartition('/')[2]} {parsed.node.removeprefix('layers')}".lower())
    name = "_".join(words)[:_NAME_CHARACTERS]
    name = name if len(words) > 1 and name[0].isalpha() else f"task_{name}"
    yield name
    yield from (f"{name}_{number}" for number in count(2))


def _write_task(folder: Path, name: str, spec: Spec, proved: Proved) -> dict[str, Any]:
    assert proved.report.certificate
    certificate, launch = Path(proved.report.certificate), configured(spec, proved.report.config)
    triton_version = version("triton").partition("+")[0]
    _write(folder / CERTIFICATES, {certificate.name: certificate.read_text(encoding="utf-8")})
    package = {
        "kernel.py": proved.source,
        "launching.py": Path(__file__).with_name("launching.py").read_text(encoding="utf-8"),
        "__init__.py": launcher_source(launch, triton_version),
    }
    _write(folder / name, package)
    return _recorded(proved.kernel) | {
        "package": name,
        "certificate": f"{CERTIFICATES}/{certificate.name}",
        "config": config_of(launch),
        "triton": triton_version,
    }


def _entry(choice: Choice) -> dict[str, Any]:
    return {
        "key": choice.key,
        "package": None,
        "spec_in_lock": choice.is_locked,
        "objection": choice.objection,
        "passed_over": [
            _recorded(kernel) | {"kind": report.kind, "message": report.message}
            for kernel, report in choice.passed_over
        ],
    }


def _recorded(kernel: Kernel) -> dict[str, Any]:
    instrument = {"timer": kernel.timer or None, "card": kernel.card or None}
    return {"step": kernel.step, "latency_us": kernel.latency_us, **instrument}


def _lock(specs: Sequence[Spec]) -> str:
    """So that `tfe-trl verify` works in the folder, with no other project."""
    models: dict[str, dict[str, dict[str, Node]]] = {}
    for spec in specs:
        key = Key.parse(spec.key)
        models.setdefault(key.model, {}).setdefault(str(key.version), {})[key.node] = Node(spec)
    return render({m: {v: Release(nodes, {}) for v, nodes in versions.items()} for m, versions in models.items()})


def _write(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, text.encode())
