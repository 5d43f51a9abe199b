"""Chains of activations and reductions, as added tasks have them. The prover runs alone."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from program.test_parts import program
from torch.nn import functional

from tfe_trl.datasets_builder.added.task import Code, task_of

FORMULAS = {
    "sum of sigmoids": lambda x, w, b: torch.sigmoid(x[:, :30]).sum(1),
    "mean over two axes": lambda x, w, b: functional.adaptive_avg_pool2d(functional.gelu(w[None]), 1).view(1),
    "gelu of tanh": lambda x, w, b: functional.gelu(torch.tanh(functional.silu(x))),
    "tanh of swish": lambda x, w, b: torch.tanh(functional.silu(x).clamp(-1, 1)),
    "softmax of relu": lambda x, w, b: torch.relu(x * 0.5).softmax(1),
    "sigmoid of softmax": lambda x, w, b: torch.sigmoid(x.softmax(1) - b),
    "sigmoid of dot": lambda x, w, b: torch.sigmoid((x * b).sum(1)) + b[0],
    "mish": lambda x, w, b: functional.mish(x + b - 0.5),
    "tanh of mish": lambda x, w, b: torch.tanh(functional.mish(x)),
    "elu": lambda x, w, b: functional.elu(x * b),
    "step": lambda x, w, b: torch.where(x * b > 1, x * b, 0.0),
    "tanh of mean": lambda x, w, b: torch.tanh((x * b + 1).sum(1) + x[:, 0] * x[:, 0]),
}
SHAPES = {"mean over two axes": 1, "sum of sigmoids": 16, "sigmoid of dot": 16, "tanh of mean": 16}
STORES = {1: "tl.store(Y, y)", 16: "tl.store(Y + i, y)", (16, 32): "tl.store(Y + i[:, None] * 32 + j, y)"}


@cache
def task(name):
    given = torch.randn(16, 32), torch.randn(32, 32), torch.randn(32)
    added = task_of("mine@1.0:chain", Code(FORMULAS[name], given, None, None))
    return replace(added, module=replace(added.module, library=()))


PADDED = "v = tl.load(X + i[:, None] * 32 + j, j < 30, {})\ny = tl.sum({}, 1)"
SWISH = "s = x * tl.sigmoid(x)\n"
GELU = "\ny = 0.5 * v * (1 + tl.erf(v * 0.7071067811865476))"
CLAMPED = SWISH + "e = tl.exp(2 * tl.minimum(tl.maximum({}, -1.0), 1.0))\ny = (e - 1) / (e + 1)"
SOFTMAX = "v = {}\ne = tl.exp(v - tl.max({}, 1)[:, None])\ny = e / tl.sum(e, 1)[:, None]"
TOTAL = "v = tl.sum(x * b + 1, 1) + tl.load(X + i * 32) * tl.load(X + i * 32)\n"
MISH = "v = x + b - 0.5\ns = {}\ny = v * {}"
SOFTPLUS, TANH = "tl.log(1 + tl.exp(v))", "libdevice.tanh(s)"
NEARLY_ONE = """a = tl.minimum(tl.maximum(x, -40.0), 40.0)
r = tl.minimum(tl.exp(a) * tl.exp(-a * tl.exp(0 * x)), 1.5)
"""


@pytest.mark.parametrize(
    ("name", "body", "reason"),
    [
        ("sum of sigmoids", PADDED.format("gone", "tl.sigmoid(v)"), None),
        ("sum of sigmoids", PADDED.format("-gone", "tl.sigmoid(v)"), "equal"),
        ("sum of sigmoids", PADDED.format("gone", "tl.sigmoid(v) + (v - v) / (1 + tl.exp(-v))"), "NaN"),
        ("sum of sigmoids", PADDED.format("gone", "tl.exp(-v) * tl.exp(v) / (1 + tl.exp(-v))"), "NaN"),
        ("sum of sigmoids", PADDED.format("gone", "tl.where(j < 30, 1.0, x * 1e37) / (1 + tl.exp(-v))"), "NaN"),
        ("mean over two axes", "v = tl.reshape(w, (1024,))" + GELU + "\ny = tl.sum(y) / 1024", None),
        ("gelu of tanh", SWISH + "v = 2 * tl.sigmoid(2 * s) - 1" + GELU, None),
        ("gelu of tanh", SWISH + "v = 1 - 2 / (1 + tl.exp(2 * s))" + GELU, None),
        ("gelu of tanh", SWISH + "v = 1 - 2 * tl.sigmoid(2 * s)" + GELU, "equal"),
        ("gelu of tanh", SWISH + "v = 2 * tl.sigmoid(s) - 1" + GELU, "equal"),
        ("tanh of swish", CLAMPED.format("s"), None),
        ("tanh of swish", CLAMPED.format("s.to(tl.float16).to(tl.float32)"), "rounded to f16"),
        ("tanh of swish", NEARLY_ONE + "r *= r\n" * 6 + CLAMPED.format("s * r"), "too often"),
        ("softmax of relu", SOFTMAX.format("tl.maximum(x * 0.5, 0.0)", "v"), None),
        ("softmax of relu", SOFTMAX.format("tl.maximum(x * 0.5, 0.0)", "tl.maximum(x * 4, 0.0)"), "zero"),
        ("sigmoid of softmax", SOFTMAX.format("x", "v") + "\ny = tl.sigmoid(y - b)", None),
        ("sigmoid of softmax", SOFTMAX.format("x", "v") + "\ny = tl.sigmoid((y + 999) - (b + 999))", "cancel"),
        ("mish", MISH.format(SOFTPLUS, TANH), None),
        ("mish", MISH.format(SOFTPLUS, "(1 - 2 / (1 + tl.exp(2 * s)))"), None),
        ("mish", MISH.format(f"tl.where(v > 20, v, {SOFTPLUS})", TANH), None),
        ("mish", MISH.format("tl.maximum(v, 0.0) + tl.log(1 + tl.exp(-tl.abs(v)))", TANH), None),
        ("mish", MISH.format(SOFTPLUS, "(tl.exp(2 * s) - 1) / (tl.exp(2 * s) + 1)"), "overflow"),
        ("mish", MISH.format(SOFTPLUS, f"({TANH} + s - s)"), "overflow"),
        ("mish", MISH.format(SOFTPLUS, "libdevice.tanh(s * 0.125 * 8)"), "overflow"),
        ("mish", MISH.format(SOFTPLUS, f"{TANH} * (tl.exp(-s) * (1 + tl.exp(v)))"), "overflow"),
        ("mish", MISH.format(SOFTPLUS, f"{TANH} * (1 / s * tl.minimum(s, 200.0))"), "equal"),
        ("mish", MISH.format("tl.log((1 + tl.exp(v)).to(tl.float16).to(tl.float32))", TANH), "overflow"),
        ("mish", MISH.format(f"tl.where(v > 3, v, {SOFTPLUS})", TANH), "equal"),
        ("mish", MISH.format(SOFTPLUS, TANH).replace("b - 0.5", "(b + 2.0**20) - (2.0**20 + 0.5)"), "cancel"),
        ("tanh of mish", "e = 1 + tl.exp(x)\ny = libdevice.tanh(x * (1 - 2 / (e * e + 1)))", None),
        ("elu", "v = x * b\ny = tl.where(v > 0, v, tl.exp(v) - 1)", None),
        ("elu", "v = x * b\ny = tl.where(v > 0.5, v, tl.exp(v) - 1)", "equal"),
        ("elu", "v = x * b\ny = tl.where(v > 0, v, tl.exp(v) - 1) + (v - v) * 2.0**24", "cancel"),
        ("step", "v = x * b\ny = tl.where(v > 1, v, 0.0)", None),
        ("step", "v = x * b\ny = tl.where(v >= 1, v, 0.0)", "equal"),
        ("step", "v = x * b\ny = tl.where(v > 1, tl.where(x * 3 * b / 3 > 1, v, 999.0), 0.0)", "equal"),
        ("step", "v = (x * b).to(tl.float16).to(tl.float32)\ny = tl.where(v > 1, v, 0.0)", "equal"),
        ("tanh of mean", TOTAL + "y = 1 - 2 / (1 + tl.exp(2 * v))", None),
        ("tanh of mean", TOTAL + "y = tl.sigmoid(2 * v) - tl.sigmoid(-2 * v)", "between threads"),
        ("sigmoid of dot", "y = tl.sigmoid(tl.sum(x * b, 1)) + tl.load(B)", None),
        ("sigmoid of dot", "s = tl.sigmoid(tl.sum(x * b, 1))\ny = 2 * s - tl.gather(s, i, 0) + tl.load(B)", "float"),
    ],
)
def test_a_chain_is_proved_only_if_it_is_accurate(proved, name, body, reason):
    shape = SHAPES.get(name, (16, 32))
    report = proved(program(f"{body}\n{STORES[shape]}", shape), task(name))
    assert report.kind == ("QUICK" if reason is None else "UNPROVED"), report.message
    assert (reason or "") in report.message
