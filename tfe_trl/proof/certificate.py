"""Certificates: a proved theorem as a Lean file, beside a copy of its library.

They are also the cache of the proof level. So a PROVED from the cache always has its certificate, and a sealed one.
"""

from __future__ import annotations

import os
import secrets
from contextlib import suppress
from pathlib import Path

from tfe_trl.proof.library import Library
from tfe_trl.proof.theorem import Theorem, whole_file
from tfe_trl.proof.toolchain import VERSION
from tfe_trl.store.seal import Seal

FORMAT = 1
_HEADER = """\
/- tfe-trl certificate, format {format}

`Claim` says that one kernel meets its spec, and `correct` proves it.
To check that with Lean {lean}, run in this folder:

    lake build && lake env lean {name}

It exits with 0 only if the proof holds and assumes nothing beyond Lean's three standard axioms.
-/
"""
_SEAL_LINE = b"\n-- sealed: "


class Certificate:
    def __init__(self, folder: Path, subject: str, library: Library, seal: Seal) -> None:
        """`subject` is a hash of everything that the statement is made from, the library included."""
        self._subject = subject
        self._library = library
        self._seal = seal
        # Users who share a project each have their own name for it, and so never overwrite one another's.
        name = f"Kernel_{seal.of('name', self._subject)[:24]}.lean"
        self.path = folder / "certificates" / library.version[:16] / name

    def is_issued(self) -> bool:
        try:
            text, _, seal = self.path.read_bytes().rpartition(_SEAL_LINE)
            if seal != self._seal_of(text.decode()):
                return False
            self._copy_library()
        except (OSError, UnicodeDecodeError):
            return False
        return True

    def issue(self, theorem: Theorem) -> None:
        """For a theorem that Lean has accepted. Raises OSError if the folder cannot be written."""
        text = _HEADER.format(format=FORMAT, lean=VERSION, name=self.path.name) + whole_file(theorem)
        self._copy_library()
        _put(self.path, text.encode() + _SEAL_LINE + self._seal_of(text))

    def _seal_of(self, text: str) -> bytes:
        return f"{self._seal.of('certificate', self._subject, text)}\n".encode()

    def _copy_library(self) -> None:
        for name, text in self._library.sources.items():
            _put(self.path.parent / name, text.encode())


def _put(file: Path, content: bytes) -> None:
    """In one step, and only if it differs."""
    with suppress(OSError):
        if file.read_bytes() == content:
            return
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        draft.write_bytes(content)
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
