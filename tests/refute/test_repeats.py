"""A repeated run skips the addresses of its fixed loads, and still does all that a whole run does."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from contracts import SPECS, corpus_cases

from tfe_trl.spec.solution import Candidate
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute import repeats
from tfe_trl.verifier.refute.aims import typical_aims
from tfe_trl.verifier.refute.bench import Aim, Bench, Unsafe
from tfe_trl.verifier.refute.instance import Inputs, constant
from tfe_trl.verifier.refute.recipes import Recipes

RIGHT = [case["file"] for case in corpus_cases() if case["label"] == "right"]
ROW = "row, i = tl.program_id(0), tl.arange(0, 1024)\n"
BODIES = {
    "a load on one side of a branch on data": """
x = tl.load(X + row * H + i, mask=i < H, other=0.0)
if tl.max(x, 0) > 1:
    x += tl.load(W + i, mask=i < 7, other=1.0)
tl.store(Y + row * H + i, x + tl.load(W + 3), mask=i < H)""",
    "a mask and a padding that depend on data": """
x = tl.load(X + row * H + i, mask=i < H, other=0.0)
w = tl.load(W + i, mask=(i < H) & (x > 0), other=2.0) + tl.load(W + i, mask=i < 9, other=x)
tl.store(Y + row * H + i, w, mask=i < H)""",
    "a padding that nothing else needs": """
x = tl.load(X + row * H + i, mask=i < H, other=0.0)
tl.store(Y + row * H + i, tl.load(W + i, mask=i < 9, other=x + x), mask=i < H)""",
    "a load from two tensors": """
tl.store(Y + row * H + i, tl.load(tl.where(i < 9, W + i, X + i), mask=i < H), mask=i < H)""",
    "a loop whose length depends on data": """
x = tl.load(X + row * H + i, mask=i < H, other=0.0)
for k in range(tl.sum((x > 1).to(tl.int32), 0) % 5):
    x += tl.load(W + k)
tl.store(Y + row * H + i, x + tl.load(W + 8), mask=i < H)""",
    "a load of its own output": """
tl.store(Y + row * H + i, tl.load(X + row * H + i, mask=i < H), mask=i < H)
tl.debug_barrier()
y = tl.load(Y + row * H + i, mask=i < H)
tl.debug_barrier()
tl.store(Y + row * H + i, y + y, mask=i < H)""",
    "a load of another dtype, and one of no lane": """
x = tl.load(X.to(tl.pointer_type(tl.int16)) + row * H + i, mask=i < H, other=0).to(tl.float32)
tl.store(Y + row * H + i, x + tl.load(W + i, mask=i < row - 9, other=1.0), mask=i < H)""",
}


def assert_repeats_agree(program, candidate, recipes):
    bench = Bench(program, candidate, Attempt(), 10**8)
    whole, aim = bench.interpreter(bench.dependencies.whole), typical_aims(bench)[-1]
    notes = {}
    for recipe in islice(Recipes(bench, aim), *recipes):
        got, expected = (bench.run(each, aim, Inputs(aim.instance, recipe)) for each in (bench.faithful, whole))
        np.testing.assert_equal(got.written, expected.written)
        np.testing.assert_equal(got.read, expected.read)
        assert got.written and bench.faithful.steps == whole.steps
        # A repeat that went wrong would have been made good by a whole run, with new notes.
        assert all(notes.setdefault(key, noted) is noted for key, noted in bench.faithful._noted.items())
    return bench, got


@pytest.mark.parametrize("file", RIGHT)
def test_repeats_of_the_corpus_agree_with_whole_runs(corpus, file):
    bench, trace = assert_repeats_agree(*corpus(file)[1:], recipes=(0, 7, 6))
    assert bench.faithful._repeat.steps > 0 or trace.read


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_what_depends_on_data_is_done_anew(compiled, body):
    assert_repeats_agree(
        compiled(SPECS["smol_norm"], ROW + body)[1], Candidate.plain(SPECS["smol_norm"]), recipes=(12,)
    )


def test_a_fault_that_only_a_repeat_meets_is_found(compiled):
    spec = SPECS["embed"]
    _, program = compiled(spec, "tl.store(Y, tl.load(W + (tl.load(IDS) + 1) * H))")
    bench = Bench(program, Candidate.plain(spec), Attempt(), 10**6)
    aim = Aim(bench.instance({}), (0, 0, 0))

    def run(token):
        recipe = aim.ordinary.drawing({"IDS": constant(spec.inputs["IDS"], token)})
        return bench.run(bench.faithful, aim, Inputs(aim.instance, recipe))

    assert run(0).written
    with pytest.raises(Unsafe, match="reads W out of bounds"):
        run(spec.inputs["IDS"].hi)


def test_the_notes_stay_within_their_room(corpus, monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_BYTES", 120_000)
    bench = Bench(*corpus("qwen_norm/single_tile.py")[1:], Attempt(), 10**6)
    first = Aim(bench.instance({"M": 9}), (0, 0, 0))
    for row in range(5):
        bench.run(bench.faithful, replace(first, program=(row, 0, 0)), Inputs(first.instance, first.ordinary))
    assert [program for _, program in bench.faithful._noted] == [(3, 0, 0), (4, 0, 0)]
