"""An UNKNOWN names the first step at which the kernel parts from the formula, both sides of it, and its line."""

import pytest
from contracts import every_case

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.engine import judge
from tfe_trl.verifier.prove import prover
from tfe_trl.verifier.prove.explaining import parting
from tfe_trl.verifier.prove.outlines import outline

CASES = {case["file"]: case for case in every_case()}
MEAN_SQUARE = "sum(X * X) / 5120"
# The formula's step, the kernel's value, and a piece of the line that computes it.
PARTINGS = {
    "fresh/smol_norm/other_models_eps.py": ("sum(X * X) / 576 + 1e-05", "sum(X * X) / 576 + 1e-06", "/ H + 1e-6"),
    "qwen_norm/no_eps.py": (f"sqrt({MEAN_SQUARE} + 1e-06)", f"sqrt({MEAN_SQUARE})", "rstd = 1.0 / tl.sqrt"),
    "qwen_norm/h_minus_one.py": (f"{MEAN_SQUARE} + 1e-06", "(sum(X * X) + sum(X * X)) * (1 / 5119) + 1e-06", "H - 1"),
    "qwen_norm/mean_over_block.py": (f"{MEAN_SQUARE} + 1e-06", "1e-06 + sum(X * X) / 8192", "/ BLOCK"),
    "gelu/square_for_cube.py": ("X + 0.044715 * (X * X * X)", "X + 0.044715 * (X * X)", "0.044715 * power"),
    "gelu/erf_form.py": (
        "X / 2 * (1 + tanh(sqrt(2 / pi) * (X + 0.044715 * (X * X * X))))", "0.5 * X * (1 + erf(X * 0.7071068))", "erf"
    ),
    "act_mul/one_program_relu.py": ("G * sigmoid(G) * U", "max(G, 0) * U", "tl.maximum(g, 0.0) * u"),
    "qwen_norm/source_row_wraps.py": ("X[m, h]", "X[m % 8192, h]", "pid & (BLOCK - 1)"),
    "rope/position_wraps.py": ("COS[m, d]", "COS[m % 4096, d]", "tl.load(COS + pos"),
    "attention/kv_head_modulo.py": ("K[j + 32 * k, h // 6, l]", "K[j + 32 * k, h % 4, l]", "tl.load(K +"),
    "matmul/weight_not_advanced.py": ("X[m, j] * W[n, j]", "X[m, j + 64 * k] * W[n, j]", "tl.dot"),
    "smol_norm/stats_of_head.py": ("sum(X[m, k] ** 2 for k <= 575)", "sum(X[m, k] ** 2 for k <= 511)", "tl.sum(a * a)"),
    "loss/last_512.py": ("sum(exp(X[m, k]) for k <= 248319)", "sum(exp(X[m, k]) for k <= 247807)", "tl.sum(tl.exp("),
    "softmax/tile_8192.py": ("sum(exp(X[m, k]) for k <= N - 1)", "sum(exp(X[m, k]) for k <= 8191)", "total = tl.sum"),
    "loss/no_rescale.py": ("sum(exp(X))", "sum(exp(X - max(X)))", "sums"),
}  # fmt: skip


def translated(file, old="", new=""):
    assert old in CASES[file]["source"]
    return translate(read_kernel(Candidate.plain(CASES[file]["spec"], CASES[file]["source"].replace(old, new))))


def line_at(translation, file, position):
    line = next(op.line for op in translation.program.walk() if op.position == position)
    return CASES[file]["source"].splitlines()[line - 1]


def explanation_of(translation):
    attempt = prover.prove(translation.program, translation.kernel.candidate)
    return next(lead for lead in attempt.leads if lead.explain).explain()


@pytest.mark.parametrize("file", PARTINGS)
def test_a_wrong_kernel_is_explained_by_its_first_wrong_step(file):
    translation, (step, nearest, line) = translated(file), PARTINGS[file]
    found = explanation_of(translation)
    assert (found.step, found.nearest) == (step, nearest)
    assert line in line_at(translation, file, found.position)


@pytest.mark.parametrize(("factor", "nearest"), [("", "X * {}"), (" * gain * 2.0", "X * {} * (W + 1) * 2")])
def test_a_missing_or_extra_factor_shows_in_the_result(factor, nearest):
    source = "tl.sum(acc) / H)", "tl.sum(acc) / H + eps)"
    text = CASES["qwen_norm/no_eps.py"]["source"].replace(*source).replace("rstd * gain", f"rstd{factor}")
    found = explanation_of(translated("qwen_norm/no_eps.py", CASES["qwen_norm/no_eps.py"]["source"], text))
    root = f"sqrt({MEAN_SQUARE} + 1e-06)"
    assert (found.step, found.nearest) == (f"X / {root} * (1 + W)", nearest.format(f"(1 / {root})"))


@pytest.mark.parametrize(
    ("file", "step", "nearest", "line"),
    [
        ("fresh/loss/one_exponential.py", "exp(X)", "exp(-abs(X - X))", "e = tl.exp(-tl.abs(x - m))"),
        ("fresh/softmax/min_of_negation.py", "exp(X)", "exp(min(", "tl.exp(low + "),
    ],
)
def test_an_unknown_says_where_and_why(file, step, nearest, line):
    translation = translated(file)
    outcome = judge(translation)
    assert outcome.kind.verdict == "UNKNOWN"
    assert f"not shown equal is `{step}" in outcome.message and f"the kernel has `{nearest}" in outcome.message
    assert line in line_at(translation, file, outcome.position)


def test_a_proof_that_stops_after_the_two_were_shown_equal_blames_no_step(monkeypatch):
    def stop(*arguments):
        raise prover.Stopped("the proof needs too many steps")

    monkeypatch.setattr(prover, "allowances", stop)
    outcome = judge(translated("softmax/three_pass.py"))
    assert outcome.message == "Neither proved nor refuted: the proof needs too many steps."


def test_a_search_that_fails_leaves_the_plain_verdict(monkeypatch):
    def fail(*arguments):
        raise RecursionError

    monkeypatch.setattr(parting, "parts", fail)
    file = "fresh/layer_norm/moments_in_double.py"
    translation = translated(file)
    outcome = judge(translation)
    assert outcome.message == "Neither proved nor refuted: the value stored in Y could not be shown equal to the spec."
    assert "tl.store" in line_at(translation, file, outcome.position)


@pytest.mark.parametrize(("file", "verdict"), [("softmax/three_pass.py", "PASS"), ("qwen_norm/no_eps.py", "FAILED")])
def test_other_verdicts_do_not_pay_for_the_search(monkeypatch, file, verdict):
    monkeypatch.setattr(prover, "explain", lambda *arguments: pytest.fail("it was explained"))
    assert judge(translated(file)).kind.verdict == verdict


def test_an_outline_shows_as_much_as_fits():
    x = t.read("X", [0])
    short = t.div(x, t.sqrt(t.add(t.mul(t.exp(t.neg(x)), x), t.real("1e-6"))))
    assert outline(short) == "X / sqrt(exp(-X) * X + 1e-06)"
    long = short
    for _ in range(40):
        long = t.mul(t.add(long, long), t.read("W", [0]))
    assert 40 <= len(outline(long)) <= 70 and outline(long).endswith(" * W")
