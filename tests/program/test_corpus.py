"""The corpus of whole programs, whose labels are model-labelled, and wrong twins of the rules that prove it."""

import json
from functools import cache

import pytest
from contracts import CORPUS

from tfe_trl.datasets_builder.added.problem_file import code_in
from tfe_trl.datasets_builder.added.task import task_of

ROOT = CORPUS / "programs"
LABELS = {
    row["file"].removesuffix(".py"): row["label"]
    for index in sorted(ROOT.glob("*/index.jsonl"))
    for row in map(json.loads, index.read_text().splitlines())
}


@cache
def task(name):
    with code_in(ROOT / name / "problem.py") as code:
        return task_of(f"corpus@1.0:{name}", code)


@pytest.fixture
def kind_of(judged):
    def run(name, old="", new=""):
        source = (ROOT / f"{name}.py").read_text()
        assert old in source
        return judged(source.replace(old, new), task(name.partition("/")[0])).kind

    return run


@pytest.mark.parametrize("name", sorted(LABELS))
def test_a_program_gets_its_label(kind_of, name):
    assert kind_of(name) == {"right": "QUICK"}.get(LABELS[name], LABELS[name].upper())


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("max_pool2d/plane_tile", "(iw < W)", "(iw < W - 1)"),
        ("max_pool2d/plane_tile", '(BH, BW), float("-inf")', "(BH, BW), -9000.0"),
        ("max_pool2d/plane_tile", "tl.maximum", "tl.minimum"),
        ("max_pool2d/clamped_flat", "range(K * K)", "range(K * K + 1)"),
        ("max_pool2d/clamped_flat", "left + t % K, 0)", "left + t % K, 1)"),
        ("conv_transpose1d/scatter_add", "(o >= 0)", "(o > 0)"),
        ("conv_transpose1d/scatter_add", "up.out_channels, taps)]", "up.out_channels, taps - 1)]"),
        ("huber_mean/tuned_atomic", ', reset_to_zero=["out_ptr"]', ""),
        ("huber_mean/tuned_atomic", "d <= delta", "d <= 1.49"),
        ("huber_mean/tuned_atomic", "axis=0) / n", "axis=0) / BLOCK"),
        ("cumsum_last/reduce_then_scan", "s < t, 0.0", "s <= t, 0.0"),
    ],
)
def test_a_wrong_twin_does_not_pass(kind_of, name, old, new):
    assert kind_of(name, old, new).verdict != "PASS"
