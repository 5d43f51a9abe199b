"""The Lemma Hub: lemmas that Lean has accepted, with their compiled modules, in one SQLite file.

Lean does not check what it imports. So each row carries the user's seal, and nothing is read past a broken one.
"""

from __future__ import annotations

import hashlib
import json
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from tfe_trl.store.seal import Seal
from tfe_trl.store.table import Statement, fingerprint, transact

FORMAT = 1  # in the file's name, as for the results cache
CAPACITY_BYTES = 1 << 30
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS lemmas (key TEXT PRIMARY KEY, shelf TEXT, module TEXT, record TEXT, seal TEXT, "
    "hits INTEGER, used REAL)",
    "CREATE TABLE IF NOT EXISTS modules (name TEXT PRIMARY KEY, seal TEXT, packed BLOB)",
)
_DROP_UNUSED_MODULES = ("DELETE FROM modules WHERE name NOT IN (SELECT module FROM lemmas WHERE module NOT NULL)", ())
_MAKE_ROOM = """
DELETE FROM lemmas WHERE module IN (
    SELECT name FROM (
        SELECT name, sum(length(packed)) OVER (ORDER BY last_used DESC, name) AS newer_bytes
        FROM modules JOIN (SELECT module, max(used) AS last_used FROM lemmas GROUP BY module) ON module = name
    ) WHERE newer_bytes > ?
)"""


@dataclass(frozen=True)
class Lemma:
    """Closed: it mentions only the library, so it means the same in every kernel's proof."""

    name: str
    statement: str
    proof: str


@dataclass(frozen=True)
class Entry:
    lemma: Lemma
    module: str
    seconds: float  # that Lean took to check it


@dataclass(frozen=True)
class Module:
    """The lemmas that were new in one theorem, compiled together."""

    name: str
    compiled: bytes


class Hub:
    """One shelf of the file: what one user has proved with one version of the library. Any fault is a miss."""

    def __init__(self, folder: Path, library_version: str, seal: Seal, capacity_bytes: int = CAPACITY_BYTES) -> None:
        self.path = folder / f"lemmas-v{FORMAT}.sqlite"
        self._seal = seal
        self._shelf = seal.of("shelf", library_version)[:16]
        self._capacity_bytes = capacity_bytes

    def fetch(self, lemmas: Sequence[Lemma]) -> tuple[list[Entry], list[Module]]:
        """The entries with these names and statements, and their modules."""
        rows = self._run(*(("SELECT key, record, seal FROM lemmas WHERE key = ?", (self._key(x),)) for x in lemmas))
        entries = [entry for row in rows if (entry := self._entry(*row))]
        modules = {name: self._module(name) for name in {entry.module for entry in entries}}
        for entry in entries:
            if modules[entry.module] is None:
                self._drop(self._key(entry.lemma))
        return [entry for entry in entries if modules[entry.module]], list(filter(None, modules.values()))

    def count_hits(self, entries: Sequence[Entry]) -> None:
        update = "UPDATE lemmas SET hits = hits + 1, used = ? WHERE key = ?"
        self._run(*((update, (time.time(), self._key(entry.lemma))) for entry in entries))

    def add(self, module: Module, entries: Sequence[Entry]) -> int:
        """How many were stored: another worker may have come first. What was used longest ago makes room."""
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        packed = zlib.compress(module.compiled, 1)
        [(stored,)] = self._run(
            ("INSERT INTO modules VALUES (?, ?, ?)", (module.name, self._module_seal(module.name, packed), packed)),
            *map(self._insertion, entries),
            (_MAKE_ROOM, (self._capacity_bytes,)),
            _DROP_UNUSED_MODULES,
            ("SELECT count(*) FROM lemmas WHERE module = ?", (module.name,)),
        ) or [(0,)]
        return stored

    def entries(self) -> list[tuple[Entry, int]]:
        """With the number of hits of each."""
        select = "SELECT key, record, seal, CAST(coalesce(hits, 0) AS INTEGER) FROM lemmas WHERE shelf = ?"
        return [(entry, hits) for *row, hits in self._run((select, (self._shelf,))) if (entry := self._entry(*row))]

    def prune(self) -> int:
        """Drops and counts the lemmas that are damaged, of another shelf, or have never been reused."""
        before = self._size()
        self._run(("DELETE FROM lemmas WHERE shelf IS NOT ? OR hits = 0", (self._shelf,)), _DROP_UNUSED_MODULES)
        for entry, _ in self.entries():
            self.fetch([entry.lemma])
        self._run(("VACUUM", ()))
        return before - self._size()

    def _size(self) -> int:
        return sum(count for (count,) in self._run(("SELECT count(*) FROM lemmas", ())))

    def _key(self, lemma: Lemma) -> str:
        return fingerprint(self._shelf, lemma.name, lemma.statement)

    def _insertion(self, entry: Entry) -> Statement:
        key, record = self._key(entry.lemma), json.dumps(astuple(entry))
        row = (key, self._shelf, entry.module, record, self._seal.of("lemma", key, record), time.time())
        return "INSERT OR IGNORE INTO lemmas VALUES (?, ?, ?, ?, ?, 0, ?)", row

    def _entry(self, key: object, record: object, seal: object) -> Entry | None:
        if isinstance(key, str) and isinstance(record, str) and seal == self._seal.of("lemma", key, record):
            lemma, module, seconds = json.loads(record)
            return Entry(Lemma(*lemma), module, seconds)
        self._drop(key)
        return None

    def _module(self, name: str) -> Module | None:
        for seal, packed in self._run(("SELECT seal, packed FROM modules WHERE name = ?", (name,))):
            if isinstance(packed, bytes) and seal == self._module_seal(name, packed):
                return Module(name, zlib.decompress(packed))
        return None

    def _module_seal(self, name: str, packed: bytes) -> str:
        return self._seal.of("module", self._shelf, name, hashlib.sha256(packed).hexdigest())

    def _drop(self, key: object) -> None:
        self._run(("DELETE FROM lemmas WHERE key IS ?", (key,)), _DROP_UNUSED_MODULES)

    def _run(self, *statements: Statement) -> list[tuple]:
        return transact(self.path, _SCHEMA, statements) if statements else []
