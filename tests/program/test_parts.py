"""A proof goes on from a part of the formula: a library call's result, a maximum, or a dot in tf32."""

import textwrap
from dataclasses import replace
from functools import cache

import pytest
import torch
from program.samples import HEAD
from torch.nn import functional

from tfe_trl.datasets_builder.added.task import Code, task_of

FORMULAS = {
    "pool": lambda x, w, b: functional.max_pool1d(x * b - 1, 4),
    "pool of relu": lambda x, w, b: functional.max_pool1d(torch.relu(x * b - 1), 4),
    "relu of pool": lambda x, w, b: torch.relu(functional.max_pool1d(x * b - 1, 4)),
    "sum of pools": lambda x, w, b: functional.max_pool1d(x * b - 1, 4).sum(1),
    "softmax of pools": lambda x, w, b: functional.max_pool1d(x * b - 1, 4).softmax(1),
    "least": lambda x, w, b: (x @ w + b).amin(1),
    "swish of least": lambda x, w, b: functional.silu((x @ w + b).amin(1)),
    "least and bias": lambda x, w, b: (x @ w + b).amin(1) + b[0],
    "padded": lambda x, w, b: functional.max_pool1d(functional.pad(x, (4, 0))[:, :32] + b, 4).clamp(min=101),
    "norm": lambda x, w, b: functional.layer_norm(torch.relu(x @ w + b), (32,)),
    "total": lambda x, w, b: (x * b).sum(1),
    "gelu": lambda x, w, b: functional.gelu(x @ w + b),
    "softmax": lambda x, w, b: torch.sigmoid(torch.addmm(b, x, w).softmax(1)),
}


@cache
def task(name, tf32=False):
    given = torch.randn(16, 32), torch.randn(32, 32), torch.randn(32)
    added = task_of("mine@1.0:parts", Code(FORMULAS[name], given, None, None))
    return replace(added, module=replace(added.module, library=("all",), tf32=tf32))


def program(body, shape, before="", after="y"):
    return f"""{HEAD}
from triton.language.extra import libdevice

@triton.jit
def kernel(X, W, B, Y):
    i, j, n, k = tl.arange(0, 16), tl.arange(0, 32), tl.arange(0, 8), tl.arange(0, 4)
    x, w, b = tl.load(X + i[:, None] * 32 + j), tl.load(W + j[:, None] * 32 + j), tl.load(B + j)
    gone = -float("inf")
{textwrap.indent(body, "    ")}

def forward(x, w, b):
    {before}
    y = torch.empty({shape}, device=x.device)
    kernel[(1,)](x, w, b, y)
    return {after}
"""


def windows(member="x * b - 1"):
    return f"v = tl.reshape({member}, (16, 8, 4))\n"


def one_by_one(start, taps="range(4)"):
    return f"""y = tl.full((16, 8), {start}, tl.float32)
for tap in tl.static_{taps}:
    y = tl.maximum(y, tl.load(X + i[:, None] * 32 + n * 4 + tap) * tl.load(B + n * 4 + tap) - 1)
"""


POOLED = "\ntl.store(Y + i[:, None] * 8 + n, y)"
POOL = windows() + "y = tl.max(v, 2)"
PADDED = """tap = tl.arange(0, 8)
at = n[:, None] * 4 + tap
v = tl.load(X + i[:, None, None] * 32 + at, tap < 4, {}) * tl.load(B + at, tap < 4, 0.0) - 1
y = tl.max({}, 2)"""
TWO_WAYS = POOL + "\nz = tl.max(tl.reshape((x * 3) * b / 3 - 1, (16, 8, 4)), 2)\n"


