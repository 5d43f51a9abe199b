"""Each kind of fault is found, and its nearest harmless neighbour is let be."""

import json

import pytest
from contracts import SPECS

from tfe_trl.spec.solution import Candidate
from tfe_trl.verifier.leads import Attempt
from tfe_trl.verifier.refute.search import refute

SPEC = SPECS["smol_norm"]
GAVE_UP = Attempt(unsupported="no proof was tried")
LOAD = """
row = tl.program_id(0)
cols = tl.arange(0, BLOCK)
live = cols < H
at = row * H + cols
x = tl.load(X + at, mask=live, other=0.0).to(tl.float32)
w = tl.load(W + cols, mask=live, other=0.0).to(tl.float32)
loose = tl.load(X + at, mask=live).to(tl.float32)
y = x * tl.rsqrt(tl.sum(x * x) / H + eps) * w
"""
STORE = "\ntl.store(Y + at, y, mask=live)"

WRONG = [
    ("out_of_bounds", "tl.load(X + at - 1, mask=live)"),
    ("out_of_bounds", "tl.load(X + row * (H * 64) // 64)"),
    ("out_of_bounds", "tl.load(tl.where(live, X, W) + cols)"),
    ("out_of_bounds", "tl.load((W + (H - 2)).to(tl.pointer_type(tl.int64)))"),
    ("misaligned", "tl.load((X + 1).to(tl.pointer_type(tl.int32)))"),
    ("input_written", "tl.store(W + cols, w, mask=live)"),
    ("arithmetic", "y = tl.where(live, y, (5 // row).to(tl.float32))"),
    ("arithmetic", "y = tl.where(live, y, (1 << cols).to(tl.float32))"),
    ("arithmetic", "y = tl.where(live, y, (x * 1e6).to(tl.int32).to(tl.float32))"),
    ("endless", "for k in range(0, 4, row):\n    y += 0.0"),
    ("endless", "for k in range(row, 2147483647, 1 << 30):\n    y += 0.0"),
    ("endless", "k = row\nn = 0.0\nwhile k < 9:\n    k = (k + 1) % 7\n    n += 1.0\ny += 0.0 * n"),
    ("endless", "k = row\nwhile k < 9:\n    y += 0.0\n    k -= 1"),
    ("too_much_work", "for k in range(9000):\n    y += 0.0"),
    ("too_much_work", "for i in range(900):\n    for j in range(900):\n        y += 0.0"),
    ("too_much_work", "for k in range(10000000):\n    y += 0.0"),
    ("too_much_work", "k = row\nwhile k < 10000000:\n    y += 0.0\n    k += 1"),
    ("race", "tl.store(Y + at, x, mask=live)"),
    ("race", "tl.store(Y + row * H + cols // 2, y)\ntl.debug_barrier()"),
    (
        "race",
        "tl.store(Y + at, y, mask=live)\ny = tl.load(Y + at, mask=live, other=0.0).to(tl.float32)\ntl.debug_barrier()",
    ),
    ("race", "tl.store(Y, 0.0)\ntl.debug_barrier()"),
    ("undefined", "y += 0.0 * tl.sum(loose)"),
    ("undefined", "y += 0.0 * tl.load(Y + at, mask=live, other=0.0)\ntl.debug_barrier()"),
    ("undefined", "tl.load(X + cols % H, mask=loose > 0.0)"),
    ("undefined", "tl.load(X + (loose > 0.0).to(tl.int32))"),
    ("undefined", "if tl.max(loose) > 1e9:\n    y += 1.0"),
    ("false_hint", "tl.assume(row < 1000)"),
    ("false_hint", "at = tl.multiple_of(row * H, 128) + cols"),
    ("false_hint", "tl.load(tl.multiple_of(W + cols, 32), mask=live)"),
    ("false_hint", "tl.load(W + tl.max_contiguous(cols % H, 128))"),
    ("false_hint", "tl.load(W + tl.max_constancy(cols // 4, 8))"),
    ("unwritten", "live = live & (cols != 77)"),
    ("unwritten", "if (row > 60000) & (tl.num_programs(0) - row == 1):\n    return"),
    ("unwritten", "if tl.max(x) > 1000.0:\n    return"),
    ("wrong_value", "y = y * 1.00002"),
    ("wrong_value", "y = y + 1e-14"),
    ("wrong_value", "y = tl.where(x == 1232.0, 0.0, y)"),
    ("wrong_value", "y = tl.where(x * 0.5 == 616.0, 0.0, y)"),
    ("wrong_value", "y = tl.where(tl.abs(tl.sum(x) / H - 37.0) < 0.01, 0.0, y)"),
    ("inaccurate", "y = (y + 1e30) - 1e30"),
    ("inaccurate", "y = y.to(tl.float8e5).to(tl.float32)"),
    ("inaccurate", "y = y * tl.exp(x) / tl.exp(x)"),
    ("inaccurate", "y = y * (tl.exp2(0.0 * x - 127.0) * 2.0**127)"),
    ("inaccurate", "y = y * (libdevice.div_rn(0.0 * x + 2.0**-100, 2.0**27) * 2.0**127)"),
    ("inaccurate", "y = y * (tl.sqrt(0.0 * x + 2.0**-128) * 2.0**64)"),
    ("inaccurate", "t = x * 0.1\ny = y + (t - t) * 1e9"),
]

