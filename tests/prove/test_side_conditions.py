"""Each rule of the prover, on a kernel that needs it and on a twin that breaks just its side condition.

The prover runs alone here, so no run can cover for it.
"""

import textwrap

import pytest
from contracts import SPECS, restated

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.spec.problem import Dimension
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.prove.prover import prove
from tfe_trl.verifier.prove.rounding import bound

# Some loops below take one element at a time, and a long row would be rounded too often.
SHORT_SOFTMAX = restated(SPECS["softmax"], domains=SPECS["softmax"].domains | {"N": Dimension(1, 512, 512)})
SETUP = {
    "act_mul": """
        pid = tl.program_id(0)
        lane = tl.arange(0, BLOCK)
        at = pid * BLOCK + lane
        mask = at < N
        g = tl.load(G + at, mask=mask, other=0.0).to(tl.float32)
        u = tl.load(U + at, mask=mask, other=0.0).to(tl.float32)
        y = g * tl.sigmoid(g) * u
    """,
    "smol_norm": """
        row = tl.program_id(0)
        lane = tl.arange(0, BLOCK)
        at = row * H + lane
        mask = lane < H
        x = tl.load(X + at, mask=mask, other=0.0).to(tl.float32)
        w = tl.load(W + lane, mask=mask, other=0.0).to(tl.float32)
        ss = tl.sum(x * x)
    """,
    "softmax": """
        lane = tl.arange(0, BLOCK)
        at = tl.program_id(0) * N + lane
        mask = lane < N
        x = tl.load(X + at, mask=mask, other=-float("inf")).to(tl.float32)
    """,
}
SETUP["layer_norm"] = SETUP["smol_norm"]
RESULT = {
    "layer_norm": "tl.store(Y + at, (x - mean) * tl.rsqrt(m2 / n + eps) * w + tl.load(B + lane, mask), mask=mask)",
    "act_mul": "tl.store(Y + at, y, mask=mask)",
    "smol_norm": "tl.store(Y + at, x * w * tl.rsqrt(ss / H + eps), mask=mask)",
    "softmax": "tl.store(Y + at, y, mask=mask)",
}
HELPERS = """
@triton.jit
def rescaled(m, l, n, k):
    top = tl.maximum(m, n)
    return top, l * tl.exp(m - top) + k * tl.exp(n - top)

@triton.jit
def lopsided(m, l, n, k):
    top = tl.maximum(m, n)
    return top, l * tl.exp(m - top) + k * tl.exp(m - top)

@triton.jit
def welford(na, ma, qa, nb, mb, qb):
    n = na + nb
    share = tl.where(n == 0.0, 0.0, nb / n)
    return n, ma + (mb - ma) * share, qa + qb + (mb - ma) * (mb - ma) * na * share

@triton.jit
def off_when_empty(na, ma, qa, nb, mb, qb):
    n, mean, m2 = welford(na, ma, qa, nb, mb, qb)
    return n, mean + 1024 * tl.maximum(1 - tl.maximum(na, nb), 0.0), m2

@triton.jit
def by_way_of_overflow(na, ma, qa, nb, mb, qb):
    n, mean, m2 = welford(na, ma, qa, nb, mb, qb)
    return n, mean * 2.0**120 * 2.0**-120, m2

@triton.jit
def by_way_of_underflow(na, ma, qa, nb, mb, qb):
    n, mean, m2 = welford(na, ma, qa, nb, mb, qb)
    return n, mean * 2.0**-70 * 2.0**70, m2

@triton.jit
def plus(a, b):
    return a + b

@triton.jit
def hinted_plus(a, b):
    return tl.multiple_of(a + b, 16)

@triton.jit
def unguarded(na, ma, qa, nb, mb, qb):
    n = na + nb
    return n, ma + (mb - ma) * nb / n, qa + qb + (mb - ma) * (mb - ma) * na * nb / n
"""

