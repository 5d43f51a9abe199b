"""Plain PyTorch code goes the way that a model's nodes go."""

import pytest
import torch
from as_a_node import problem_of
from torch.nn import Parameter

from tfe_trl.datasets_builder.baseline import baseline
from tfe_trl.datasets_builder.huggingface.families import FAMILIES
from tfe_trl.datasets_builder.no_task import Untraceable
from tfe_trl.datasets_builder.pytorch import derive
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.workers import verify_all

X = torch.ones(8, 96)


def test_a_function_and_a_module_become_problems_whose_baselines_pass(tmp_path):
    module, linear = torch.nn.LayerNorm(96), {"X": X, "W": Parameter(torch.ones(64, 96))}
    specs = [
        problem_of("mine:bias_relu", lambda x, b: (x + b).relu(), {"X": X, "B": Parameter(X[0])}),
        problem_of("mine:norm", module, {"X": X}),
        problem_of("mine:linear", torch.nn.functional.linear, linear, FAMILIES["matmul"].contract),
    ]
    assert specs[0].formula == "Y[m, h] = max(X[m, h] + B[h], 0)"
    assert list(specs[1].tensors) == ["X", "WEIGHT", "BIAS", "Y"]
    assert specs[2].formula == "Y[m, n] = sum(X[m, k] * W[n, k] for k in range(K))"
    assert module.weight.dtype == torch.float32 and module.weight.eq(1).all()
    reports = verify_all([Candidate.plain(spec, baseline(spec)) for spec in specs], folder=tmp_path)
    assert [report.verdict for report in reports] == ["PASS"] * 3


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda x: x.sin(), "it uses sin"),
        (lambda x: x * len(x), "changes with the number of tokens"),
        (lambda x: x * 2 if len(x) > 1000 else x * 3, "it is another at 65537"),
        (lambda x: x * 2 if x.sum() > 0 else x, "it reads the values of a tensor"),
        (lambda x: x.sum(-1), "its tensor Y has a shape"),
    ],
)
def test_code_that_is_no_problem_is_refused_with_the_reason(code, reason):
    with pytest.raises(Untraceable, match=reason):
        problem_of("mine:f", code, {"X": X})


def test_a_branch_on_a_weight_is_refused():
    with pytest.raises(Untraceable, match="branches on the values"):
        problem_of("mine:f", lambda x, w: x * w if w.max() < 9 else x, {"X": X, "W": Parameter(X[0])})


def test_the_formula_is_checked_against_the_code(monkeypatch):
    right = derive.RULES["relu"]
    monkeypatch.setitem(derive.RULES, "relu", lambda *args: t.neg(right(*args)))
    with pytest.raises(Untraceable, match="differs from the module"):
        problem_of("mine:f", torch.relu, {"X": X})
