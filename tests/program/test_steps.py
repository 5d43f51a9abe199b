"""Programs of several steps: right ones, and twins that go wrong through scratch, fills, copies or their order."""

import re

import pytest
from program.samples import KERNEL, LAUNCH, NEW, NORM, NORM_PROGRAM, program

KERNELS = f"""{KERNEL}
@triton.jit
def times(X, S, Y, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(Y + i, tl.load(X + i, i < n) * tl.load(S + i % 24), i < n)

@triton.jit
def plus(X, T, Y, first=0):
    i, row = tl.arange(0, 32), tl.program_id(0) * 24
    mask = (i < 24) & (i >= first)
    tl.store(Y + row + i, tl.load(X + row + i, mask) + tl.load(T + i, mask), mask)

@triton.jit
def mirrored(Y):
    i, row = tl.arange(0, 32), tl.program_id(0) * 24
    tl.store(Y + row + i, tl.load(Y + row + 23 - i, i < 24), i < 24)

@triton.jit
def by_columns(X, S, T, Y, rows, across, down):
    row, column = tl.program_id(0), tl.program_id(1)
    value = tl.load(X + row * across + column * down) * tl.load(S + column) + tl.load(T + column)
    tl.store(Y + row * 24 + column, value)

@triton.jit
def idle(Y):
    pass
"""
SCRATCH = "s = torch.empty_like(x)"


def times(x, y):
    return f"times[(triton.cdiv(x.numel(), 64),)]({x}, self.scale, {y}, x.numel())"


def plus(x, y, grid="len(x)", more=""):
    return f"plus[({grid},)]({x}, self.shift, {y}{more})"


def transposed(strides):
    return ["c = x.t().contiguous().t()", f"by_columns[(len(x), 24)](c, self.scale, self.shift, y, 7, {strides})"]


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ([SCRATCH, times("x", "s"), plus("s", "y")], "QUICK"),
        ([times("x", "y"), plus("y", "y")], "QUICK"),
        (["y.zero_()", LAUNCH], "QUICK"),
        (["y = x.clone()", times("y", "y"), plus("y", "y")], "QUICK"),
        ([LAUNCH, "y = y.clone()"], "QUICK"),
        (transposed("*c.stride()"), "QUICK"),
        (transposed("24, 1"), "MISMATCH"),
        ([SCRATCH, plus("s", "y"), times("x", "s")], "UNSAFE .* an undefined value .*tl.store\\(Y \\+ row"),
        ([SCRATCH, plus("x", "s"), times("s", "y")], "MISMATCH"),
        ([SCRATCH, times("x", "s"), plus("s", "y", "min(len(x), 100)")], "MISMATCH At B = 101, no program writes"),
        ([SCRATCH, times("x", "s"), plus("s", "y", more=", 1"), "y = y.clone()"], "MISMATCH .* no step writes y\\[0, 0\\]"),
        (["s = x.new_empty(min(len(x), 99), 24)", times("x", "s"), plus("s", "y")], "UNSAFE At B = 100, .* out of bounds"),
        (["s = x.new_empty(0)", times("x", "s"), LAUNCH], "UNSAFE .* out of bounds"),
        (["s = torch.empty_like(x).half()", times("x", "s"), plus("s", "y")], "NUMERICS"),
        ([LAUNCH, "y = y.bfloat16().float()"], "NUMERICS"),
        ([LAUNCH, "y.fill_(1.0)"], "MISMATCH"),
        ([LAUNCH, plus("y", "y")], "MISMATCH"),
        ([times("x", "y"), plus("y", "y", more=", 1")], "MISMATCH"),
        ([LAUNCH, "if len(x) == 3001: y.zero_()"], "MISMATCH At B = 3001"),
        ([LAUNCH, times("x", "x")], "UNSAFE .* read-only input"),
        ([LAUNCH, "mirrored[(len(x),)](y)", "mirrored[(len(x),)](y)"], "UNPROVED .* no barrier between"),
        (["y = x.clone()", "idle[(1,)](y)"], "MISMATCH"),
    ],
)  # fmt: skip
def test_steps_compose(judged, lines, told):
    report = judged(program(NEW, *lines, "return y", kernel=KERNELS))
    assert re.match(told, f"{report.kind} {report.message}", re.DOTALL), report.message


SPLIT_NORM = NORM_PROGRAM.partition("@triton.jit")[0] + """
@triton.jit
def squares(X, P):
    i = tl.program_id(1) * 64 + tl.arange(0, 64)
    x = tl.load(X + tl.program_id(0) * 576 + i).to(tl.float32)
    tl.store(P + tl.program_id(0) * 9 + tl.program_id(1), tl.sum(x * x))

@triton.jit
def finish(X, W, P, Y):
    row, i, j = tl.program_id(0), tl.arange(0, 1024), tl.arange(0, 16)
    scale = tl.rsqrt(tl.sum(tl.load(P + row * 9 + j, j < 9, 0.0)) / 576 + 1e-5)
    y = tl.load(X + row * 576 + i, i < 576, 0.0) * scale * tl.load(W + i, i < 576, 0.0)
    tl.store(Y + row * 576 + i, y, i < 576)

def forward(X, W):
    P, Y = torch.empty(len(X), 9, device=X.device), torch.empty_like(X)
    squares[(len(X), 9)](X, P)
    finish[(len(X),)](X, W, P, Y)
    return Y
"""  # fmt: skip


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("", "", "QUICK"),
        ("j < 9, 0.0", "j < 8, 0.0", "MISMATCH"),
        ("squares[(len(X), 9)]", "squares[(len(X), 8)]", "UNSAFE"),
        ("* 9 + tl.program_id(1)", "* 9 + tl.program_id(1) // 2", "UNSAFE"),
        ("device=X.device", "device=X.device, dtype=torch.float16", "NUMERICS"),
    ],
)
def test_a_reduction_may_be_split_over_two_launches(judged, old, new, kind):
    assert judged(SPLIT_NORM.replace(old, new), NORM).kind == kind