@pytest.mark.parametrize(
    ("name", "body", "is_right"),
    [
        ("pool", POOL, True),
        ("pool", windows("1 - x * b") + "y = -tl.min(v, 2)", True),
        ("pool", one_by_one("gone"), True),
        ("pool", one_by_one("-1e30"), True),
        ("pool", PADDED.format("0.0", "tl.where(tap < 4, v, gone)"), True),
        ("pool", PADDED.format("0.0", "tl.where(tap < 4, v, -3e38)"), True),
        ("pool", POOL + "\ny = tl.maximum(y, tl.max(tl.where(k > 1, v, gone), 2))", True),
        ("relu of pool", one_by_one("0"), True),
        ("pool of relu", POOL + "\ny = tl.maximum(y, 0.0)", True),
        ("pool of relu", windows("tl.maximum(x * b - 1, 0.0)") + "y = tl.max(v, 2)", True),
        # Other members
        ("pool", one_by_one("gone", "range(3)"), False),
        ("pool", one_by_one("gone", "range(0, 4, 2)"), False),
        ("pool", windows() + "y = tl.max(tl.where((k > 0) | (n[:, None] < 7), v, gone), 2)", False),
        ("pool", windows() + "y = tl.maximum(tl.max(v, 2), tl.max(tl.max(v, 2), 1)[:, None])", False),
        ("pool", windows() + "y = tl.min(v, 2)", False),
        ("pool", windows("x * b - 1.01") + "y = tl.max(v, 2)", False),
        ("pool", windows("tl.where(j == 31, x, x * b - 1)") + "y = tl.max(v, 2)", False),
        ("pool", windows() + "y = tl.max(tl.where(v > -9000, v, gone), 2)", False),
        ("pool of relu", POOL, False),
        # Starts and padding
        ("pool", one_by_one("0"), False),
        ("pool", one_by_one("-9000"), False),
        ("pool", PADDED.format("0.0", "v"), False),
        ("pool", PADDED.format("gone", "v"), False),
        ("pool", PADDED.format("None", "v"), False),
        ("pool", PADDED.format("0.0", "tl.where(tap < 4, v, 0.0)"), False),
        ("pool", PADDED.format("0.0", "tl.where(tap < 4, v, -gone)"), False),
        ("pool", PADDED.format("0.0", "tl.where(tap < 4, v, gone - gone)"), False),
        ("relu of pool", windows() + "y = tl.maximum(tl.max(v, 2), tl.where(n < 7, 0.0, gone))", False),
        # Precision that is lost behind the maximum, or after it
        ("pool", windows("(x * b - 1).to(tl.bfloat16).to(tl.float32)") + "y = tl.max(v, 2)", False),
        ("pool", windows("(x * b + 2.0**20) - (2.0**20 + 1)") + "y = tl.max(v, 2)", False),
        ("pool", windows("x * 2.0**120 * b * 2.0**-120 - 1") + "y = tl.max(v, 2)", False),
        ("pool", windows("x * 2.0**-100 * 2.0**-40 * b * 2.0**100 * 2.0**40 - 1") + "y = tl.max(v, 2)", False),
        ("pool", POOL + ".to(tl.float16).to(tl.float32)", False),
        ("pool", POOL + "\ny = (y + 2.0**20) - 2.0**20", False),
        ("pool", POOL + "\ny = tl.maximum(y, tl.max(tl.where(k == 0, (v + 2.0**20) - 2.0**20, gone), 2))", False),
        ("pool", TWO_WAYS + "y += (y - z) * 2.0**20", False),
        ("pool", TWO_WAYS + "y = tl.where(y == z, y, 0.0)", False),
    ],
)
def test_a_maximum_of_computed_values(proved, name, body, is_right):
    report = proved(program(body + POOLED, (16, 8)), task(name))
    assert (report.kind == "QUICK") == is_right, report.message
    assert report.kind in ("QUICK", "UNPROVED"), report.message


SOFTMAX = "m = tl.max(y, 1)[:, None]\ne, f = tl.exp({} - m), tl.exp({} - m)\n"
SOFTMAX += "y = e / tl.sum(f, 1)[:, None]" + POOLED
ROWS = "\ntl.store(Y + i, y)"
DOT = "v = tl.dot(x, w, input_precision='ieee') + b\n"
SUMMED = "v = tl.sum(x[:, None, :] * w.T, 2) + b\n"
GELU = "y = 0.5 * v * (1 + tl.erf({} * 0.7071067811865476))\ntl.store(Y + i[:, None] * 32 + j, y)"


