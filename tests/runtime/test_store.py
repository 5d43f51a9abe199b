import random
import shutil
import sqlite3
from pathlib import Path

import pytest

import tfe_trl
from tfe_trl.store import results
from tfe_trl.store.results import ResultsCache
from tfe_trl.store.table import Table
from tfe_trl.verify.outcome import Kind, Outcome

WRONG = Outcome(Kind.MISMATCH, "Y differs.", 4, {"shape": {"M": 3}, "actual": float("inf")}, "M % 2 == 1", {"steps": 2})


def test_an_outcome_comes_back_for_its_kernel_and_level_only(tmp_path):
    ResultsCache(tmp_path / "new").keep_outcome("a", "quick", WRONG)
    cache = ResultsCache(tmp_path / "new")
    assert [cache.outcome("a", "quick"), cache.outcome("b", "quick"), cache.outcome("a", "proof")] == [
        WRONG,
        None,
        None,
    ]


@pytest.mark.parametrize("kind", [Kind.TIMEOUT, Kind.ERROR])
def test_accidents_are_not_kept(tmp_path, kind):
    cache = ResultsCache(tmp_path)
    cache.keep_outcome("a", "quick", Outcome(kind, ""))
    assert cache.outcome("a", "quick") is None


def test_another_engine_starts_afresh(tmp_path, monkeypatch):
    cache = ResultsCache(tmp_path)
    cache.keep_outcome("a", "quick", Outcome(Kind.QUICK, ""))
    monkeypatch.setattr(results, "engine_version", lambda: "next")
    assert cache.outcome("a", "quick") is None


def test_any_edit_of_the_verifier_is_another_engine(tmp_path):
    shutil.copytree(Path(tfe_trl.__file__).parent / "verify", tmp_path / "verify")
    before = results.source_version(tmp_path)
    with open(tmp_path / "verify/prove/__init__.py", "a") as file:
        file.write("\n")
    assert results.source_version(tmp_path) != before


def test_the_first_latency_on_each_card_stays(tmp_path):
    one, other = ResultsCache(tmp_path), ResultsCache(tmp_path)
    assert one.keep_latency("a", "events", "H100", 31.0) == 31.0
    assert other.keep_latency("a", "events", "H100", 31.2) == 31.0
    assert other.keep_latency("a", "events", "H200", 24.0) == 24.0


def test_an_altered_row_is_a_miss(tmp_path):
    cache = ResultsCache(tmp_path)
    cache.keep_outcome("a", "quick", WRONG)
    with sqlite3.connect(next(tmp_path.iterdir())) as database:
        database.execute("UPDATE entries SET value = replace(value, 'MISMATCH', 'QUICK')")
    assert cache.outcome("a", "quick") is None


def test_damage_anywhere_in_the_file_gives_the_value_or_a_miss(tmp_path):
    table, draw = Table(tmp_path / "table"), random.Random(0)
    table.add("key", [1, 2])
    whole = table.path.read_bytes()
    used = [place for place, byte in enumerate(whole) if byte]
    found = []
    for place in draw.sample(used, 200):
        for damaged in (whole[:place], whole[:place] + bytes([draw.randrange(256)]) + whole[place + 1 :]):
            table.path.write_bytes(damaged)
            found.append(table.get("key"))
            table.add("other", 3)
    assert {str(value) for value in found} == {"[1, 2]", "None"}


def test_a_ruined_file_is_replaced(tmp_path):
    table = Table(tmp_path / "table")
    table.path.write_bytes(b"not a database" * 100)
    assert table.get("key") is None
    table.add("key", 1)
    assert table.get("key") == 1


def test_the_oldest_entries_make_room(tmp_path):
    table = Table(tmp_path / "table", capacity=3)
    for number in range(5):
        table.add(str(number), number)
    assert [table.get(str(number)) for number in range(5)] == [None, None, 2, 3, 4]
