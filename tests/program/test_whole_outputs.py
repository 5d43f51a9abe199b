"""Outputs that are booleans or integers, and so must be matched exactly."""

from functools import cache

import pytest
import torch
from program.samples import HEAD

from tfe_trl.datasets_builder.added.task import Code, task_of


@cache
def task(dtype):
    def is_positive(x):
        return (x > 0).to(getattr(torch, dtype))

    return task_of("mine@1.0:positive", Code(is_positive, (torch.randn(256),), None, None))


def storing(dtype, value):
    return f"""{HEAD}
@triton.jit
def kernel(X, Y):
    x = tl.load(X + tl.arange(0, 256))
    tl.store(Y + tl.arange(0, 256), {value})

def forward(x):
    y = torch.empty_like(x, dtype=torch.{dtype})
    kernel[(1,)](x, y)
    return y
"""


@pytest.mark.parametrize(
    ("dtype", "value", "kind"),
    [
        ("bool", "x > 0", "QUICK"),
        ("bool", "~(x <= 0)", "QUICK"),
        ("bool", "x >= 0", "MISMATCH"),
        ("int32", "tl.where(x > 0, 1, 0)", "QUICK"),
        ("bool", "x.to(tl.float16) > 0", "NUMERICS|UNPROVED"),
        ("bool", "x + 1 > 1", "NUMERICS|UNPROVED"),
        ("int32", "tl.where(x > 0, 2, 0)", "MISMATCH"),
    ],
)
def test_a_comparison_may_be_stored(judged, dtype, value, kind):
    assert judged(storing(dtype, value), task(dtype)).kind in kind.split("|")


@pytest.mark.parametrize(("value", "is_right"), [("x + 2**25", True), ("(x + 2**25).to(tl.float32)", False)])
def test_a_task_may_have_no_floats(judged, value, is_right):
    def shifted(x):
        return x + 2**25

    whole = task_of("mine@1.0:shifted", Code(shifted, (torch.randint(100, (256,)),), None, None))
    assert (judged(storing("int64", value), whole).verdict == "PASS") == is_right
