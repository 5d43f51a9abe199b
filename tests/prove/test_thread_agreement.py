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
