"""A part's errors must not come out in what the formula does with it. The prover runs alone."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from program.test_parts import program
from torch.nn import functional

from tfe_trl.datasets_builder.added.task import Code, task_of

FORMULAS = {
    "less its maximum": lambda x, w, b: torch.sigmoid((v := x @ w + b) - v.amax(1, keepdim=True)),
    "only its maximum": lambda x, w, b: torch.where((v := x @ w + b) >= v.amax(1, keepdim=True), v, 0.0),
    "all but the least": lambda x, w, b: torch.where(x <= x.amin(1, keepdim=True), 0.0, x),
    "softmax": lambda x, w, b: (x @ w + b).softmax(1),
    "norm": lambda x, w, b: functional.layer_norm(x @ w + b, (32,)),
    "less its relu": lambda x, w, b: torch.tanh((v := x @ w + b) - v.relu()),
    "less its mean": lambda x, w, b: torch.tanh((v := x @ w + b) - v.mean(1, keepdim=True)),
    "saturated": lambda x, w, b: torch.where((x @ w).clamp(max=6).amax(1, keepdim=True) >= 6, x, 0.0),
    "elu of tanh": lambda x, w, b: functional.elu(torch.tanh(x).amax(1, keepdim=True)) * x,
    "sign of tanh": lambda x, w, b: torch.where(torch.tanh(x).amax(1, keepdim=True) > 0, x, 0.0),
    "softsign": lambda x, w, b: (v := torch.tanh(x @ w + b)) / (v.abs() + 1),
    "nearly a sign": lambda x, w, b: (v := torch.tanh(x @ w + b)) / (v.abs() + 1e-9),
    "scaled size": lambda x, w, b: (x @ w + b).abs() * 1e18,
}


@cache
def task(name):
    given = torch.rand(16, 32) - 0.5, torch.rand(32, 32) - 0.5, torch.rand(32) - 0.5
    added = task_of("mine@1.0:uses", Code(FORMULAS[name], given, None, dict.fromkeys("xwb", (-1, 1))))
    return replace(added, module=replace(added.module, library=("all",), tf32=True))


DOTS = "u, v = tl.dot(x, w) + b, tl.dot(x, w, input_precision='ieee') + b\n"
NORM = "d = v - tl.sum(v, 1)[:, None] / 32\ny = ({} - tl.sum(v, 1)[:, None] / 32) / tl.sqrt(tl.sum(d * d, 1)[:, None] / 32 + 1e-5)"
SATURATED = "y = tl.where(tl.max(tl.minimum(tl.dot(x, w), 6.0){}, 1)[:, None] >= 6, x, 0.0)"
PEAK = "m = tl.max(2 * tl.sigmoid(2 * x) - 1, 1)[:, None]\n"
TANH = "y = 2 * tl.sigmoid(2 * v) - 1"


@pytest.mark.parametrize(
    ("name", "body", "after", "is_right"),
    [
        # One step in two ways
        ("less its maximum", "y = tl.sigmoid(u - tl.max(u, 1)[:, None])", "y", True),
        ("less its maximum", "y = tl.sigmoid(v - tl.max(u, 1)[:, None])", "y", False),
        ("less its maximum", "y = tl.sigmoid(u - tl.max(v, 1)[:, None])", "y", False),
        ("only its maximum", "y = tl.where(u >= tl.max(u, 1)[:, None], u, 0.0)", "y", True),
        ("only its maximum", "y = tl.where(v >= tl.max(u, 1)[:, None], v, 0.0)", "y", False),
        ("all but the least", "y = tl.where(x <= tl.min(x / 7 * 7, 1)[:, None], 0.0, x)", "y", False),
        ("softmax", "y = tl.exp(v) / tl.sum(tl.exp(v), 1)[:, None]", "y", True),
        ("softmax", "y = tl.exp(u) / tl.sum(tl.exp(v), 1)[:, None]", "y", False),
        ("norm", NORM.format("v"), "y", True),
        ("norm", NORM.format("u"), "y", False),
        ("less its relu", "y = libdevice.tanh(u - tl.maximum(u, 0.0))", "y", True),
        ("less its relu", "y = libdevice.tanh(v - tl.maximum(u, 0.0))", "y", False),
        ("less its mean", "y = u", "torch.tanh(y - y.mean(1, keepdim=True))", True),
        ("less its mean", "y = u", "torch.tanh(y - (x @ w + b).mean(1, keepdim=True))", False),
        # Jumps
        ("saturated", SATURATED.format(""), "y", True),
        ("saturated", SATURATED.format(" * (1 / 61) * 61"), "y", False),
        ("elu of tanh", PEAK + "y = tl.where(m > 0, m, tl.exp(m) - 1) * x", "y", True),
        ("sign of tanh", PEAK + "y = tl.where(m > 0, x, 0.0)", "y", False),
        # Small divisors and large factors
        ("softsign", TANH, "y / (y.abs() + 1)", True),
        ("nearly a sign", TANH, "y / (y.abs() + 1e-9)", False),
        ("scaled size", "y = v", "y.abs() * 1e18", True),
        ("scaled size", "y = v * 2.0**-74 * 2.0**74", "y.abs() * 1e18", False),
    ],
)
def test_a_part_is_used_only_where_its_errors_stay_small(proved, name, body, after, is_right):
    source = program(f"{DOTS}{body}\ntl.store(Y + i[:, None] * 32 + j, y)", (16, 32), after=after)
    report = proved(source, task(name))
    assert report.kind == ("QUICK" if is_right else "UNPROVED"), report.message
