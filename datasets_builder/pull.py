"""`tfe-trl pull`: from a model's configuration to its specs in the lock."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tfe_trl.datasets_builder.loading import build_model, quietly, read_config
from tfe_trl.errors import TfeError
from tfe_trl.spec.keys import MODEL
from tfe_trl.spec.lock import Release, add_release, read_lock
from tfe_trl.spec.project import LOCK_NAME, find_project


@dataclass(frozen=True)
class Pulled:
    model: str
    version: str
    release: Release
    lock: Path


def pull(model: str, config: str | Path | None = None) -> Pulled:
    """Trace `model`, a name on the Hub or a folder, and lock its specs. Outside a project, this starts one."""
    name = _name_in_keys(model)
    lock = (find_project() or Path.cwd()) / LOCK_NAME
    if lock.exists():
        read_lock(lock)  # a damaged lock is reported before the slow part
    settings = read_config(model, None if config is None else Path(config).expanduser())
    release = trace(name, settings)
    if not release.nodes:
        node, why = next(iter(release.skipped.items()))
        raise TfeError(f"No node of {name} can be traced; for {node}, {why}.")
    return Pulled(name, *add_release(lock, name, release), lock)


def trace(name: str, settings: dict[str, object]) -> Release:
    from tfe_trl.datasets_builder.nodes import find_nodes  # imports torch, which a mistyped name need not wait for

    with quietly():
        return find_nodes(name, build_model(name, settings))


def _name_in_keys(model: str) -> str:
    """A folder such as ./my-model goes by its own name."""
    name = model.rstrip("/")
    if not re.fullmatch(MODEL, name) and model and Path(model).is_dir():
        name = Path(model).resolve().name
    if not re.fullmatch(MODEL, name):
        raise TfeError(
            f"{model[:80]!r} is no folder or model name that a key can hold: "
            "use letters, digits and _.+/- only, as in openai-community/gpt2."
        )
    return name