# The body has one {}, for which the first text is right and the second is not.
TWINS = {
    "a rounded comparison is a guess": (
        "act_mul",
        "y = tl.where({} > 0.0, y + tl.minimum(g, 0.0), y)",
        "g * 2.0",
        "(g + 1024.0) - 1024.0",
    ),
    "a scaled sign must not underflow": (
        "act_mul",
        "y = tl.where(g * {} >= 0.0, y + tl.minimum(g, 0.0), y)",
        "0.5",
        "1e-30",
    ),
    "a test for infinity sees overflow": (
        "act_mul",
        'y = tl.where(tl.exp({}) == float("inf"), 0.0, y)',
        "-tl.abs(g)",
        "g",
    ),
    "an infinity does not hide a NaN": ("act_mul", 'y += tl.exp(-float("inf") + {})', "g", "tl.sqrt(g)"),
    "zero does not hide an overflow": ("act_mul", "y += 0.0 * {}", "g * u", "tl.exp(g)"),
    "a divisor is not zero": ("act_mul", "d = {}\ny = y * d / d", "1.0 + tl.abs(g)", "tl.abs(g)"),
    "an overflow may only saturate": (
        "act_mul",
        "e = tl.exp({})\ny = y * (e / e)",
        "tl.minimum(tl.abs(g), 8.0)",
        "tl.abs(g)",
    ),
    "nothing is rounded below the task's range": (
        "act_mul",
        "y = y.to({}).to(tl.float32)",
        "tl.bfloat16",
        "tl.float16",
    ),
    "an undefined lane is thrown away": (
        "act_mul",
        "z = tl.load(G + at, mask=mask & (lane > 0))\ny += {}",
        "0.0 * tl.where(lane > 0, z, 0.0)",
        "0.0 * z",
    ),
    "an index does not overflow": ("act_mul", "at = at.to({}) * 2 // 2", "tl.int64", "tl.int32"),
    "a tile that is divided is not negative": ("act_mul", "at += (lane + {}) // 8192", "0", "(-2048)"),
    "a divisor is positive": ("act_mul", "at += 0 * (7 // (pid + {}))", "1", "0"),
    "an assumption is a claim": ("act_mul", "tl.assume(N % {} == 0)", "1024", "2048"),
    "divisibility is of each known run": ("act_mul", "at = tl.multiple_of({}, 16)", "at + 0", "at + lane - lane"),
    "contiguity is a claim": ("act_mul", "z = tl.max_contiguous({}, 16)", "at + 1", "at * 1 - lane * 2"),
    "a load of an output needs a barrier": (
        "act_mul",
        "tl.store(Y + at, y, mask=mask)\n{}\ny = tl.load(Y + at, mask=mask)\ntl.debug_barrier()",
        "tl.debug_barrier()",
        "pass",
    ),
    "a load of an output sees the last store": (
        "act_mul",
        "tl.store(Y + at, y, mask=mask)\ntl.debug_barrier()\ntl.store(Y + at, {}, mask=mask & (lane == 5))\n"
        "tl.debug_barrier()\ny = tl.load(Y + at, mask=mask)\ntl.debug_barrier()",
        "y",
        "g",
    ),
    "a store counts unless it is overwritten": (
        "act_mul",
        "tl.store(Y + at, g, mask=mask)\ntl.debug_barrier()\nmask &= {}",
        "pid >= 0",
        "pid != 77",
    ),
    "a loop's work is bounded": ("act_mul", "for i in range({}):\n    y += 0.0 * g", "50", "5000000"),
    "a counter's gain is checked": (
        "act_mul",
        "k = 0\nfor i in range(100):\n    k += {}\nat += k - 100",
        "1",
        "tl.where(i == 70, 0, 1)",
    ),
    "a while loop's trip count is checked": ("act_mul", "k = 0\nwhile k != 100:\n    k += {}", "4", "8"),
    "a gather stays in range": ("act_mul", "y = tl.gather(y, lane, 0) + 0.0 * tl.gather(g, lane {}, 0)", "// 2", "+ 1"),
    "equal terms are not equal floats": (
        "act_mul",
        "a = g * u + 1.0\ny = tl.where(a != {}, g, y)",
        "a",
        "tl.fma(g, u, 1.0)",
    ),
    "nor are their bits": (
        "act_mul",
        "a = (g * u + 1.0).to(tl.int32, bitcast=True)\nat += a - {}",
        "a",
        "tl.fma(g, u, 1.0).to(tl.int32, bitcast=True)",
    ),
    "zero has two signs": (
        "act_mul",
        "a = (0.0 - tl.abs(g)).to(tl.int32, bitcast=True)\nat += a - {}",
        "a",
        "tl.minimum(g, 0.0 - g).to(tl.int32, bitcast=True)",
    ),
    "one comparison may differ from lane to lane": (
        "act_mul",
        "p, q = tl.split(tl.join(g * u + 1.0, tl.fma(g, u, 1.0)) > 0.5)\ny = tl.where(p | ~{}, y, g)",
        "p",
        "q",
    ),
    "infinity does not survive fp8": (
        "act_mul",
        'y += tl.exp(tl.full((BLOCK,), -float("inf"), tl.float32).to({}).to(tl.float32) * 0.001)',
        "tl.bfloat16",
        "tl.float8e4nv",
    ),
    "a subnormal may be flushed": (
        "act_mul",
        "y = tl.where(tl.sqrt(tl.full((BLOCK,), {}, tl.float32)) > 0.0, y, g)",
        "2.0 ** -100",
        "2.0 ** -130",
    ),
    "a hint does not shorten a run to one lane": ("act_mul", "at = tl.max_contiguous(at + 0, {})", "8", "1"),
    "only a guard on the total itself is idle": (
        "softmax",
        "e = tl.exp(x - tl.max(x))\nl = tl.sum(e)\ny = e / tl.where(l {}, 1.0, l)",
        "== 0.0",
        "< 0.001",
    ),
    "two undefined values are two": (
        "act_mul",
        "a, b = tl.load(G + at, mask=lane < 0), tl.load(U + at, mask=lane < 0)\n"
        "y = tl.where((a > 0) | ~(b > 0) | (pid >= {}), y, g)",
        "0",
        "1",
    ),
    "a written zero forgets nothing": (
        "act_mul",
        "z = {}\nfor i in range(9):\n    z = z * 0.0 + y\ny = z",
        "g",
        "tl.exp(g)",
    ),
    "a large index is rounded": (
        "act_mul",
        "f = (tl.arange(0, 2) + {}).to(tl.float32)\ny = tl.where(tl.max(f) > tl.min(f), y, g)",
        "(1 << 20)",
        "(1 << 30)",
    ),
    "a loop's total may stall": (
        "act_mul",
        "z = 16777216.0\nfor i in range(1000):\n    z += 1.0\ny = tl.where({} > 16778000.0, y, g)",
        "u + 3e7",
        "z",
    ),
    "exp underflows in fp32 only": (
        "act_mul",
        "y *= 1 + tl.exp((g * 1e-6 - 300.0).to({})).to(tl.float32)",
        "tl.float32",
        "tl.float64",
    ),
    "a hint on a constant counts in a dead branch": (
        "act_mul",
        "if pid < 0:\n    z = tl.multiple_of(tl.full((), {}, tl.int32), 16)",
        "32",
        "1",
    ),
    "one program ends soon": (
        "act_mul",
        "if pid == 0:\n    for i in range({}):\n        tl.debug_barrier()",
        "1000",
        "1 << 30",
    ),
    "two tests for infinity are one only without overflow": (
        "act_mul",
        "a, b = g * {0}, u * {0}\np = a * b == float('inf')\n"
        "at += p.to(tl.int32) - (a * b == float('inf')).to(tl.int32)",
        "1e9",
        "1e17",
    ),
    "an infinity does not hide an overflow from a test": (
        "act_mul",
        "a, low = g * {}, tl.full((BLOCK,), -float('inf'), tl.float32)\n"
        "p, q = low + (libdevice.mul_rn(a, a) + -1e34) == low, low + tl.fma(a, a, -1e34) == low\n"
        "y = tl.where(q & ~p, g, y)",
        "1e9",
        "1e17",
    ),
    "equal terms may differ in sign": (
        "act_mul",
        "p, q = {}\ny = tl.where(p * q >= 0.0, y, g)",
        "g * u, u * g",
        "tl.fma(g, u, 9.0) - 0.01, (g * u + 9.0) - 0.01",
    ),
    "an overflow is not scaled back into range": (
        "act_mul",
        "z = tl.exp(tl.abs(g))\nfor i in tl.static_range({}):\n    z *= 0.001\ny += 0.0 * libdevice.tanh(z)",
        "2",
        "13",
    ),
    "an unrolled loop does not start past its end": (
        "act_mul",
        "for i in tl.range(pid + 100, {}, 32, loop_unroll_factor=4):\n    y += 1.0",
        "pid + 69",
        "pid + 68",
    ),
    "a pipelined counter has room to run ahead": (
        "act_mul",
        "for i in tl.range(5 << 28, 7 << 28, 1 << 28, num_stages={}):\n    y += 0.0 * tl.load(G + (i >> 28) - 5)",
        "2",
        "8",
    ),
    "no element is added twice": (
        "smol_norm",
        "z = tl.load(X + row * H + lane % H).to(tl.float32)\nss = tl.sum(tl.where(lane < {}, z * z, 0.0))",
        "H",
        "H + 1",
    ),
    "a literal is read to five digits": ("smol_norm", "ss = ss * {} * H", "0.00173612", "0.0017362"),
    "a reduction accumulates in fp32": (
        "smol_norm",
        "ss = tl.sum((x * x).to({})).to(tl.float32)",
        "tl.float32",
        "tl.bfloat16",
    ),
    "a narrow accumulator does not hide behind a product": (
        "smol_norm",
        "acc = tl.zeros((64,), tl.float32)\nfor i in tl.static_range(9):\n"
        "    z = tl.load(X + row * H + i * 64 + tl.arange(0, 64)).to(tl.float32)\n"
        "    acc = ((acc + z * z) * 1.0).to({}).to(tl.float32)\nss = tl.sum(acc)",
        "tl.float32",
        "tl.bfloat16",
    ),
    "an integer combiner does nothing else": (
        "smol_norm",
        "ss = ss * H / tl.reduce(mask.to(tl.int32), 0, {})",
        "plus",
        "hinted_plus",
    ),
    "a scan covers the lanes up to its own": (
        "smol_norm",
        "ss = tl.sum(tl.where(lane == {}, tl.cumsum(x * x, 0), 0.0))",
        "H - 1",
        "H - 2",
    ),
    "a table's slot is written once": (
        "smol_norm",
        "slots = tl.zeros((128,), tl.float32)\nfor i in range(72):\n"
        "    z = tl.load(X + row * H + i * 8 + tl.arange(0, 8)).to(tl.float32)\n"
        "    slots = tl.where(tl.arange(0, 128) == i + {}, tl.sum(z * z), slots)\nss = tl.sum(slots)",
        "56",
        "57",
    ),
    "moments merge without dividing by zero": (
        "layer_norm",
        "n, mean, m2 = tl.reduce((mask.to(tl.float32), x, tl.zeros_like(x)), 0, {})",
        "welford",
        "unguarded",
    ),
    **{
        f"a merge of moments is not {merge}": (
            "layer_norm",
            "n, mean, m2 = tl.reduce((mask.to(tl.float32), x, tl.zeros_like(x)), 0, {})",
            "welford",
            merge,
        )
        for merge in ("off_when_empty", "by_way_of_overflow", "by_way_of_underflow")
    },
    "an empty lane has no mean": (
        "layer_norm",
        "n, mean, m2 = tl.reduce((mask.to(tl.float32), tl.where(mask, x, {}), tl.zeros_like(x)), 0, welford)",
        "0.0",
        "16384.0",
    ),
    "a sum is rescaled whenever the maximum grows": (
        "softmax",
        "m, l = -1e9, 0.0\nfor i in range(N):\n    z = tl.load(X + tl.program_id(0) * N + i).to(tl.float32)\n"
        "    if z > {}:\n        l *= tl.exp(m - z)\n    m = tl.maximum(m, z)\n    l += tl.exp(z - m)\n"
        "y = tl.exp(x - m) / l",
        "m",
        "m + 1.0",
    ),
    "a rescaling follows nothing but the maximum": (
        "softmax",
        "e = tl.exp(x - tl.max(x))\nl, q, a, b = tl.sum(e) * 2.0**90, 0.0, 1.0, 1.0\nfor j in range(2):\n"
        "    top, c, d = tl.maximum(q, -1.0), tl.where(j == 0, 2.0**40, a), tl.where(j == 1, 2.0**40, b)\n"
        "    l *= tl.exp(q - top){}\n    q, a, b = top, c, d\ny = e / (l * tl.exp(q) * 2.0**-90)",
        "",
        " * (c / a) * (b / d)",
    ),
    "a maximum misses no element": (
        "softmax",
        'e = tl.exp(x - tl.max(tl.where(lane != {}, x, -float("inf"))))\ny = e / tl.sum(e)',
        "-1",
        "400",
    ),
    "a maximum takes in no padding": (
        "softmax",
        "e = tl.exp(x - tl.max(tl.where(mask, x, {})))\ny = e / tl.sum(e)",
        "-20000.0",
        "0.0",
    ),
    "a maximum is not rounded": (
        "softmax",
        "e = tl.exp(x - (tl.max(x * 3.0).to({}).to(tl.float32) / 3.0))\ny = e / tl.sum(e)",
        "tl.float32",
        "tl.bfloat16",
    ),
    "finite padding is far enough down": (
        "softmax",
        "z = tl.where(mask, x, {})\ne = tl.exp(z - tl.max(z))\ny = e / tl.sum(e)",
        "-10300.0",
        "-10100.0",
    ),
    "a combiner rescales both sides alike": (
        "softmax",
        "z = tl.where(mask, x, -1e9)\nm, l = tl.reduce((z, mask.to(tl.float32)), 0, {})\ny = tl.exp(z - m) / l",
        "rescaled",
        "lopsided",
    ),
    "two empty lanes may meet in a combiner": (
        "softmax",
        "z = {}\nm, l = tl.reduce((z, mask.to(tl.float32)), 0, rescaled)\ny = tl.exp(z - m) / l",
        "tl.where(mask, x, -1e9)",
        "x",
    ),
}


