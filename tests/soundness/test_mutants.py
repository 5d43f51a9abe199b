"""A seeded slice of the mutation benchmark, in Triton's interpreter."""

from itertools import islice
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TASKS = ("smol_norm", "embed", "add_norm")
KNOWN_WRONG = ("gelu/square_for_cube.py", "softmax/store_one_more.py", "softmax/odd_row_dropped.py")


@pytest.fixture(scope="module", autouse=True)
def benchmarks_on_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        yield


def test_mutants_are_seeded_distinct_and_of_every_kind():
    from benchmarks.mutation.mutants import mutants

    first, again, other = (list(islice(mutants(["smol_norm"], seed), 200)) for seed in (0, 0, 1))
    assert first == again != other
    assert len({mutant.source for mutant in first}) == 200
    kinds = {"constant", "operator", "comparison", "mask", "stride", "bound", "cast", "name", "statement"}
    assert kinds <= {mutant.kind for mutant in first}


def test_no_passing_mutant_differs_and_wrong_kernels_do():
    from benchmarks.mutation.mutants import CORPUS, mutants
    from benchmarks.mutation.oracle import differences
    from benchmarks.mutation.verdicts import judged

    results = judged(mutants(TASKS, seed=0), count=40, workers=1)
    passing = [mutant for mutant, report in results if report.verdict == "PASS"]
    assert 3 <= len(passing) < len(results) / 2

    wrong = [(name.split("/")[0], (CORPUS / name).read_text()) for name in KNOWN_WRONG]
    found = differences(wrong + [(mutant.task, mutant.source) for mutant in passing], "cpu")
    value, overrun, unwritten = found[: len(wrong)]
    assert ", not " in value
    assert "writes out of bounds" in overrun
    assert "unwritten" in unwritten
    runs = zip(passing, found[len(wrong) :], strict=True)
    assert [(mutant.origin, mutant.change, difference) for mutant, difference in runs if difference] == []