RIGHT = [
    "y += 0.0 * tl.sum(tl.where(live, loose, 0.0))",
    "tl.load(X + at, mask=live & (loose > 0.0))",
    "tl.load(X - 1 + cols * 0, mask=cols < 0)",
    "tl.store(Y + at, y, mask=live)\ntl.debug_barrier()\ny = tl.load(Y + at, mask=live, other=0.0).to(tl.float32)\n"
    "tl.debug_barrier()",
    "tl.load(tl.multiple_of(W + cols, 16), mask=live)",
    "at = tl.max_contiguous(tl.multiple_of(row * H + cols, 64), BLOCK)",
    "tl.load(W + tl.max_contiguous(cols % H, 64) + tl.max_constancy(cols // 1024, 8))",
    "y = y * 0.1 * 10.0",
    "y = y * 1.0000075",
    "y = y + 8e-16",
    "y = x * w * tl.rsqrt(tl.sum(x * x) * 0.0017361 + eps)",
    "y = x * w * tl.rsqrt(tl.sum(x * x) * (1.0 / H) + 1e-5)",
    "y = y * 1.4426950408889634 * 0.6931471805599453",
    "y = tl.where(eps == 1e-5, y, 0.0)",
    "y = (y.to(tl.int32, bitcast=True) ^ 0).to(tl.float32, bitcast=True)",
    "y = y + tl.exp(-250.0 + 0.0 * x) * 1e38 * 1e38 * 1e38",
    "y = (x * tl.rsqrt(tl.sum(x * x) / H + eps).to(tl.bfloat16)).to(tl.bfloat16) * w.to(tl.bfloat16)",
    "y = y * (tl.exp(0.0 * x - 127.0 * 0.6931471805599453) * 2.0**127)",
    "y = y * ((0.0 * x + 2.0**-100) / 2.0**27 * 2.0**127)",
    "t = libdevice.mul_rn(x, 0.1)\ny = y + (t - t) * 1e9",
    "for k in range(200):\n    y += 0.0",
    "if row == 4098:\n    for k in range(9000):\n        y += 0.0",
    "k = row % 5\nwhile k < 9:\n    k += 1",
]


@pytest.mark.parametrize(("fault", "change"), WRONG)
def test_a_fault_is_found(compiled, fault, change):
    outcome = refute(compiled(SPEC, LOAD + change + STORE)[1], Candidate.plain(SPEC), GAVE_UP)
    assert outcome.counterexample["fault"] == fault
    kinds = {"too_much_work": "INVALID", "unwritten": "MISMATCH", "wrong_value": "MISMATCH", "inaccurate": "NUMERICS"}
    assert outcome.kind == kinds.get(fault, "UNSAFE")
    assert eval(outcome.holds_when, {}, outcome.counterexample["shape"])
    assert json.loads(json.dumps(outcome.counterexample, allow_nan=False)) == outcome.counterexample


@pytest.mark.parametrize("change", RIGHT)
def test_a_right_kernel_is_not_accused(compiled, change):
    assert refute(compiled(SPEC, LOAD + change + STORE)[1], Candidate.plain(SPEC), GAVE_UP) is None


def test_the_position_is_that_of_the_faulting_op(compiled):
    _, program = compiled(SPEC, LOAD + "tl.assume(row < 0)" + STORE)
    assert list(program.walk())[refute(program, Candidate.plain(SPEC), GAVE_UP).position].name == "assume"


@pytest.mark.parametrize(("shift", "kind"), [(0, None), (1, "MISMATCH")])
def test_a_copy_in_bytes_is_put_back_together(compiled, shift, kind):
    body = f"""
    row = tl.program_id(0)
    source = (W + tl.load(IDS + row) * H).to(tl.pointer_type(tl.int8))
    lanes = tl.arange(0, 2 * BLOCK)
    data = tl.load(source + (lanes ^ {2 * shift}), mask=lanes < 2 * H, other=0)
    tl.store((Y + row * H).to(tl.pointer_type(tl.int8)) + lanes, data, mask=lanes < 2 * H)
    """
    outcome = refute(compiled(SPECS["embed"], body)[1], Candidate.plain(SPECS["embed"]), GAVE_UP)
    assert (outcome and outcome.kind) == kind
