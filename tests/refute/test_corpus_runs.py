"""The corpus, with no help from the prover."""

import pytest
from contracts import CORPUS, SPECS, corpus_cases

from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.bench import Aim, Bench
from tfe_trl.verifier.refute.cross_check import cross_check
from tfe_trl.verifier.refute.instance import Inputs
from tfe_trl.verifier.refute.search import refute
from tfe_trl.verifier.refute.writers import possible_writers

CASES = corpus_cases()
NEEDS_A_LEAD = {"act_mul/one_program_relu.py", "attention/window_4096.py"}  # in one program, and in costly ones


def files(*labels):
    return [case["file"] for case in CASES if case["label"] in labels]


@pytest.mark.parametrize("file", files("right"))
def test_right_kernels_pass_the_cross_check(corpus, file):
    assert cross_check(*corpus(file)[1:], Attempt()) is None


@pytest.mark.parametrize("file", files("numerics"))
def test_inaccurate_kernels_are_refuted(unbounded, file):
    assert unbounded(SPECS[file.split("/")[0]], (CORPUS / file).read_text()).kind == "NUMERICS"


@pytest.mark.parametrize("file", [file for file in files("mismatch", "unsafe") if file not in NEEDS_A_LEAD])
def test_wrong_kernels_are_refuted(corpus, file):
    outcome = refute(*corpus(file)[1:], Attempt(unsupported="no proof was tried"))
    assert outcome.kind == ("UNSAFE" if file in files("unsafe") else "MISMATCH")


@pytest.mark.parametrize("file", files("right"))
def test_the_true_writer_is_among_few_possible_writers(corpus, file):
    _, program, candidate = corpus(file)
    bench = Bench(program, candidate, Attempt(), 10**6)
    instance = bench.instance({"M": 1101, "N": 1500})
    inputs, checked = Inputs(instance, instance.ordinary), 0
    for number in (0, 1, 100, instance.program_count - 1):
        writer = instance.program(number)
        for name, written in bench.run(bench.stores, Aim(instance, writer), inputs).written.items():
            element = name, int(written.indices[len(written.indices) * 2 // 3])
            possible = list(possible_writers(program, bench.dependencies.stores, instance, element, lambda steps: None))
            assert writer in possible
            assert len(possible) <= 528
            checked += 1
    assert checked
