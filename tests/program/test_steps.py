"""Programs of several steps: right ones, and twins that go wrong through scratch, fills, copies or their order."""

import re
from pathlib import Path

import pytest
from program.samples import KERNEL, LAUNCH, NEW, NORM, program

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
        ([LAUNCH, "y = torch.cat([y[:, :5].contiguous(), y[:, 5:].contiguous()], 1)"], "QUICK"),
        ([LAUNCH, "y = torch.cat([y[:, 5:].contiguous(), y[:, :5].contiguous()], -1)"], "MISMATCH"),
        ([LAUNCH, "y = nn.functional.pad(y, (1, 2, 3, 0), value=7.0)[3:, 1:25]"], "QUICK"),
        ([LAUNCH, "y = nn.functional.pad(y, (2, 1))[:, 1:25]"], "MISMATCH"),
        ([LAUNCH, "y[-1, 23] = 0"], "MISMATCH"),
        ([LAUNCH, "y[:, ::2] = 0"], "UNSUPPORTED .* no block"),
    ],
)  # fmt: skip
def test_steps_compose(judged, lines, told):
    report = judged(program(NEW, *lines, "return y", kernel=KERNELS))
    assert re.match(told, f"{report.kind} {report.message}", re.DOTALL), report.message


SPLIT_NORM = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/programs.md").read_text(), re.DOTALL)[
    1
]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("", "", "QUICK"),
        ("j < 9, 0.0", "j < 8, 0.0", "MISMATCH"),
        ("squares[(len(X), 9)]", "squares[(len(X), 8)]", "UNSAFE"),
        ("* 9 + part", "* 9 + part // 2", "UNSAFE"),
        ("device=X.device", "device=X.device, dtype=torch.float16", "NUMERICS"),
    ],
)
def test_a_reduction_may_be_split_over_two_launches(judged, old, new, kind):
    assert judged(SPLIT_NORM.replace(old, new), NORM).kind == kind


@pytest.mark.parametrize(
    ("options", "lines", "kind"),
    [
        ("", [times("x", "y"), plus("y", "y")], "UNSUPPORTED"),
        (", restore_value=['X']", [times("x", "y"), plus("y", "y")], "UNSUPPORTED"),
        (", restore_value=['X', 'Y']", [times("x", "y"), plus("y", "y")], "QUICK"),
        ("", [SCRATCH, "y.zero_()", times("x", "s"), plus("s", "y")], "QUICK"),
    ],
)
def test_an_autotuners_trials_must_not_change_what_is_read(judged, options, lines, kind):
    tuned = f"@triton.autotune([triton.Config({{}}, num_warps=w) for w in (1, 2)], key=[]{options})\n"
    kernels = KERNELS.replace("@triton.jit\ndef plus", f"{tuned}@triton.jit\ndef plus")
    assert judged(program(NEW, *lines, "return y", kernel=kernels)).kind == kind
