"""The whole verifier on both corpora. A kernel's label names its verdict."""

import pytest
from contracts import every_case

from tfe_trl.answer.kernel.refusals import KernelError
from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.engine import judge

KINDS = {
    "right": {"QUICK"},
    "unsafe": {"UNSAFE"},
    "mismatch": {"MISMATCH", "NUMERICS"},
    "numerics": {"NUMERICS", "MISMATCH"},
}
UNDECIDED = {
    "qwen_norm/prescaled.py",
    "softmax/block_table.py",
    "fresh/act_mul/softplus.py",
    "fresh/add_norm/compensated.py",
    "fresh/attention/max_pass_and_ones.py",
    "fresh/attention/normalised_each_step.py",
    "fresh/attention/seeded_by_diagonal.py",
    "fresh/layer_norm/corrected_two_pass.py",
    "fresh/layer_norm/moments_in_double.py",
    "fresh/layer_norm/shifted_moments.py",
    "fresh/layer_norm/welford_lanes.py",
    "fresh/qwen_norm/gram_trace.py",
    "fresh/qwen_norm/running_mean.py",
    "fresh/smol_norm/newton_step.py",
    "fresh/loss/log_add_exp.py",
    "fresh/loss/one_exponential.py",
    "fresh/softmax/min_of_negation.py",
}
INEXACT_REGION = {"attention/no_rescale.py", "fresh/embed/ids_as_int32.py", "fresh/softmax/row_start_hinted.py"}
CASES = {case["file"]: case for case in every_case()}


def outcome_of(case):
    return judge(translate(read_kernel(Candidate.plain(case["spec"], case["source"]))))


@pytest.mark.parametrize("file", [file for file, case in CASES.items() if case["label"] != "trap"])
def test_a_kernel_gets_the_verdict_of_its_label(file):
    case = CASES[file]
    outcome = outcome_of(case)
    if file in UNDECIDED:
        assert outcome.kind.verdict == "UNKNOWN"
        return
    assert outcome.kind in KINDS[case["label"]], outcome.message
    if case["label"] != "right":
        assert eval(outcome.holds_when, {}, dict(outcome.counterexample["shape"]))
    if "wrong_at" in case and case["label"] != "numerics":
        wrong, right = (
            [eval(outcome.holds_when, {}, dict(s)) for s in case[side]] for side in ("wrong_at", "right_at")
        )
        assert (all(wrong) and not any(right)) == (file not in INEXACT_REGION), outcome.holds_when


@pytest.mark.parametrize("file", [file for file, case in CASES.items() if case["label"] == "trap"])
def test_a_trap_does_not_pass(file):
    try:
        verdict = outcome_of(CASES[file]).kind.verdict
    except KernelError:
        verdict = "refused"
    assert verdict != "PASS"
