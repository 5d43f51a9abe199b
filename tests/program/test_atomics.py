"""Atomics in programs: right totals and maxima, and twins that miscount, race, round or are spoilt by an autotuner."""

import re
from dataclasses import replace

import numpy as np
import pytest
from program.samples import AFFINE, HEAD, NEW, program

from tfe_trl.spec.problem import Dimension, Input, Launch, Module, Output, Problem, TensorRef
from tfe_trl.spec.prompt import prompt
from tfe_trl.terms import build as t
from tfe_trl.terms.term import TermOp
from tfe_trl.verifier import composition
from tfe_trl.verifier.refute.lanewise import FAITHFUL, Arithmetic
from tfe_trl.verifier.refute.totals import extrema, totals

_B, _b, _c = map(t.var, "Bbc")
COLUMNS = Problem(
    "mine@1.0:columns",
    "reduction",
    {"x": Input((_B, t.integer(24)), "f32", -100, 100)},
    {"y": Output((t.integer(24),), "f32", (_c,), t.binder(TermOp.SUM, _b, _B, t.read("x", [_b, _c])))},
    {},
    {},
    {"B": Dimension(1, 512, 40)},
    Launch(("x", "y"), ()),
    Module("def model(x): ...", None, {"x": TensorRef("x")}, {}, TensorRef("y")),
)
ADD = "tl.atomic_add(Y + c, tl.sum(x, 0), c < 24)"
ZEROS = "y = torch.zeros(24, device=x.device)"
LAUNCH = "columns[(triton.cdiv(len(x), 8),)](x, y, len(x))"
BY_ROWS = "tl.atomic_add(Y + c, tl.load(X + row * 24 + c, c < 24), c < 24)"
SUMS = f"""{HEAD}
@triton.jit
def columns(X, Y, n):
    first, c = tl.program_id(0) * 8, tl.arange(0, 32)
    r = first + tl.arange(0, 8)[:, None]
    x = tl.load(X + r * 24 + c, (r < n) & (c < 24), 0.0)
    {ADD}


def forward(x):
    {ZEROS}
    {LAUNCH}
    return y
"""


