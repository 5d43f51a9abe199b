"""Sums whose terms are picked or masked by integers that are loaded. The prover runs alone."""

from functools import cache

import pytest
import torch
from program.samples import HEAD
from torch.nn import functional

from tfe_trl.datasets_builder.added.task import Code, task_of


@cache
def task(name):
    x = torch.randn(64, 16)
    if name == "loss":
        code = Code(lambda x, t: functional.cross_entropy(x, t), (x, torch.arange(64) % 16), None, None)
    else:
        code = Code(lambda x, t: (x * t).sum(), (x, x > 0), None, None)
    return task_of("mine@1.0:loaded", code)


PROGRAM = f"""{HEAD}
@triton.jit
def kernel(X, T, Y):
    i, j = tl.arange(0, 64), tl.arange(0, 16)
    x = tl.load(X + i[:, None] * 16 + j)
    {{}}
    tl.store(Y, y)

def forward(x, t):
    y = torch.empty((), device=x.device)
    kernel[(1,)](x, t, y)
    return y
"""
LOSS = """t, m = tl.load(T + {}), tl.max(x, 1)
y = tl.sum(tl.log(tl.sum(tl.exp(x - m[:, None]), 1)) + (m - {})) / 64"""
GATHERED, ONE_HOT = "tl.load(X + i * 16 + t)", "tl.sum(tl.where(j == t[:, None], x, 0.0), 1)"
MASKED = "t = tl.load(T + i[:, None] * 16 + {})\ny = tl.sum({})"


@pytest.mark.parametrize(
    ("name", "body", "is_right"),
    [
        ("loss", LOSS.format("i", GATHERED), True),
        ("loss", LOSS.format("i", ONE_HOT), True),
        ("loss", LOSS.format("63 - i", GATHERED), False),
        ("loss", LOSS.format("i // 2 * 2", ONE_HOT), False),
        ("loss", LOSS.format("i", GATHERED.replace("+ t", "+ 15 - t")), False),
        ("loss", LOSS.format("i", ONE_HOT.replace("j ==", "j + 1 ==")), False),
        ("loss", LOSS.format("i", ONE_HOT.replace("j == t[:, None]", "(j == t[:, None]) & (j < 15)")), False),
        ("loss", LOSS.format("i", f"(({GATHERED} + 2.0**20) - 2.0**20)"), False),
        ("loss", LOSS.format("i", GATHERED + ".to(tl.float16).to(tl.float32)"), False),
        ("masked", MASKED.format("j", "tl.where(t, x, 0.0)"), True),
        ("masked", MASKED.format("j", "x * t.to(tl.float32)"), True),
        ("masked", MASKED.format("j", "tl.where(t, 0.0, x)"), False),
        ("masked", MASKED.format("15 - j", "tl.where(t, x, 0.0)"), False),
        ("masked", MASKED.format("j", "tl.where(t, x, 1e-3)"), False),
        ("masked", MASKED.format("j", "x - tl.where(t, 0.0, x * 3) / 3"), False),
    ],
)
def test_a_sum_over_what_is_loaded(proved, name, body, is_right):
    report = proved(PROGRAM.format(body.replace("\n", "\n    ")), task(name))
    assert (report.kind == "QUICK") == is_right and report.kind in ("QUICK", "UNPROVED", "UNSUPPORTED"), report.message
