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


def test_edits_of_rounding_are_of_every_kind_and_can_be_chosen():
    from benchmarks.mutation.floats import KINDS
    from benchmarks.mutation.mutants import mutants

    assert {mutant.kind for mutant in islice(mutants(["layer_norm", "attention"], 0, KINDS), 300)} == set(KINDS)


def test_only_floats_are_narrowed():
    from benchmarks.mutation.mutants import mutants_of

    source = """def kernel(X, T, Y):
    at = tl.load(T) + 1
    x = tl.load(X + at)
    tl.store(Y + at, x * 2, at < 9)"""
    changes = [mutant.change for mutant in mutants_of("loss", "", source, 0, ["narrowed"])]
    assert {change.split(": ")[1].split(" -> ")[0] for change in changes} == {"tl.load(X + at)", "x", "x * 2"}


def test_hard_inputs_show_bad_rounding_and_spare_the_rounding_of_the_model():
    from benchmarks.mutation.mutants import CORPUS, mutants_of
    from benchmarks.mutation.oracle import Kernel, differences

    def kernel(name):
        return Kernel(name.split("/")[1], (CORPUS / f"{name}.py").read_text(), only_rounding=True)

    right = ["rounding/act_mul/all_bf16", "fresh/add_norm/bf16_residual", "held_out/layer_norm/library_row"]
    wrong = ["rounding/add_norm/bf16_scale_each", "rounding/smol_norm/total_minus_neighbour"]
    one_pass = mutants_of("layer_norm", "", kernel(right[-1]).source, 0, ["one_pass"])
    found = differences([*map(kernel, right + wrong), *(Kernel(m.task, m.source, True) for m in one_pass)], "cpu")
    assert found[: len(right)] == [None] * len(right)
    assert len(found) == len(right + wrong) + 2
    assert all(difference and "crash" not in difference for difference in found[len(right) :])


def test_no_passing_mutant_differs_and_wrong_kernels_do():
    from benchmarks.mutation.floats import KINDS
    from benchmarks.mutation.mutants import CORPUS, mutants
    from benchmarks.mutation.oracle import Kernel, differences
    from benchmarks.mutation.verdicts import judged

    results = judged(mutants(TASKS, seed=0), count=40, workers=1)
    passing = [mutant for mutant, report in results if report.verdict == "PASS"]
    assert 3 <= len(passing) < len(results) / 2

    wrong = [Kernel(name.split("/")[0], (CORPUS / name).read_text()) for name in KNOWN_WRONG]
    found = differences(wrong + [Kernel(m.task, m.source, m.kind in KINDS) for m in passing], "cpu")
    value, overrun, unwritten = found[: len(wrong)]
    assert ", not " in value
    assert "writes out of bounds" in overrun
    assert "unwritten" in unwritten
    runs = zip(passing, found[len(wrong) :], strict=True)
    assert [(mutant.origin, mutant.change, difference) for mutant, difference in runs if difference] == []