@pytest.mark.parametrize(
    ("name", "body", "shape", "tf32", "reason"),
    [
        ("sum of pools", windows() + "y = tl.sum(tl.max(v, 2), 1)" + ROWS, 16, False, None),
        ("sum of pools", windows() + "y = tl.sum(tl.where(n < 7, tl.max(v, 2), 0.0), 1)" + ROWS, 16, False, "equal"),
        ("sum of pools", windows() + "y = tl.sum(tl.max(v, 1), 1)" + ROWS, 16, False, "equal"),
        ("softmax of pools", POOL + "\n" + SOFTMAX.format("y", "y"), (16, 8), False, None),
        ("softmax of pools", TWO_WAYS + SOFTMAX.format("y", "z"), (16, 8), False, "another float"),
        ("least", DOT + "y = tl.min(v, 1)" + ROWS, 16, False, None),
        ("least", SUMMED + "y = tl.min(v, 1)" + ROWS, 16, False, None),
        ("least", "v = tl.dot(x, w) + b\ny = tl.min(v, 1)" + ROWS, 16, True, None),
        ("least", "v = tl.dot(x, w) + b\ny = tl.min(v, 1)" + ROWS, 16, False, "rounded to tf32"),
        ("least", "v = tl.dot(x.to(tl.float16), w.to(tl.float16)) + b\ny = tl.min(v, 1)" + ROWS, 16, True, "f16"),
        ("least and bias", DOT + "y = tl.min(v, 1) + tl.load(B)" + ROWS, 16, False, None),
        ("swish of least", DOT + "y = tl.min(v, 1)\ny *= tl.sigmoid(y)" + ROWS, 16, False, None),
        ("swish of least", SUMMED + "y = tl.min(v, 1)\ny *= tl.sigmoid(y)" + ROWS, 16, False, "another float"),
        ("gelu", "v = tl.dot(x, w) + b\n" + GELU.format("v"), (16, 32), True, None),
        ("gelu", "v = tl.dot(x, w) + b\n" + GELU.format("v"), (16, 32), False, "rounded to tf32"),
        ("gelu", "u = tl.dot(x, w) + b\n" + DOT + GELU.format("(v + 99 * (u - v))"), (16, 32), True, ""),
        ("gelu", "v = (tl.dot(x, w) + 2.0**30 + b) - 2.0**30\n" + GELU.format("v"), (16, 32), True, "cancel"),
    ],
)
def test_what_follows_a_part(proved, name, body, shape, tf32, reason):
    report = proved(program(body, shape), task(name, tf32))
    assert report.kind == ("QUICK" if reason is None else "UNPROVED") and (reason or "") in report.message, report.message


@pytest.mark.parametrize(("pools", "kind"), [(1, "UNPROVED"), (8, "QUICK")])
def test_a_part_that_is_computed_only_somewhere_has_the_formulas_range(proved, pools, kind):
    """The first pool holds only padding, and so stays below the clamp."""
    body = windows("tl.load(X + i[:, None] * 32 + j - 4, j >= 4, 0.0) + b")
    body += f"y = tl.where(n < {pools}, tl.maximum(tl.max(v, 2), 101.0), 101.0)" + POOLED
    assert proved(program(body, (16, 8)), task("padded")).kind == kind


AFTER_A_CALL = """e = tl.exp(x - tl.max(x, 1)[:, None])
tl.store(Y + i[:, None] * 32 + j, tl.sigmoid(e / tl.sum(e, 1)[:, None]))"""


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        ("x = functional.linear(x, w.T, b)", "QUICK"),
        ("x = x @ w + b", "QUICK"),
        ("x = functional.linear(x, w, b)", "MISMATCH"),
        ("x = x @ w", "MISMATCH"),
        ("x = functional.linear(x, w.T, w[0])", "MISMATCH"),
        ("x = functional.linear(x, w.T, b).view(32, 16).T.contiguous()", "MISMATCH"),
        ("x = (x.half() @ w.half()).float() + b", "NUMERICS"),
        ("x = functional.linear(x, w.T, b).bfloat16().float()", "NUMERICS"),
    ],
)
def test_a_library_call_is_a_part_only_if_it_is_the_formulas(judged, call, kind):
    source = program(AFTER_A_CALL, (16, 32), call.replace("functional", "nn.functional"))
    report = judged(source, task("softmax"))
    assert report.kind == kind, report.message


STORED = "\ntl.store(Y + i[:, None] * 32 + j, tl.maximum(v, 0.0))"


@pytest.mark.parametrize(
    ("body", "tf32", "reason"),
    [
        ("v = tl.dot(x, w) + b", True, None),
        (SUMMED, False, None),
        ("v = tl.dot(x, w) + b", False, "rounded to tf32"),
        ("v = (tl.dot(x, w) + b).to(tl.bfloat16).to(tl.float32)", True, "rounded to bf16"),
        ("v = (tl.dot(x, w) + 2.0**30 + b) - 2.0**30", True, ""),
        ("v = tl.dot(x, w) + tl.where(j < 31, b, 0.0)", True, "equal"),
        ("v = tl.dot(x, w.T) + b", True, "equal"),
    ],
)
def test_a_kernel_may_leave_a_part_for_later_steps(proved, body, tf32, reason):
    report = proved(program(body + STORED, (16, 32), after="nn.functional.layer_norm(y, (32,))"), task("norm", tf32))
    assert report.kind == ("QUICK" if reason is None else "UNPROVED"), report.message
    assert (reason or "") in report.message


@pytest.mark.parametrize(("scale", "kind"), [("2.0**-1", "QUICK"), ("2.0**-100", "UNPROVED")])
def test_a_call_is_no_part_at_a_scale_where_it_underflows(proved, scale, kind):
    body = f"y = tl.sum(x, 1) / {scale}" + ROWS
    assert proved(program(body, 16, f"x = x * b * {scale}"), task("total")).kind == kind
