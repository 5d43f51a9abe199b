"""Programs that are run side by side write just what each would alone."""

import numpy as np
import pytest
from contracts import SPECS, corpus_cases

from tfe_trl.spec.solution import Candidate
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.abreast import Abreast
from tfe_trl.verifier.refute.bench import Bench
from tfe_trl.verifier.refute.earlier_launch import Replayed
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Inputs
from tfe_trl.verifier.refute.lanewise import FAITHFUL

SPEC = SPECS["smol_norm"]
RIGHT = [case["file"] for case in corpus_cases() if case["label"] == "right"]
ROW = "row, i = tl.program_id(0), tl.arange(0, 4)\nx = tl.load(X + row * H + i).to(tl.float32)\n"


def assert_alike(program, candidate):
    bench = Bench(program, candidate, Attempt(), 0)
    instance = bench.instance({name: min(max(d.lo, 70), d.hi) for name, d in candidate.domains.items()})
    inputs, count = Inputs(instance, instance.ordinary), min(4, instance.program_count)
    programs = [instance.program(at) for at in reversed(range(count))]
    together = Abreast(program, count, FAITHFUL).run_all(inputs, programs, 10**7).written
    alone = [bench.faithful.run(inputs, each, 10**7).written for each in programs]
    assert together.keys() == {name for each in alone for name in each}
    for name, written in together.items():
        indices, values = (np.concatenate([each[name][at] for each in alone if name in each]) for at in (0, 2))
        np.testing.assert_array_equal(written.indices, np.sort(indices))
        np.testing.assert_allclose(written.values, values[indices.argsort()], rtol=2**-7, atol=1e-5)


def test_right_kernels_do_the_same_side_by_side(corpus):
    compared = 0
    for file in RIGHT[::5]:
        try:
            assert_alike(*corpus(file)[1:])
            compared += 1
        except Undecided:
            pass
    assert compared > len(RIGHT[::5]) / 2


@pytest.mark.parametrize(
    "value",
    [
        "tl.where(row % 2 == 0, x, -x)",  # as many programs as lanes, so a wrong axis would broadcast too
        "tl.cumsum(x, 0) * tl.max(x, 0)",
        "tl.sum(tl.trans(x[:, None] * i[None, :]), 1)",
        "tl.gather(x, 3 - i, 0)",
        "tl.reshape(tl.join(b, a), 4)",
    ],
)
def test_each_op_keeps_to_its_own_program(compiled, value):
    body = f"{ROW}a, b = tl.split(tl.reshape(x, 2, 2))\ntl.store(Y + row * H + i, {value})"
    assert_alike(compiled(SPEC, body)[1], Candidate.plain(SPEC))


@pytest.mark.parametrize("step", ["if row % 2: x = -x", "for _ in range(row % 3): x += 1", "pass"])
def test_a_replay_runs_programs_that_part_ways_one_by_one(compiled, step):
    program = compiled(SPEC, f"{ROW}{step}\ntl.store(Y + row * H + i, x)")[1]
    bench, spent = Bench(program, Candidate.plain(SPEC), Attempt(), 0), []
    instance = bench.instance({"M": 200})
    inputs, width = Inputs(instance, instance.ordinary), instance.tensors["Y"].shape[1]
    replayed = Replayed(program, bench.dependencies, inputs, FAITHFUL, spent.append)
    replayed.run_a_writer_of_each("Y", range(0, 200 * width, width))
    alone = [bench.faithful.run(inputs, (row, 0, 0), 10**6).written["Y"].values[0] for row in range(200)]
    assert [replayed.written["Y"][row * width] for row in range(200)] == alone
    assert (len(spent) < 100) == (step == "pass")