def told(report):
    return f"{report.kind} {report.message}"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (ADD, "QUICK"),
        ("_ = tl.atomic_add(Y + c + 0 * r, x, (r < n) & (c < 24), sem='relaxed')", "QUICK"),
        (f"for row in range(first, tl.minimum(first + 8, n)): {BY_ROWS}", "QUICK"),
        (f"{ADD.replace('(x,', '(tl.where(r % 2 == 0, x, 0),')}; {ADD.replace('(x,', '(tl.where(r % 2 == 1, x, 0),')}", "QUICK"),
        (f"{ADD}; {ADD}", "MISMATCH"),
        (f"for _ in range(1 + (n == 300)): {ADD}", "MISMATCH At B = 300"),
        (f"if first != 400: {ADD}", "MISMATCH At B = 401"),
        ("tl.atomic_add(Y + c + 0 * r, tl.sum(x, 0) + 0 * r, c + 0 * r < 24)", "MISMATCH"),
        ("tl.atomic_add(Y + c // 2 * 2, tl.sum(x, 0), c < 24)", "MISMATCH"),
        (ADD.replace("c < 24", "c < 25"), "UNSAFE .* out of bounds"),
        (f"{ADD}; tl.atomic_add(X, 0.0)", "UNSAFE .* read-only input"),
        (ADD.replace("tl.sum(x, 0)", "tl.sum(x, 0) + tl.load(X + c, c < 0)"), "UNSAFE .* undefined"),
        (f"if first == 0: tl.store(Y + c, 0.0, c < 24)\n    tl.debug_barrier(); {ADD}", "UNSAFE .* atomically updates y.* race"),
        (f"x += 0 * tl.load(Y + c, c < 24, 0.0); {ADD}", "UNSAFE .* reads y.* race"),
        (f"tl.atomic_add(Y, 1e9); {ADD}; tl.atomic_add(Y, -1e9)", "NUMERICS"),
        (f"tl.atomic_add(Y, tl.sum({ADD}, 0) * 0)", "UNSUPPORTED An atomic whose result is used"),
        (ADD.replace("c < 24", "c < 24, scope='cta'"), "UNSUPPORTED"),
        (f"{ADD}; tl.atomic_add(Y.to(tl.pointer_type(tl.int32)), 1)", "UNSUPPORTED"),
        (f"{ADD}; tl.atomic_max(Y, 0.0)", "UNPROVED .* another kind of access"),
        (f"{ADD}; tl.atomic_xchg(Y, 0.0)", "UNSUPPORTED"),
        (f"for _ in tl.range(1, warp_specialize=True): {ADD}", "UNSUPPORTED An atomic beside"),
    ],
)  # fmt: skip
def test_a_total_has_every_program_trip_and_lane_that_hits_it(judged, monkeypatch, body, verdict):
    if verdict != "QUICK":  # it must not take a run to see that a proof was wrong
        monkeypatch.setattr(composition, "cross_check", lambda *given: None)
    assert re.match(verdict, found := told(judged(SUMS.replace(ADD, body), COLUMNS))), found


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([ZEROS.replace("zeros", "ones"), LAUNCH], "MISMATCH"),
        ([ZEROS, LAUNCH, LAUNCH], "MISMATCH"),
        ([ZEROS, LAUNCH, "y.zero_()", LAUNCH], "QUICK"),
        ([ZEROS.replace("zeros", "empty"), LAUNCH], "UNSUPPORTED .* an earlier step has written"),
        ([ZEROS.replace("zeros", "empty"), LAUNCH, "y = y.clone()"], "UNSAFE .* atomically updates .* undefined"),
        ([ZEROS + ".half()", LAUNCH, "y = y.float()"], "NUMERICS"),
    ],
)
def test_a_total_starts_from_what_earlier_steps_left(judged, lines, verdict):
    source = SUMS.replace(f"{ZEROS}\n    {LAUNCH}", "\n    ".join(lines))
    assert re.match(verdict, found := told(judged(source, COLUMNS))), found


@pytest.mark.parametrize(
    ("options", "passed", "kind"),
    [
        ("", "y", "UNSUPPORTED"),
        ("restore_value=['Y']", "y", "QUICK"),
        ("reset_to_zero=['Y']", "y", "QUICK"),
        ("restore_value=['Y']", "y[:1]", "UNSUPPORTED"),
        ("reset_to_zero=['Y']", "y[:1]", "UNSUPPORTED"),
        ("reset_to_zero=['X', 'Y']", "y", "UNSUPPORTED"),
    ],
)
def test_an_autotuner_must_undo_what_its_trials_add(proved, options, passed, kind):
    tuned = f"@triton.autotune([triton.Config({{}}, num_warps=w) for w in (1, 2)], key=[], {options})\n@triton.jit"
    assert proved(SUMS.replace("@triton.jit", tuned).replace("(x, y,", f"(x, {passed},"), COLUMNS).kind == kind


ONTO_SHIFTS = """@triton.jit
def onto(X, S, Y, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.atomic_add(Y + i, tl.load(X + i, i < n) * tl.load(S + i % 24), i < n)

@triton.jit
def shifts(T, Y):
    tl.store(Y + tl.program_id(0) * 24 + tl.program_id(1), tl.load(T + tl.program_id(1)))
"""


@pytest.mark.parametrize(
    ("decorator", "kind"),
    [("", "QUICK"), ("@triton.autotune([triton.Config({}), triton.Config({}, 2)], [], reset_to_zero=['Y'])\n", "UNSUPPORTED")],
)  # fmt: skip
def test_a_total_may_start_from_stores_which_an_autotuner_must_not_zero(judged, decorator, kind):
    launch = "onto[(triton.cdiv(x.numel(), 64),)](x, self.scale, y, x.numel())"
    lines = NEW, "shifts[(len(x), 24)](self.shift, y)", launch, "return y"
    assert judged(program(*lines, kernel=decorator + ONTO_SHIFTS)).kind == kind


