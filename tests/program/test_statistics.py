"""A mean whose divisor is counted from masks, and faults of precision that ordinary inputs hide."""

from dataclasses import replace

import pytest
import torch
from program.samples import HEAD
from torch import nn

from tfe_trl.datasets_builder.added.task import Code, task_of


def task(model, *shape):
    return task_of("mine@1.0:rows", replace(Code(model, (torch.randn(*shape),), None, None), constructor=()))


class Mean(nn.Module):
    def forward(self, x):
        return x.mean(1)


MEAN = f"""{HEAD}
@triton.jit
def mean(X, Y, n):
    total, count = 0.0, 0.0
    for start in range(0, n, 64):
        i = start + tl.arange(0, 64)
        total += tl.sum(tl.load(X + tl.program_id(0) * n + i, i < n, 0.0))
        count += tl.sum(i < n)
    tl.store(Y + tl.program_id(0), total / count)


def forward(x):
    y = x.new_empty(len(x))
    mean[(len(x),)](x, y, x.shape[1])
    return y
"""


@pytest.mark.parametrize(
    ("width", "counted", "passes"),
    [
        (320, "i < n", True),
        (300, "i < n", True),
        (300, "i <= n", False),
        (300, "i < n - 1", False),
        (320, "i > 0", False),  # which are not the first lanes
        (320, "(i < n) & (i != 70)", False),
    ],
)
def test_a_mask_counts_its_lanes(proved, width, counted, passes):
    report = proved(MEAN.replace("sum(i < n)", f"sum({counted})"), task(Mean(), 3, width))
    assert (report.verdict == "PASS") == passes, report.message


ONE_PASS = f"""{HEAD}
@triton.jit
def norm(X, Y, n):
    i, total, squares = tl.program_id(0) * n + tl.arange(0, 64), 0.0, 0.0
    for start in range(0, n, 64):
        x = tl.load(X + start + i)
        total, squares = total + tl.sum(x), squares + tl.sum(x * x)
    scale = tl.rsqrt(squares / n - total * total / n / n + 1e-5)
    for start in range(0, n, 64):
        tl.store(Y + start + i, (tl.load(X + start + i) - total / n) * scale)


def forward(x):
    y = torch.empty_like(x)
    norm[(len(x),)](x, y, x[0].numel())
    return y
"""


def test_a_variance_in_one_pass_is_refuted_where_each_run_is_long(judged):
    assert judged(ONE_PASS, task(nn.InstanceNorm2d(1), 2, 1, 256, 512)).kind == "NUMERICS"


HALVED = f"""{HEAD}
@triton.jit
def linear(X, W, B, Y):
    i = tl.arange(0, 16)
    x, w = tl.load(X + i[:, None] * 16 + i), tl.load(W + i * 16 + i[:, None])
    tl.store(Y + i[:, None] * 16 + i, tl.dot(x.to(tl.float16), w.to(tl.float16)) + tl.load(B + i))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        y = torch.empty_like(x)
        linear[(1,)](x, self.layer.weight, self.layer.bias, y)
        return y
"""


@pytest.mark.parametrize(("cast", "kind"), [("float16", "NUMERICS"), ("float32", "QUICK")])
def test_a_bias_does_not_hide_a_factor_that_underflows_in_fp16(judged, cast, kind):
    problem = task(nn.Linear(16, 16), 16, 16)
    report = judged(HALVED.replace("float16", cast), replace(problem, module=replace(problem.module, tf32=True)))
    assert report.kind == kind and (kind == "QUICK" or "BIAS all 0" in report.message), report.message