def attempt(task, body):
    spec = SHORT_SOFTMAX if task == "softmax" else SPECS[task]
    lines = "\n".join([textwrap.dedent(SETUP[task]).strip(), body, RESULT[task]])
    source = f"{HELPERS}\n@triton.jit\n{spec.signature}\n{textwrap.indent(lines, '    ')}\n"
    return prove(translate(read_kernel(Candidate.plain(spec, source))).program, Candidate.plain(spec))


@pytest.mark.parametrize("rule", TWINS)
def test_the_side_condition_decides(rule, monkeypatch):
    monkeypatch.setattr(bound, "refuse_foreign_steps", lambda *_: None)  # which would refuse some twins alike
    task, body, sound, unsound = TWINS[rule]
    proved, refused = attempt(task, body.format(sound)), attempt(task, body.format(unsound))
    assert ([lead.message for lead in proved.leads], proved.unsupported) == ([], None)
    assert refused.leads or refused.unsupported


@pytest.mark.parametrize(
    ("exponent", "small", "large"),
    [
        ("g * {0} - tl.maximum(g * {0}, u)", "3.3", "g * g * 3.3"),
        ("g * 3.3 * 7.7 - tl.maximum({}, u)", "g * 3.3 * 7.7", "(g * 25.0 + 1e10) - 1e10 + g * 0.41"),
    ],
)
def test_what_rounding_leaves_of_a_maximum_may_overflow(exponent, small, large):
    leads = (attempt("act_mul", f"y += 0.0 * tl.exp({exponent.format(x)})").leads for x in (small, large))
    assert [any("overflow" in lead.message for lead in each) for each in leads] == [False, True]


@pytest.mark.parametrize(
    ("start", "step", "is_right"),
    [
        ("tl.abs(g)", "tl.maximum(z, z)", True),
        ("tl.sigmoid(g)", "z * z", False),
        ("tl.sigmoid(g)", "z * z * 0.7", False),
        ("tl.full((), 1.1e308, tl.float64).to(tl.float32)", "z", False),
    ],
)
def test_exponential_terms_and_huge_constants_get_an_answer(start, step, is_right):
    use = "y = tl.where(z >= u, y, y + 0.0)" if is_right else "y *= z"
    result = attempt("act_mul", f"z = {start}\nfor i in tl.static_range(40):\n    z = {step}\n{use}")
    assert (not result.leads and not result.unsupported) == is_right