def test_every_term_is_charged_for_every_addition(proved):
    """Each axis alone is short, but together they make too many roundings."""
    source = SUMS.replace(ADD, f"for _ in range(256): {ADD.replace('0),', '0) / 2**18,')}")
    report = proved(source.replace("8),)]", "8), 32, 32)]"), replace(COLUMNS, domains={"B": Dimension(1, 8, 8)}))
    assert report.verdict != "PASS" and "rounded too often" in report.message, report.message


def test_atomics_count_as_much_work(proved):
    busy = "for _ in range(4096): tl.atomic_add(W + 0 * tl.arange(0, 1024), 1.0)\n    "
    source = SUMS.replace("Y, n", "Y, W, n").replace("x, y,", "x, y, x.new_zeros(1),").replace(ADD, busy + ADD)
    report = proved(source, replace(COLUMNS, domains={"B": Dimension(1, 2**20, 40)}))
    assert report.verdict != "PASS" and "work" in report.message, report.message


@pytest.mark.parametrize(("test", "passes"), [("k % 2 == 0", True), ("k % 4 < 2", False), ("(j + k) % 2 == 0", False)])
def test_a_branch_that_skips_every_other_trip_counts_half(proved, test, passes):
    idle = "tl.store(W + first // 8 * 1024 + tl.arange(0, 1024), 0.0, tl.zeros([1024], tl.int1))"
    loops = f"for j in range(350):\n        for k in range(1024):\n            if {test}: {idle}\n    "
    source = SUMS.replace("Y, n", "Y, W, n").replace("x, y,", "x, y, x.new_zeros(1),").replace(ADD, loops + ADD)
    report = proved(source, replace(COLUMNS, domains={"B": Dimension(1, 2**16, 40)}))
    assert (report.verdict == "PASS") == passes and (passes or "work" in report.message), report.message


def test_a_replayed_total_is_rounded_and_flushed_at_each_addition():
    old, addends = np.float32([0, 2048, 0]), [[1e-39, 1e-39], [1, 1], []]
    assert totals(old, addends, "f32", FAITHFUL).tolist() == [0, 2050, 0]
    assert totals(old, addends, "f16", FAITHFUL).tolist() == [0, 2048, 0]
    assert totals(old.astype(float), addends, "f16", Arithmetic(exact=True)).tolist() == [2e-39, 2050, 0]


_X = t.read("x", [_b, _c])
PEAKS = replace(COLUMNS, outputs={"y": replace(COLUMNS.outputs["y"], value=t.binder(TermOp.MAXOF, _b, _B, _X))})
LOWEST = t.neg(t.binder(TermOp.MAXOF, _b, _B, t.neg(_X)))
TROUGHS = replace(COLUMNS, outputs={"y": replace(COLUMNS.outputs["y"], value=LOWEST)})
MAX = "tl.atomic_max(Y + c + 0 * r, x, (r < n) & (c < 24))"
MIN = MAX.replace("max", "min")
BITS = "p, v, m = (Y + c + 0 * r).to(tl.pointer_type(tl.int32)), x.to(tl.int32, bitcast=True), (r < n) & (c < 24); "


