"""Kernels that passed the verifier and then disagreed with the reference on a GPU. Each is kept as a file."""

from __future__ import annotations

import logging
import os
from pathlib import Path

from tfe_trl.store.results import ResultsCache

logger = logging.getLogger(__name__)

_raised_here: set[Path] = set()  # holds even where the folder cannot be written


def raise_alarm(folder: Path, identity: str, text: str, reason: str) -> None:
    file = _file(folder, identity)
    _raised_here.add(file)
    ResultsCache(folder).drop_outcomes(identity)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"# {line}\n" for line in reason.splitlines()) + text, encoding="utf-8")
        kept = f"It is saved as {file}."
    except OSError as error:
        kept = f"It could not be saved ({error}):\n{text}"
    logger.critical(
        "SOUNDNESS ALARM: a verified kernel disagreed with the reference on the GPU (%s). "
        "It earns 0 from now on. Please report it as a fault of the verifier. %s",
        reason,
        kept,
    )


def is_raised(folder: Path, identity: str) -> bool:
    file = _file(folder, identity)
    return file in _raised_here or os.path.exists(file)


def _file(folder: Path, identity: str) -> Path:
    return folder / "alarms" / f"{identity}.py"
