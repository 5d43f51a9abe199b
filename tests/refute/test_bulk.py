"""Formulas worked out in bulk agree with those worked out term by term, and reach what those cannot."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from program.samples import HEAD
from torch import nn

from tfe_trl.datasets_builder.added.task import Code, task_of
from tfe_trl.spec.solution import Candidate, WholeProgram
from tfe_trl.terms import build as t
from tfe_trl.terms.evaluate import evaluate
from tfe_trl.verifier import composition
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.bulk import evaluation, grids
from tfe_trl.verifier.refute.bulk.evaluation import Evaluation
from tfe_trl.verifier.refute.faults import Undecided
from tfe_trl.verifier.refute.instance import Inputs, Instance
from tfe_trl.workers.job import Caches, Job
from tfe_trl.workers.judging import handle
from tfe_trl.workers.programs import verify_program
from tfe_trl.workers.report import summary


def task(module, *shape):
    found = task_of("mine@1.0:bulk", replace(Code(module, (torch.randn(*shape),), None, None), constructor=()))
    return replace(found, module=replace(found.module, library=("all",)))


def instance_of(module, *shape):
    problem = task(module, *shape)
    return Instance(Candidate.plain(replace(problem, offered=replace(problem.offered, grid=(t.integer(1),)))), {})


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.Conv2d(4, 6, (3, 2), (2, 1), 1, dilation=(1, 2), groups=2), nn.GroupNorm(3, 6)], (2, 4, 7, 6)),
        ([nn.ConvTranspose2d(3, 4, 3, stride=2, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1)], (3, 3, 4, 5)),
        ([nn.Conv1d(2, 3, 3, bias=False), nn.AdaptiveAvgPool1d(1)], (2, 2, 9)),
        ([nn.Linear(9, 7), nn.Linear(7, 40), nn.Softmax(1)], (5, 9)),
    ],
)  # fmt: skip
def test_any_elements_in_any_room_are_those_of_the_plain_formula(monkeypatch, layers, shape):
    monkeypatch.setattr(evaluation, "_LONG", 8)
    monkeypatch.setattr(grids, "_ROOM", 300)
    instance = instance_of(nn.Sequential(*layers), *shape)
    (y,), read = instance.outputs, Inputs(instance, instance.ordinary).read
    formula, variables = instance.formulas[y.name], instance.candidate.outputs[y.name].index
    scattered = np.random.default_rng(0).integers(y.size, size=7)
    for flat, roundoff in itertools.product((np.arange(y.size), scattered), (None, 2.0**-24)):
        points = y.unflatten(flat)
        expected, least_error = evaluate(formula, dict(zip(variables, points, strict=True)), read)
        value, error = Evaluation(read, lambda steps: None, roundoff).at(formula, variables, points)
        np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-12)
        assert roundoff is None or (error > least_error / 2).all()


def test_an_element_that_cannot_be_split_is_refused_before_it_is_laid_out(monkeypatch):
    monkeypatch.setattr(grids, "_ROOM_FOR_ONE_POINT", 100)
    instance = instance_of(nn.Softmax(1), 1, 5000)
    (name, y), read = *instance.candidate.outputs.items(), Inputs(instance, instance.ordinary).read
    with pytest.raises(Undecided, match="memory"):
        Evaluation(read, lambda steps: None).at(instance.formulas[name], y.index, np.zeros((2, 1), int))


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.ConvTranspose2d(64, 8, 4, stride=2), nn.BatchNorm2d(8)

    def forward(self, x):
        return self.norm(self.conv(x)) * 3


TRIPLED = f"""{HEAD}
@triton.jit
def tripled(P, Y):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Y + i, tl.load(P + i) * 3)

class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.ConvTranspose2d(64, 8, 4, stride=2), nn.BatchNorm2d(8)

    def forward(self, x):
        p = self.norm(self.conv(x))
        y = torch.empty_like(p)
        tripled[(p.numel() // 256,)](p, y)
        return y
"""


@pytest.fixture
def judged(tmp_path):
    def run(source, problem):
        job = Job.of(WholeProgram(problem, source), Caches(tmp_path, results_key="of a test"))
        return summary(verify_program(job, lambda each: handle(each).report))

    return run


@pytest.mark.parametrize(("factor", "kind"), [("3", "QUICK"), ("3.03", "MISMATCH")])
def test_a_kernel_behind_a_large_batch_norm_is_run(judged, factor, kind):
    report = judged(TRIPLED.replace("* 3", f"* {factor}"), task(Normalised(), 16, 64, 15, 15))
    assert report.kind == kind, report.message


def test_the_check_catches_a_wrong_proof_there(judged, monkeypatch):
    monkeypatch.setattr(composition, "prove_launch", lambda *given: (Attempt(), given[3]))
    assert judged(TRIPLED.replace("* 3", "* 4"), task(Normalised(), 16, 64, 15, 15)).kind == "NUMERICS"
