"""A total that threads may round differently decides nothing. The prover runs alone."""

import pytest
from rounding_frames import attempt

COMBINERS = """
@triton.jit
def online(ma, la, mb, lb):
    m = tl.maximum(ma, mb)
    return m, la * tl.exp(ma - m) + lb * tl.exp(mb - m)

@triton.jit
def welford(ma, sa, na, mb, sb, nb):
    d, n = mb - ma, na + nb
    share = nb / tl.maximum(n, 1.0)
    return ma + d * share, sa + sb + d * d * na * share, n
"""


@pytest.mark.parametrize("lanes", [2, 4])
@pytest.mark.parametrize(
    "total",
    [
        *("tl.sum(v * 2.0**-100) * 2.0**100", "tl.sum(libdevice.exp(v))"),
        *("tl.sum(v * 0.1)", "tl.sum(v * v)", "tl.maximum(tl.max(v), tl.sum(v * 0.1))"),
        *("tl.reduce((v, ones), 0, online)[1]", "tl.reduce((v, tl.zeros_like(v), ones), 0, welford)[0]"),
    ],
)
@pytest.mark.parametrize(
    ("use", "reason"),
    [
        ("tl.where(s > 1.5, 1.0, 0.0)", "decide differently"),
        ("s * 3 * tl.gather(s, at % BLOCK ^ 8, 0)", "two copies"),
        ("s.to(tl.int32, bitcast=True) >> 31", "the bits"),
    ],
)
def test_threads_need_not_agree_on_a_total(lanes, total, use, reason):
    given = f"v, ones = tl.load(X + tl.arange(0, {lanes})).to(tl.float32), tl.full(({lanes},), 1, tl.float32)\n"
    arithmetic = given + f"s = {total} + tl.zeros_like(x)\ny = tl.sigmoid(x) + 0 * ({use})"
    assert reason in attempt("sigmoid", arithmetic, COMBINERS).unsupported


def test_nor_on_one_of_products_that_only_the_prover_knows():
    total = "tl.sum((tl.arange(0, 2) * 6 - 3 + N % 4096).to(tl.float32) * 0.1)"
    assert "threads" in attempt("sigmoid", f"y = tl.sigmoid(x) + 0 * tl.where({total} > 0, 1, 0)").unsupported


@pytest.mark.parametrize("use", ["tl.where(c > 0, 1.0, 0.0)", "wide * tl.gather(wide, at % BLOCK ^ 8, 0)"])
@pytest.mark.parametrize(("total", "agree"), [("tl.sum(v)", True), ("tl.sum(v * 0.1)", False)])
def test_nor_on_one_that_a_loop_carries(total, agree, use):
    arithmetic = f"""v, c, y = tl.load(X + tl.arange(0, 2)).to(tl.float32), 0.0, tl.sigmoid(x)
for _ in range(100):
    wide = tl.broadcast_to(c, (BLOCK,))
    y = tl.sigmoid(x) + 0 * ({use})
    c += {total}"""
    assert ("threads" not in (attempt("sigmoid", arithmetic).unsupported or "")) == agree


TOTALS = """i = tl.arange(0, 16)
v = tl.load(X + i[:, None] * 2 + tl.arange(0, 2)[None, :]).to(tl.float32)
s, on = tl.sum({}, 1), i[:, None] == i[None, :]
{}
y = tl.sigmoid(x) + 0 * tl.sum(tl.gather(d, i[:, None], 1))"""


@pytest.mark.parametrize(
    "product",
    [
        "d = s[:, None] * s[None, :]",
        "d = tl.fma(s[:, None] * 3, s[None, :], 1.0)",
        "d = tl.where(on, s[:, None] * 2, 1.0) * tl.where(on, s[None, :], 0.0)",
        "w = tl.broadcast_to(s[:, None], (16, 16))\nd = tl.dot(w, w.T, input_precision='ieee')",
        "c, d = s, tl.zeros((16, 16), tl.float32)\nfor _ in range(100):\n    d, c = c[:, None] * s[None, :], s",
        "d = tl.maximum(s, -tl.gather(s, i, 0))[:, None]",
    ],
)
@pytest.mark.parametrize(("member", "agree"), [("v", True), ("v * 0.1", False)])
def test_copies_that_meet_only_in_some_lanes_are_no_square(product, member, agree):
    assert ("two copies" not in (attempt("sigmoid", TOTALS.format(member, product)).unsupported or "")) == agree


@pytest.mark.parametrize("product", ["w * w", "3 * w * w", "w * (w + 3)", "s[:, None] * tl.abs(s)[None, :]"])
def test_a_true_square_of_such_a_total_is_one(product):
    proved = attempt("sigmoid", TOTALS.format("v * 0.1", f"w = tl.broadcast_to(s[:, None], (16, 16))\nd = {product}"))
    assert (proved.leads, proved.unsupported) == ((), None)


PEAKS = """i, k, gone = tl.arange(0, 4)[:, None], tl.arange(0, 4)[None, :], -float("inf")
p, q = tl.load(X + k).to(tl.float32) * 0.1, tl.zeros((4,), tl.float32)
{}
y = tl.sigmoid(x) * (1 + tl.sum(q - q) * 2.0**24)"""


@pytest.mark.parametrize(
    ("maximum", "is_kept"),
    [
        ("q = tl.max(tl.where(k <= i + 1, p, gone), 1)", True),
        ("q = tl.max(tl.where(k <= i + tl.program_id(0), p, gone), 1)", True),
        ("q = tl.maximum(tl.max(tl.where(k <= i, p, gone), 1), tl.max(p * 3))", True),
        ("q = tl.max(tl.where(k <= i, p, gone), 1)", False),
        ("q = tl.maximum(tl.max(tl.where(k <= i, p, gone), 1), tl.max(tl.where(k < i, p * 3, gone), 1))", False),
        ("q = tl.max(tl.where(k >= i, p, gone), 1)", False),
        ("q = tl.max(tl.where(k + tl.program_id(0) <= i + tl.program_id(0), p, gone), 1)", False),
        ("if tl.program_id(0) == 0:\n    q = tl.max(tl.where(k <= i + tl.program_id(0), p, gone), 1)", False),
        ("q = tl.max(tl.load(X + k * i).to(tl.float32) * 0.1, 1)", False),
        ("q = tl.max(tl.load(X + k % 2 + 0 * i).to(tl.float32) * tl.load(X + 1 - k % 2).to(tl.float32), 1)", False),
        ("q += gone\nfor n in range(100):\n    m = tl.load(X + n % 4).to(tl.float32) * 0.1\n"
         "    q = tl.maximum(q, tl.where(n <= tl.arange(0, 4), m, gone))", False),
    ],
)  # fmt: skip
def test_a_maximum_is_one_float_only_if_the_compiler_must_keep_it(maximum, is_kept):
    found = attempt("sigmoid", PEAKS.format(maximum))
    assert found.unsupported is None
    assert ["may cancel" in lead.message for lead in found.leads] == ([] if is_kept else [True])