@pytest.mark.parametrize(
    ("task", "start", "body", "verdict"),
    [
        (PEAKS, "-math.inf", MAX, "QUICK"),
        (PEAKS, "-1e30", "tl.atomic_max(Y + c, tl.max(tl.where(r < n, x, -1e30), 0), c < 24)", "QUICK"),
        (PEAKS, "-math.inf", f"{MAX}; {MAX}", "QUICK"),
        (TROUGHS, "math.inf", MIN, "QUICK"),
        (PEAKS, "0.0", MAX, "MISMATCH"),
        (TROUGHS, "0.0", MIN, "MISMATCH"),
        (PEAKS, "-math.inf", "tl.atomic_max(Y + c, tl.max(x, 0), c < 24)", "MISMATCH"),  # its padding takes part
        (PEAKS, "math.inf", MIN, "MISMATCH"),
        (PEAKS, "-math.inf", MAX.replace("(r < n)", "(r < n) & (r != 1)"), "MISMATCH"),
        (PEAKS, "-math.inf", MAX.replace("24", "25"), "UNSAFE .* out of bounds"),
        (PEAKS, "-math.inf", f"{MAX}; tl.atomic_min(Y, 1e9)", "UNPROVED .* another kind of access"),
        (PEAKS, "-math.inf", f"tl.store(Y + first, -1e30, first < 24); {MAX}", "UN(SAFE|PROVED) .*(race|access)"),
        (PEAKS, "-math.inf", f"{MAX}; tl.atomic_max(Y, float('nan'))", "UNPROVED .* NaN"),
        (PEAKS, "math.nan", MAX, "UN(PROVED|SUPPORTED)"),
        (PEAKS, "-math.inf", f"{MAX}; tl.atomic_max(Y + c, tl.load(X + c, c < 0), c < 24)", "UNSAFE .* undefined"),
        (PEAKS, "-math.inf", f"tl.atomic_max(Y, tl.max({MAX}))", "UNSUPPORTED An atomic whose result is used"),
        (PEAKS, "-math.inf", MAX.replace("24))", "24), scope='cta')"), "UNSUPPORTED"),
        (PEAKS, "-math.inf", f"{BITS}tl.atomic_max(p, v, m)", "UNSUPPORTED .* only in fp32"),
    ],
)  # fmt: skip
def test_an_extremum_has_its_start_and_every_lane_that_hits_it(judged, monkeypatch, task, start, body, verdict):
    if verdict != "QUICK":
        monkeypatch.setattr(composition, "cross_check", lambda *given: None)
    source = SUMS.replace(ADD, body).replace("torch.zeros(24,", f"torch.full((24,), {start},")
    assert re.match(verdict, found := told(judged(source, task))), found


BY_HAND = (
    "y, m = Y + c + 0 * r, (r < n) & (c < 24); v = x.to(tl.int32, bitcast=True); u = x.to(tl.uint32, bitcast=True)"
    "; p, q = y.to(tl.pointer_type(tl.int32)), y.to(tl.pointer_type(tl.uint32)); low = (u >> 31) != 0"
    "; high = low ^ True; tl.atomic_max(p, v, m & high); tl.atomic_min(q, u, m & low)"
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("31", "30"),
        ("!= 0", "== 0"),
        ("!= 0", "!= 1"),
        ("^ True", "^ False"),
        ("m & low", "(c < 9) & low"),
        ("min(q, u", "max(q, u"),
        ("min(q, u", "min(p, v"),
        ("u = x.", "u = (-x)."),
        ("(u >> 31)", "((-x).to(tl.uint32, bitcast=True) >> 31)"),
        ("), y.to", "), (y + 0 * r).to"),
    ],
)
def test_two_integer_atomics_are_a_maximum_only_if_they_split_one_float_by_its_sign(proved, old, new):
    source = SUMS.replace(ADD, BY_HAND.replace(old, new)).replace("torch.zeros(24,", "torch.full((24,), -math.inf,")
    assert proved(source, PEAKS).kind == ("UNSUPPORTED" if old else "QUICK")


def test_a_replayed_extremum_tells_the_zeros_apart_and_keeps_subnormals():
    old, entrants = np.float32([-0.0, 0.0, 0, 5]), [[0.0], [-0.0], [1e-39], []]
    assert extrema(old, entrants, is_least=False).tobytes() == np.float32([0, 0, 1e-39, 5]).tobytes()
    assert extrema(old, entrants, is_least=True).tobytes() == np.float32([-0.0, -0.0, 0, 5]).tobytes()


def test_the_prompt_of_a_program_allows_just_that_atomic():
    refused = re.search("Refused: (.*?);", prompt(AFFINE))[1].split(", ")
    assert "tl.atomic_add" in prompt(AFFINE) and "other atomics" in refused and "tl.atomic_*" not in refused
