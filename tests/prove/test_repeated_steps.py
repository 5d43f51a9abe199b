"""A closed form hides the steps that a loop or a combiner repeats, so they must be ones that it accounts for."""

import pytest
from rounding_frames import attempt

ONLINE = """top, total = -float("inf"), {start}
other = -float("inf")
for first in range(0, N, 128):
    there = first + tl.arange(0, 128)
    chunk = tl.load(X + tl.program_id(0) * N + there, mask=there < N, other=-float("inf")).to(tl.float32)
    new, late = tl.maximum(top, tl.max(chunk)), tl.max(tl.where(there < 128, chunk, -float("inf")))
    total = {kept} + tl.sum(tl.exp(chunk - new))
    top, other = new, tl.maximum(other, late)
y = tl.exp(x - top) / total"""
MERGE = """
@triton.jit
def merge(a, s, b, t):
    new = tl.maximum(a, b)
    return new, s * {} + t * {}
"""
MERGED = "top, total = tl.reduce((x, tl.where(lane < N, 1.0, 0.0)), 0, merge)\ny = tl.exp(x - top) / total"
GUARDED = 'tl.where(top == -float("inf"), {}, tl.exp(top - new))'
RESIDUE = "(new + 2.0**33) - 2.0**33 - new"
WELFORD = """
@triton.jit
def merge(n, mean, spread, other_n, other_mean, other_spread):
    gap, share = other_mean - mean, other_n / tl.maximum(n + other_n, 1.0)
    return {}, mean + gap * share, spread + other_spread + gap * gap * n * share
"""
MOMENTS = """n, mean, spread = tl.reduce((tl.where(live, 1.0, 0.0), {}, tl.zeros_like(x)), 0, merge)
y = (x - mean) * tl.rsqrt(spread / H + eps) * w + b"""


def online(kept, start="0.0"):
    return "softmax", ONLINE.format(kept=kept, start=start)


def merged(law):
    return "softmax", MERGED, MERGE.format(law.replace("top", "a"), law.replace("top", "b"))


def welford(count="n + other_n", mean="x"):
    return "layer_norm", MOMENTS.format(mean), WELFORD.format(count)


def is_proved(*kernel):
    proved = attempt(*kernel)
    return not proved.leads and not proved.unsupported


@pytest.mark.parametrize(
    "kernel",
    [
        online("total * tl.exp(top - new)"),
        online("total * tl.exp2((top - new) * LOG2E)", start="1.0"),
        online("total * " + GUARDED.format("0.0"), start="1.0"),
        online('total * tl.exp(top - tl.where(new == -float("inf"), 0.0, new))'),
        online("tl.where(top < tl.max(chunk), total * tl.exp(top - tl.max(chunk)), total)"),
        merged(GUARDED.format("0.0")),
        welford(),
    ],
)
def test_a_plain_step_is_proved(kernel):
    assert is_proved(*kernel)


@pytest.mark.parametrize(
    "kernel",
    [
        online("total * (tl.exp(top - new) * 1.442695 * 0.6931472)"),
        online("total * tl.exp((top - new) * 2.0**-70 * 2.0**-70 * 2.0**70 * 2.0**70)"),
        online("total * tl.exp2(top * LOG2E - new * LOG2E)"),
        online("total * " + GUARDED.format(RESIDUE), start="1.0"),
        online("tl.where(other < late, total * tl.exp(top - new), total)"),
        merged(GUARDED.format('tl.where(new == -float("inf"), 0.0, ' + RESIDUE + ")")),
        welford(count="(n + other_n) / 3 * 3"),
        welford(mean="tl.where(live, x, (tl.load(W).to(tl.float32) + 2.0**20) - 2.0**20 - tl.load(W).to(tl.float32))"),
    ],
)
def test_a_step_whose_error_the_closed_form_would_hide_is_not(kernel):
    assert not is_proved(*kernel)


EXTRA = """e = tl.exp(x - m)
top, total = tl.full((2,), {first}, tl.float32), tl.full((2,), {start}, tl.float32)
for k in range(100):
    new = tl.maximum(top, {entrant})
    total = total * {factor} + {addend}
    top = new
y = e / tl.sum(e) + 0 * tl.max(total)"""
DECAY = {"first": 0.0, "start": 1.0, "entrant": "tl.where(k > 50, 1e3, 0.0)",
         "factor": "tl.exp(top - new)", "addend": 1.0}
LANE = "tl.zeros((2,), tl.int32) + tl.minimum(k, 1)"


@pytest.mark.parametrize(
    ("change", "is_finite"),
    [
        ({}, True),
        ({"start": 2.9e38, "addend": 2e36, "entrant": "tl.where(k < 99, 0.0, 1000.0)"}, False),
        ({"factor": 'tl.where(top == -float("inf"), 0.0, tl.exp(new - top))', "entrant": "0.5 * k"}, False),
        ({"factor": f"tl.exp(tl.gather(top, {LANE}, 0) - tl.gather(new, {LANE}, 0))"}, False),
    ],
)
def test_a_rescaled_total_must_shrink_by_one_maximum_and_stay_finite_on_the_way(change, is_finite):
    assert is_proved("softmax", EXTRA.format(**DECAY | change)) == is_finite
