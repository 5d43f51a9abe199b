"""The rounding bound: spellings that it must allow, and their neighbours that it must refuse. The prover runs alone."""

from dataclasses import replace

import pytest
from node_contracts import attention, capped, changed
from rounding_frames import ATTENTION, FRAMES, ONLINE, attempt, source_of, translated

from tfe_trl.verifier.engine import judge

CENTRED = "d = tl.where(live, x - {}, 0.0)\ny = d * tl.rsqrt(tl.sum(d * d) / H + eps) * w + b"
CENTRED_SUM = CENTRED.format("tl.sum(s) / H").replace("x - ", "s - ")
NORMED = "s = {}\ny = s * tl.rsqrt(tl.sum(s * s) / H + eps) * (1 + w)"
RSTD = "r = tl.rsqrt(tl.sum(x * x) / H + eps)\n"
SIGMOID_OF = "y = x * u / (1 + tl.exp(-{}))"
CLAMPED_TANH = "e = tl.exp(2 * tl.clamp(z, -{0}, {0}))\ny = 0.5 * x * (1 + (e - 1) / (e + 1))"
LINEAR_GELU = "g = {}\ny = 0.5 * g * (1 + libdevice.tanh(0.7978845608 * (g + 0.044715 * g * g * g)))"
TWO_DOTS = """h = tl.zeros_like(y)
for start in range(0, K, BLOCK_K):
    x = tl.load(X + m * K + start + k[None, :], mask=m < M, other=0.0)
    w = tl.load(W + n * K + start + k[:, None])
    {}
""" + LINEAR_GELU.format("bf16(y + b)").replace("0.5 * g", "0.5 * bf16(h + tl.load(B + n).to(tl.float32))")
WEIGHTS = "e = tl.exp(x - m)\n"
IN_BASE_TWO = ONLINE.replace("tl.exp(", "tl.exp2(").replace("* scale", "* (scale * LOG2E)")
LATE_SCALE = ONLINE.replace(" * scale", "").replace("tl.exp(", "tl.exp2(").replace("s - new", "(s - new) * c")
LATE_SCALE = "c = scale * LOG2E\n" + LATE_SCALE
SCALED_QUERIES = "tl.dot((q * (scale * LOG2E)).to(q.dtype), k)"
FUSED = "tl.exp(tl.fma(tl.dot(q, k), scale, -new))"
IN_HALVES = "tl.exp((tl.dot(tl.where(d < 64, q, 0.0), k) + tl.dot(tl.where(d < 64, 0.0, q), k)) * scale - new)"
CAPPED = "z = tl.dot(q, k) * scale / 50\n" + ONLINE.replace("tl.dot(q, k) * scale", "50 * {}")
CONSTANT_DOT = """one = tl.clamp(tl.load(V + d).to(tl.float32), 1.0, 1.0)
p = tl.sum(bf16(1.00390625 + 0 * one) * one, 1, keep_dims=True) / 128.5
"""
TWO_MEANS = """d, e = tl.where(live, x - tl.sum(x) / H, 0.0), tl.where(live, x - tl.sum(x) * (1 / H), 0.0)
s = tl.sqrt(tl.sum(d * d) / H + eps)
"""
AS_IF_A_DOT = """y, t = acc / total, tl.arange(0, 4)[None, None, :]
sign = tl.where(t < 2, 1.0, -1.0)
again = tl.where(tl.load(V) > 0, tl.where(t <= 1, 1.0, -1.0), tl.where(t // 2 == 0, 1.0, -1.0))
"""
OTHER_FACTORS = """s = tl.dot(q, tl.load(K + ((M - 1) * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d.T + 0 * d))
s, y = s * scale, acc / total
m = tl.max(s, 1, keep_dims=True)
u, v = tl.exp(tl.load(V).to(tl.float32) / 4096), tl.exp(tl.load(V + 1).to(tl.float32) / 4096)
g = (1 + tl.sigmoid(s * u / u * 0.5 - m * 0.5)) / (1 + tl.sigmoid(s * v / v * 0.5 - m * 0.5))
y = tl.where(first + 2 * BLOCK_M < M, y / g, y)"""
INFLATED = "(p * tl.exp(tl.minimum(tl.exp(3 + 0 * p), 0.0)) / 32768).to(v.dtype), v) * 32768"
PATCHED = """z = tl.dot(q, k) * 2
a, b = tl.where(head < 16, z * 0.5, 0.0), tl.where(head < 16, 0.0, z * 0.5)
s, s2 = tl.where(seen, (z + a) - a, -float("inf")), tl.where(seen, (z + b) - b, -float("inf"))
new = tl.maximum(top, tl.max(s, 1, keep_dims=True))
keep = tl.exp((top - new) * (scale * 0.5))
total = total * keep + tl.sum(tl.exp((s - new) * (scale * 0.5)), 1, keep_dims=True)
acc = acc * keep + tl.dot(tl.exp((s2 - new) * (scale * 0.5)).to(v.dtype), v)"""
TWO_SCORES = """k = tl.load(K + ((M - 1) * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d).to(tl.float32)
q, y = q.to(tl.float32), acc / total
e = tl.sum(bf16(q * 1.00390625) * k, 1, keep_dims=True) / 1.00390625 - tl.sum(q * k, 1, keep_dims=True)
y = tl.where(first + 2 * BLOCK_M < M, y * tl.exp(-tl.minimum(tl.abs(e * 2.0**-17), 4.0)), y)"""
CHAINED = """t, g = tl.arange(0, 4)[None, :], 1 / total
one = tl.clamp(tl.load(Q).to(tl.float32), 1.0, 1.0)
sign, again = tl.where(t < 2, 1.0, -1.0), tl.where(t // 2 == 0, 1.0, -1.0)
for _ in tl.static_range(8):
    g = tl.sum(bf16(one * 257) * (g * sign * again), 1, keep_dims=True) / 1028
y = acc * g"""
TWO_PASSES = """c, total, acc = scale * LOG2E, tl.zeros_like(total), tl.zeros_like(acc)
late = tl.full((BLOCK_M, 1), -float("inf"), tl.float32)
for start in range(0, tl.minimum(first + BLOCK_M, M), BLOCK_N):
    j = start + tl.arange(0, BLOCK_N)[:, None]
    k = tl.load(K + (j * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d, mask=j < M, other=0.0).T
    s = tl.where(j.T <= i, tl.dot(q, k), -float("inf"))
    new = tl.maximum(late, tl.max(s, 1, keep_dims=True))
    total = total * tl.exp2((late - new) * c) + tl.sum(tl.exp2({0}), 1, keep_dims=True)
    late = new
for start in range(0, tl.minimum(first + BLOCK_M, M), BLOCK_N):
    j = start + tl.arange(0, BLOCK_N)[:, None]
    there = (j * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d
    k, v = tl.load(K + there, mask=j < M, other=0.0).T, tl.load(V + there, mask=j < M, other=0.0)
    s, new = tl.where(j.T <= i, tl.dot(q, k), -float("inf")), late
    acc += tl.dot(tl.exp2({0}).to(v.dtype), v)
y = acc / total"""
DEAD_ARM = """z = x + 4096 * ((x + 2.0**20) - 2.0**20 - x)
c = z > 20
y = tl.where(c & (at == 7654321), tl.where(c, 1.0, tl.sigmoid(z)), tl.sigmoid(x))"""
SCALED_DOWN = "(p * tl.where(start == 0, 2.0**-11, 1.0)).to(v.dtype), v) * tl.where(start == 0, 2.0**11, 1.0)"
TWICE = "(p / 2).to(v.dtype), v) + tl.dot((p * 0.5).to(v.dtype), v)"
BY_LANE = """d, e = tl.where(live, x - tl.sum(x) / H, 0.0), tl.where(live, x - tl.sum(x * (1 / H)), 0.0)
v = tl.where(tl.arange(0, 16) < 8, tl.sum(d * d), tl.sum(e * e)) / H + eps
y = (d * w + b * (tl.sum(tl.sqrt(v)) / 16)) * (tl.sum(tl.rsqrt(v)) / 16)"""
LAST_SCORE = """k = tl.load(K + ((M - 1) * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d).to(tl.float32)
products, y, t = q.to(tl.float32) * k, acc / total, tl.arange(0, 16)[None, :]
a = tl.sum(products, 1, keep_dims=True)
b = tl.sum(tl.where(d < 64, products, 0.0), 1, keep_dims=True) + tl.sum(tl.where(d < 64, 0.0, products), 1)[:, None]
{}
y = tl.where(first + 2 * BLOCK_M < M, y * g, y)"""
SWAPPED = "g = (1 + 99 * tl.sigmoid((a + 0 * b) * scale)) / (1 + 99 * tl.sigmoid((b + 0 * a) * scale))"
TWO_LANES = """h = 1 + 99 * tl.sigmoid(tl.where(t < 8, a, b) * scale)
g = (tl.sum(tl.where(t == 0, h, 0.0), 1) / tl.sum(tl.where(t == 9, h, 0.0), 1))[:, None]"""
BY_FACTORS = BY_LANE.replace("tl.where(tl.arange(0, 16) < 8, tl.sum(d * d), tl.sum(e * e))", "({})").format(
    "tl.sum(d * d) * tl.where(tl.arange(0, 2) < 1, 1.0, 0.0) + tl.sum(e * e) * tl.where(tl.arange(0, 2) < 1, 0.0, 1.0)"
).replace("/ 16", "/ 2")
BY_SIGNS = PATCHED.replace("tl.where(head < 16, z * 0.5, 0.0)", "tl.dot(q, k) * 0.5")
BY_SIGNS = BY_SIGNS.replace("tl.where(head < 16, 0.0, z * 0.5)", "tl.dot(-q, k) * 0.5")
TWO_SPELLINGS = """{}
new = tl.maximum(top, tl.max(tl.where(seen, s, -float("inf")), 1, keep_dims=True))
keep = tl.exp(top - new)
total = total * keep + tl.sum(tl.where(seen, tl.exp(s - new), 0.0), 1, keep_dims=True)
acc = acc * keep + tl.dot(tl.where(seen, tl.exp(other - new), 0.0).to(v.dtype), v)"""
DISGUISED = """z = tl.dot(q, k) * scale
s, other = z{0}, tl.gather(z, tl.arange(0, BLOCK_N)[None, :] + 0 * i, 1){0}"""
REORDERED = """qs = Q + (i * HEADS + head) * D + tl.zeros((1, 16), tl.int32)
ks = K + (j.T * KV_HEADS + head // (HEADS // KV_HEADS)) * D + tl.zeros((16, 1), tl.int32)
a = tl.dot(tl.load(qs, i < M, 0.0), tl.load(ks, j.T < M, 0.0)) * 0.0625
b = tl.dot(tl.load(qs + 1, i < M, 0.0), tl.load(ks + 1, j.T < M, 0.0)) * 0.0625
z = tl.dot(tl.where(d >= 2, q, 0.0), k) * 2 * 0.5
s, other = z + a + b, z + {}"""
LATE = TWO_SPELLINGS.replace("(top - new)", "((top - new) * scale)").replace("(s - new)", "((s - new) * scale)")
LATE = LATE.replace("(other - new)", "((other - new) * scale)")
AMPLIFIED = """e, a = tl.exp(x - m), tl.load(X + tl.program_id(0) * N).to(tl.float32)
b = tl.load(X + tl.program_id(0) * N + 1, N > 1, 0.0).to(tl.float32)
near_one = {}
y = e / tl.sum(e) * tl.exp(tl.clamp((near_one - 1) * b * 0.25, -4.0, 4.0))"""
MORE_CUBED = LINEAR_GELU.format("y + b").replace("g * g * g", "(g * g * g + {})")
NEAR_ONE = "tl.exp(tl.clamp(tl.maximum(a, a * 41 * (1 / 41)) - a, -0.002, 0.002))"
FIRST = "e, a = tl.exp(x - m), tl.load(X + tl.program_id(0) * N).to(tl.float32)\ny = e / tl.sum(e)\n"
TWO_BASES = """t = tl.maximum(a - m, -40.0)
l = tl.log(tl.exp2(t * 1.4427) * tl.exp(-t))
y *= tl.exp(tl.maximum((tl.maximum(l, -1.0) + 4) * 256, 0.5) - 1024)"""
SUNK = """s = tl.load(S + head).to(tl.float32)
n = tl.maximum(top, s)
y = acc * tl.exp(top - n) / (total * tl.exp(top - n) + tl.exp(s - n))
"""
BORROWED = """n, t = s * 16, tl.clamp(s * 0.5, 0.0, 64.0)
for _ in range(60):
    n += s * 2.0**-20
n = tl.where(tl.load(Q) > 0, n - (s * 15 + s * (60 * 2.0**-20)), s * 2 - s * 0.5 * 2)
y /= tl.maximum(tl.exp(-tl.clamp(n * 0.5, 0.0, 64.0)) * tl.exp(t * 0.5 + t * 0.5), 1.0)"""
NO_WEIGHT = """r = tl.exp(tl.clamp(tl.maximum(s * 1.0000003576278687, -1e5) - s - s * (6 * 2.0**-24), -0.004, 0.004))
r = tl.minimum((tl.maximum(r, 0.5) * 7 + 0 * tl.load(V).to(tl.float32)) - 6, 1.0)
y *= r * r * r"""
IN_STAGES = """t = tl.clamp(x, -1.0, 1.0)
r = tl.exp(t) * tl.exp(-t)
back = tl.exp((tl.log(tl.clamp(r, 0.75, 1.25)) + 2) * -32)
for _ in tl.static_range(4):
    r = tl.exp((tl.log(tl.clamp(r, 0.75, 1.25)) + 2) * 32) * back
y = tl.sigmoid(x) * r"""
DRIFTED = """
c = tl.where(b > 0, 2.0**-24, (0 * n.to(tl.float32) + 2.0**-25) * 2)
r = tl.zeros_like(c) + 1
for _ in range(32768):
    r += c
y *= tl.exp(r * 64 + 0 * g) * tl.exp(tl.full((1, 1), -64.125, tl.float32))"""
THROUGH_A_LOG = """again, r = tl.log(tl.exp(x)), (0 * x + 1) * 41 * (1 / 41)
for _ in tl.static_range(6):
    r = tl.exp(again * (1 + tl.log(tl.clamp(r, 0.5, 2.0)) * 0.25)) * tl.exp(-x)
y = tl.where((x > 32.0) & (x < 60.0), tl.sigmoid(x) * r, tl.sigmoid(x))"""
NESTED_CHOICE = """l = tl.log((0 * x + 1) * 41 * (1 / 41))
l = tl.where((x > 774) & (x < 778), tl.where(x > 0, l, -l), 0.0)
y = tl.sigmoid(x) * ((l + 2.0**-17) * 2.0**17)"""
COMPOUNDED = """
c = tl.where(b > 0, (0 * n.to(tl.float32) + 2.0**-23) + 2.0**-24, (0 * n.to(tl.float32) + 2.0**-24) * 3)
r = tl.zeros_like(c) + 1.625
for _ in range(2097152):
    r += c
r *= 0.5
for _ in tl.static_range(8):
    r *= r
y = tl.where((b > 774) & (b < 778), y * tl.clamp(1 + (r * 2.0**-24 - 2.0**-24), 0.5, 2.0), y)"""
FAR_SUBJECT = """v = {}
c = v < -60 * 2.0**-55
y = tl.where(c, tl.where(c, 0.0, tl.sigmoid(v * 2.0**55)), tl.sigmoid(x))"""
NOISY = "n, rare = x + 4096 * ((x + 2.0**20) - 2.0**20 - x), at == 7654321\n"
HALF_DEAD = """v = tl.where(rare, n, x)
c = v > 13
y = tl.where(c | ~rare, tl.where(c, 1.0, tl.sigmoid(v)), tl.sigmoid(x))"""
WINDOW = """s = tl.sigmoid(x)
n = (s + 2.0**23) - 2.0**23
c = (n > 0.999999) & (n < 1.000001)
y = tl.where(c & (at == 7654321), tl.where(c, 1.0, n), s)"""
STOOD_FOR = """s, a = tl.sigmoid(x), tl.clamp(x, -0.125, 0.125)
good, n = s * (((a + 0.75) - a) / 0.75), s * (((x + 0.75) - x) / 0.75)
y = tl.where((n > 1.333332) & (n < 1.3333346666666666), 1.3333333333333333, good)"""
OF_AN_INDEX = """t = (at % 64).to(tl.float32)
s, c, a = tl.sigmoid(t), 1.5 * 2.0**-18, tl.clamp(t, -2.0**-20, 2.0**-20)
good, n = s * (((a + c) - a) / c), s * (((t + c) - t) / c)
g = tl.where(at == 7654321, tl.where((n > 1.333332) & (n < 1.3333346666666666), 4 / 3, good), s)
y = tl.sigmoid(x) * (g * (1 + tl.exp(-t)))"""
NARROWED = """n = (0 * tl.sigmoid(x) + 1.4375) * 2.0**-100 * 2.0**-49 * 2.0**100 * 2.0**49 / 1.4375
c = tl.abs(n) < 0.71875
s = tl.where(at == 7654321, tl.where(c, n, 0.0), tl.exp(x))
p = -(s * -s)
for _ in tl.static_range(94):
    p *= s
y = tl.sigmoid(x) * tl.where(at == 7654321, tl.where(c, tl.where(tl.abs(s) < 2.0**-10, p, 0.0), 1.0), 1.0)"""
PAST = "z = x * 0.75 / 0.75\ny = tl.where({0} > {1}, {0}, libdevice.log1p(tl.exp({0})))"
SIGN_OF_NAN = """n = x + x * 2.0**120 * tl.where(x == 776.0, 0.0, 1.0)
y = tl.where((x > 0) & ~(n > 0), 1000.0, tl.sigmoid(x))"""
LOG_NEAR_ONE = """a = tl.where(x == 776.0, 1 + 2.0**-12, 2.0)
y = tl.where(libdevice.fast_log2f(a) < 0.000352, 1000.0, tl.sigmoid(x))"""
HIDDEN_WINDOW = """s = tl.where((x > 11) & (x < 19), -x, x)
y = tl.where(x > 20, 1.0, tl.sigmoid(tl.minimum(s, 80.0)))"""
BESIDE = "y = tl.sigmoid(x) + tl.where({}, 0 * tl.exp({}), 0.0)"
OF_TWO_THREADS = """p = tl.zeros((32,), tl.float32)
for i in range(0, H, 32):
    v = tl.load(X + tl.program_id(0) * H + i + tl.arange(0, 32)).to(tl.float32)
    p += v * v
r = tl.rsqrt(tl.sum(p * (1 / H)) + eps) + tl.zeros_like(x)
y = (8 * bf16(x * r) - 7 * bf16(x * tl.gather(r, lane ^ 128, 0))) * w"""
GROWN_BY_UNDERFLOW = """k = (0 * x + 2.0**-100) * 2.0**-49
for _ in tl.static_range(15):
    k *= 0.5625
k = k * 2.0**100 * 2.0**49
for _ in tl.static_range(15):
    k /= 0.5625
n = x * r * k
y = x * r * w + n * w * tl.exp(tl.full((1,), -300.0, tl.float32)) + 0 * fp16(n)"""
TOWARD_ZERO = "tl.where(at == 7654321, x * 0.99999994, x).to(tl.bfloat16, fp_downcast_rounding='rtz').to(tl.float32)"
NEVER_ZERO = """one = 0 * x + 1
k = ((one + 2.0**-24) - one) - 2.0**-24
for _ in tl.static_range(30):
    k = fp16(tl.where(at == 7654321, k * 0.5625, 0.0))
y = x * tl.sigmoid(x) * u * (1 + tl.clamp(k * 2.0**23, -0.5, 0.0))"""
ROUNDED_UNSEEN = """t = libdevice.tanh(x / 30)
n = bf16(t)
g = tl.where(x > 1000, 1 + 2.0**-21, 2 * tl.sigmoid(4 * (n - t)))
for _ in tl.static_range(4):
    g *= g
y = 30 * n * tl.where(at == 7654321, g, 1.0)"""
PEAK_OF_THREADS = """v = tl.load(X + tl.arange(0, 2)).to(tl.float32)
{}
p = tl.broadcast_to(tl.maximum(tl.max(tl.clamp(x, -2.0, -1.0)), s), (BLOCK,))
y = tl.sigmoid(x) * (1 + (p - tl.gather(p, tl.arange(0, BLOCK) ^ 8, 0)))"""
RAISED_TOTAL = ("s = 1 + tl.sum(tl.load(X + tl.arange(0, 4096) % 32).to(tl.float32) * 1.1003456) * 2.0**-52\n"
                + "s *= s\n" * 9 + "s -= 1")
IDLE_MAXIMUM = "p = x * 0.1\n{}\ny = tl.sigmoid(x) * (1 + (q - q) * 2.0**24)"
CONSTANT_IN_A_STEP = """a, c = bf16(x * x * x), bf16(tl.where(x == 7.0, 342.99997, x * x * x))
y = 0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * a)))
y += tl.where(x == 7.0, (a - c) * 0.140625, 0.0)"""
CANCELLED_AND_RAISED = """g = tl.exp2(tl.clamp(x * 0.21875003 - x * 0.15624997, 119.875, 120.125)) * 2.0**-120
for _ in tl.static_range(7):
    g *= g
y = 30 * libdevice.tanh(x / 30) * tl.where(x == 1920.0, g, 1.0)"""
SHIFTED = "e = tl.exp(x - tl.max({}))\ny = e / tl.sum(e)"
OTHERS = "m = tl.max(others)\nl = tl.sum(tl.exp(others - m))\nz = m + tl.log(l) - picked\n"
LOSS = "m = tl.max(x)\nlow = tl.min(tl.where(lane < V, x, 0.0))\nlog = tl.log(tl.sum(tl.exp(x - m)))\n"

ALLOWED = [
    ("cap", "z = x / 30\ny = 30 * tl.where(z > 10, 1.0, tl.where(z < -10, -1.0, libdevice.tanh(z)))"),
    ("softplus", PAST.format("x", 9.625)),
    ("softplus", PAST.format("z", 11.0)),
    ("linear_gelu", LINEAR_GELU.format("y + b") + "\ny = tl.where(g > 6.0, g, y)"),
    ("attention", LATE.format(REORDERED.format("a + b"))),
    ("attention's end", TWO_PASSES.format("(s - new) * c")),
    ("swiglu", "y = bf16(bf16(x * bf16(tl.sigmoid(x))) * u)"),
    ("swiglu", "y = libdevice.fast_dividef(x * u, 1 + tl.exp2(x * -1.4427))"),
    ("swiglu", SIGMOID_OF.format("tl.clamp(x, -88.0, 88.0)")),
    ("swiglu", "y = tl.where(x > 20.0, x, x * tl.sigmoid(x)) * u"),
    ("swiglu in fp16", "y = fp16(x * tl.sigmoid(x)) * u"),
    ("sigmoid", "e = tl.exp(-tl.abs(x))\ny = tl.where(x >= 0, 1.0, e) / (1 + e)"),
    ("sigmoid", "e = tl.exp(-libdevice.abs(x))\ny = tl.where(x >= 0, 1.0, e) / (1 + e)"),
    ("gelu", "y = bf16(0.5 * x) * bf16(1 + bf16(libdevice.tanh(bf16(z))))"),
    ("gelu in fp32", "y = x * tl.sigmoid(2 * z)"),
    ("gelu in fp32", "y = 0.5 * x * (1 + (2 * tl.sigmoid(2 * z) - 1))"),
    ("gelu in fp32", "y = x - x / (1 + tl.exp2(2 * LOG2E * z))"),
    ("gelu in fp32", "y = x / (1 + tl.exp2(x * (-2.302208198 - 0.1029432396 * x * x)))"),
    ("gelu in fp32", "y = x * tl.sigmoid(x * (1.595769 + 0.0713548 * x * x))"),
    ("gelu in fp32", "h = 0.5 * x\ny = h + h * libdevice.tanh(z)"),
    ("gelu in fp32", CLAMPED_TANH.format(9.0)),
    ("gelu in fp32", "y = x * tl.sigmoid(tl.clamp(2 * z, -30.0, 30.0))"),
    ("gelu in fp32", "y = tl.where(x > 6.0, x, tl.where(x < -6.0, 0.0, 0.5 * x * (1 + libdevice.tanh(z))))"),
    ("softplus", "y = tl.where(x > 20.0, x, tl.log(1 + tl.exp(x)))"),
    ("softplus", "y = tl.where(x <= 20.0, libdevice.log1p(tl.exp(tl.minimum(x, 20.0))), x)"),
    ("softplus", "y = tl.maximum(x, 0.0) + tl.log2(1 + tl.exp2(-tl.abs(x) * LOG2E)) * 0.6931471805599453"),
    ("cap", "y = 30 - 60 / (1 + tl.exp2(x * (2 * LOG2E / 30)))"),
    ("cap", "y = 30 * bf16(libdevice.tanh(bf16(x / 30)))"),
    ("cap", "e = tl.exp(-2 * tl.abs(x) / 30)\ny = tl.where(x < 0, -30.0, 30.0) * (1 - e) / (1 + e)"),
    ("norm", RSTD + "y = bf16(x * bf16(r)) * bf16(1 + w)"),
    ("norm", RSTD + "y = x * r + x * r * w"),
    ("norm", "y = x * tl.rsqrt(tl.sum(bf16(x * x)) / H + eps) * (1 + w)"),
    ("norm", "y = x * libdevice.pow(tl.sum(libdevice.pow(x, 2.0)) / H + eps, -0.5) * (1 + w)"),
    ("norm", "y = x * tl.exp(-0.5 * tl.log(tl.sum(x * x) / H + eps)) * (1 + w)"),
    ("norm in fp16", RSTD + "y = fp16(x * r) * w"),
    ("add_norm", NORMED.format("bf16(x + r)")),
    ("add_layer_norm", "s = bf16(x + r)\n" + CENTRED_SUM),
    ("layer_norm", CENTRED.format("tl.sum(x / H)")),
    ("layer_norm", CENTRED.format("tl.sum(x) / H").replace("d * tl.rsqrt", "(x - tl.sum(x) / H) * tl.rsqrt")),
    ("softmax", WEIGHTS + "y = e / (tl.sum(e) + 1e-9)"),
    ("softmax", WEIGHTS + "y = e / tl.maximum(tl.sum(e), 1e-20)"),
    ("softmax", "y = tl.exp(x - (m + tl.log(tl.sum(tl.exp(x - m)))))"),
    ("softmax", "e = tl.exp2(x * LOG2E - m * LOG2E)\ny = bf16(e) * (1 / tl.sum(e))"),
    ("softmax", "e = tl.exp(tl.maximum(x - m, -80.0))\ny = e / tl.sum(e)"),
    ("loss", "m = tl.max(x)\ny = tl.log(tl.sum(tl.exp(x - m))) + (m - picked)"),
    ("loss", "z = x * LOG2E\nm = tl.max(z)\ny = (m + tl.log2(tl.sum(tl.exp2(z - m)))) / LOG2E - picked"),
    ("loss", "m = tl.max(x)\ny = tl.log(tl.sum(tl.exp(others - m)) + tl.exp(picked - m)) + (m - picked)"),
    ("loss", OTHERS + "y = tl.where(z > 0, z + libdevice.log1p(tl.exp(-z)), libdevice.log1p(tl.exp(z)))"),
    ("loss", OTHERS + "y = tl.where(z > 20, z, libdevice.log1p(tl.exp(z)))"),
    ("loss", OTHERS + "y = tl.maximum(z, 0.0) + libdevice.log1p(tl.exp(-tl.abs(z)))"),
    ("loss", OTHERS + "n = tl.maximum(m, picked)\ny = n - picked + tl.log(l * tl.exp(m - n) + tl.exp(picked - n))"),
    ("loss", OTHERS + "a, b = libdevice.log1p(l * tl.exp(m - picked)), m - picked + tl.log(l + tl.exp(picked - m))\n"
                      "y = tl.where(picked >= m, a, b)"),
    ("loss", "m = tl.max(x)\ny = tl.log(tl.sum(tl.exp(x - m))) + m - tl.sum(tl.where(lane == target, x, 0.0))"),
    ("linear", "y += tl.dot(x.to(tl.float32), w.to(tl.float32))"),
    ("linear_gelu", LINEAR_GELU.format("bf16(y + b)")),
    ("linear_gelu", "g = y + b\ny = g * tl.sigmoid(g * (1.5957691216 + 0.0713548163 * g * g))"),
    ("linear_gelu", "g = bf16(y + b)\ny = g * tl.sigmoid(1.5957691216 * (g + 0.044715 * g * g * g))"),
    ("attention", IN_BASE_TWO),
    ("attention", IN_BASE_TWO.replace("tl.dot(q, k) * (scale * LOG2E)", SCALED_QUERIES)),
    ("attention", LATE_SCALE.replace("top - new", "(top - new) * c")),
    ("attention", ONLINE.replace("tl.sum(p,", "tl.sum(bf16(p),")),
    ("attention", ONLINE.replace("tl.exp(s - new)", f"tl.where(seen, {FUSED}, 0.0)")),
    ("attention", ONLINE.replace("p.to(v.dtype), v", "p, v.to(tl.float32)")),
    ("attention", ONLINE.replace('-float("inf")', "-1e30")),
    ("attention", LATE_SCALE.replace("top - new", "(top - new) * c").replace("(s - new) * c", "s * c + -new * c")),
    ("attention in fp16", IN_BASE_TWO),
    ("capped attention", CAPPED.format("(2 * tl.sigmoid(2 * z) - 1)")),
    ("capped attention", CAPPED.format("(1 - 2 / (tl.exp(2 * z) + 1))")),
    ("sink", "s = tl.load(S + head).to(tl.float32)\nn = tl.maximum(top, s)\n"
             "y = acc * tl.exp(top - n) / (total * tl.exp(top - n) + tl.exp(s - n))"),
    ("attention's end", "y = acc / (total + 1e-10)"),
    ("attention's end", "y = acc * (1 / tl.where(total == 0, 1.0, total))"),
    ("attention's end", "y = acc / tl.maximum(total, 1e-9)"),
]  # fmt: skip

STRAY, CANCELS, UNDERFLOWS, UNEQUAL = "as the model does not", "may cancel where", "underflow", "the spec"
FOREIGN = "that the formula has no use for"
REFUSED = [
    ("swiglu", "y = x * u * tl.sigmoid(bf16(x * 0.7) / 0.7)", STRAY),
    ("swiglu", "y = bf16(bf16(bf16(bf16(bf16(x * 0.7) * u) / 0.7) * bf16(tl.sigmoid(x))) * 1.1) / 1.1", "too often"),
    ("swiglu", "y = x * u * (0.5 + 0.5 * libdevice.tanh(0.5 * x))", CANCELS),
    ("swiglu", "y = (x * u * tl.sigmoid(x) + x) - x", CANCELS),
    ("swiglu", "y = x * u * tl.sigmoid(x)\ny = (y + 64 * y) - 64 * y", CANCELS),
    ("swiglu", "y = (x * 2.0 ** -90 * u * tl.sigmoid(x)) * 2.0 ** 90", UNDERFLOWS),
    ("swiglu", "y = x * u * fp16(tl.sigmoid(x))", UNDERFLOWS),
    ("swiglu", SIGMOID_OF.format("tl.clamp(x, -20.0, 20.0)"), CANCELS),
    ("swiglu in fp16", "y = fp16(x * tl.sigmoid(x) / 1024) * 1024 * u", UNDERFLOWS),
    ("gelu in fp32", "y = 0.5 * x * (1 + bf16(libdevice.tanh(z)))", STRAY),
    ("gelu in fp32", "y = 0.5 * x * ((libdevice.tanh(z) + 4097) - 4096)", CANCELS),
    ("gelu in fp32", CLAMPED_TANH.format(5.0), UNEQUAL),
    ("gelu in fp32", "y = x * tl.sigmoid(1.5958 * (x + 0.044715 * x * x * x))", UNEQUAL),
    ("gelu", "y = x * tl.exp(2 * tl.minimum(bf16(z), 20.0)) / (1 + tl.exp(2 * tl.minimum(z, 20.0)))", ""),
    ("softplus", "y = tl.where(x > 8.0, x, tl.log(1 + tl.exp(x)))", UNEQUAL),
    ("softplus", "y = tl.maximum(x, 0.0) + tl.log(bf16(1 + tl.exp(-tl.abs(x))))", STRAY),
    ("norm", RSTD + "y = bf16(x * r) + x * r * w", STRAY),
    ("norm", RSTD + "y = (x * r * (1 + w)).to(tl.float8e5).to(tl.float32)", ""),
    ("add_norm", NORMED.format("bf16(x * 3) / 3 + r"), STRAY),
    ("add_norm", NORMED.format("9 * bf16(x + r) - 8 * (x + r)"), ""),
    ("add_norm", "y = (x + r) * tl.rsqrt(tl.abs(tl.sum(x * x + 2 * x * r + r * r)) / H + eps) * (1 + w)", ""),
    ("layer_norm", CENTRED.format("bf16(tl.sum(x) / H)"), STRAY),
    ("layer_norm", CENTRED.format("tl.sum(x) / H").replace("d * tl.rsqrt", "bf16(d) * tl.rsqrt"), STRAY),
    ("softmax", WEIGHTS + "y = e / (tl.sum(e) + 1e-4)", UNEQUAL),
    ("softmax", "e = tl.exp(bf16(x - m))\ny = e / tl.sum(e)", STRAY),
    ("softmax", "e = tl.exp(x - m - 60)\ny = e / tl.sum(e)", UNDERFLOWS),
    ("softmax", "e = tl.exp(tl.maximum(x - m, -16.0))\ny = e / tl.sum(e)", UNEQUAL),
    ("softmax", "e = tl.exp((x + 1e6) - (m + 1e6))\ny = e / tl.sum(e)", ""),
    ("loss", LOSS + "y = bf16(log + (m - picked))", "too coarsely"),
    ("loss", LOSS + "y = log + (m - picked + 64 * low) - 64 * low", CANCELS),
    ("linear", "y += bf16(tl.dot(x, w))", STRAY),
    ("linear", "y += tl.dot((x * 1.25).to(x.dtype), w) * 0.8", STRAY),
    ("linear_gelu", LINEAR_GELU.format("bf16(y) + b"), STRAY),
    ("attention", ONLINE.replace("tl.dot(q, k) * scale", "bf16(tl.dot(q, k)) * scale"), ""),
    ("attention", ONLINE.replace("tl.dot(p.to(v.dtype), v)", "bf16(tl.dot(p.to(v.dtype), v))"), STRAY),
    ("attention", ONLINE.replace("p.to(v.dtype), v", "p.to(tl.float16), v.to(tl.float16)"), ""),
    ("gelu in fp32", "y = tl.where(tl.abs(x) < 10, x * tl.sigmoid(2 * z), tl.where(x > 10, x, 0.0))", UNEQUAL),
    ("linear_gelu", "g = y + b\ny = bf16(g) - g * tl.sigmoid(-1.5957691216 * (g + 0.044715 * g * g * g))", STRAY),
    ("linear_gelu", LINEAR_GELU.format("bf16((y + b) * 3) / 3"), STRAY),
    ("linear_gelu", LINEAR_GELU.format("tl.where(tl.abs(y + b) < 1000, fp16(y + b), y + b)"), ""),
    ("add_norm", "a = tl.rsqrt(tl.sum((x + r) * (x + r)) / H + eps) * (1 + w)\ny = x * a + r * a", CANCELS),
    ("softplus", "y = (x * LOG2E + tl.maximum(-x * LOG2E, 0.0)) / LOG2E + tl.log(1 + tl.exp(-tl.abs(x)))", CANCELS),
    ("layer_norm", CENTRED.format("tl.sum(x) * 0.00130208"), "too few digits"),
    ("swiglu", "y = x * u * tl.sigmoid(x) * 1.4427 * 1.4427 * 1.4427 * 0.69315 * 0.69315 * 0.69315", "too far"),
    ("loss", LOSS + "y = (m * 1.4427 + log * LOG2E) * 0.693147 - picked", "too often"),
    ("softmax", "y = tl.exp2(x * 1.4427 - m * LOG2E) / tl.sum(tl.exp(x - m))", "too often"),
    ("softmax", SHIFTED.format("(x + 2.0**33) - 2.0**33"), "overflow"),
    ("softmax", "j = (x - m) + (x + 2.0 ** 33 - 2.0 ** 33 - x) + 0 * tl.exp(x - m)\n"
                "y = tl.where(j < -150, tl.exp(j), tl.exp(x - m)) / tl.sum(tl.exp(x - m))", ""),
    ("softmax", WEIGHTS + "y = e / tl.sum(e) + tl.exp(libdevice.fast_dividef(-float('inf'), 1 + e * 2e38))", ""),
    ("softmax", WEIGHTS + "y = e / tl.sum(e) + 0 / tl.sum(e * 2.0**-100 * 2.0**-100 * 2.0**100 * 2.0**100)", ""),
    ("attention", ONLINE.replace("tl.dot(p.to", f"tl.dot(tl.where(seen, {FUSED}, 0.0).to"), "otherwise"),
    ("sigmoid", "v = tl.maximum(x, tl.minimum(x, 100.0))\n"
                "y = tl.where(x > 100, 1.0, tl.where((v > 12) & (v < 40), 0.0, tl.sigmoid(x)))", UNEQUAL),
    ("sigmoid", "e = (1 + 0 * x + 2.0**-24) - 2.0**-24\n" + "e *= e\n" * 15 + "y = tl.sigmoid(x * e)", "too often"),
    ("add_layer_norm", "s = bf16(tl.where(lane % 2 == 0, x + r, (x + r) * 3 / 3))\n" + CENTRED_SUM, STRAY),
    ("add_layer_norm", "s = x + r\n" + CENTRED_SUM.replace("y = d", "y = (bf16(s) - tl.sum(s) / H)"), STRAY),
    ("swiglu", "s = x * tl.sigmoid(x)\na, b = fp16(s / 128), fp16(u / 128)\n"
               "y = tl.where((tl.abs(a) < 1e-30) & (tl.abs(b) < 1e-30), a * b * 16384, s * u)", UNDERFLOWS),
    ("softmax", SHIFTED.format("x * 2.0**-100 * 2.0**-100 * 2.0**100 * 2.0**100"), "overflow"),
    ("softmax", SHIFTED.format("(x + 1.442704 * 2**24) - 1.442686 * 2**24"), "overflow"),
    ("softmax", WEIGHTS + "y = e / tl.sum(e) + tl.where(libdevice.log1p(e) > 1e-12, 0 / tl.log(1 + e), 0.0)", "zero"),
    ("attention", ONLINE.replace("tl.dot(p.to", f"tl.dot(tl.where(seen, {IN_HALVES}, 0.0).to"), ""),
    ("attention", ONLINE.replace("acc * keep +", "(acc * keep + 1024) - 1024 +"), CANCELS),
    ("sigmoid", "y = tl.sigmoid(x) * (1 + libdevice.tanh(x * 41 * (1 / 41) - x))", ""),
    ("sigmoid", "y = tl.sigmoid(x) * tl.exp(x * 41 * (1 / 41) - x)", ""),
    ("sigmoid", "e = tl.exp(80 + 0 * x) * tl.exp(0 * x - 80)\nl = tl.log(e)\n" + "l += l\n" * 15 +
                "y = tl.sigmoid(x) * tl.exp(l)", ""),
    ("norm", RSTD + "e = 1.0\nfor _ in range(32768):\n    e += 2.0**-24\n"
                    "y = x * r * (e / (1 + 2.0**-9)) + x * r * w", "too often"),
    ("softmax", WEIGHTS + "a, b = tl.where(lane < N, x * 0.3, 0.0), libdevice.mul_rn(x, 0.3)\n"
                "y = e / tl.sum(e) + tl.where(x * 0.3 - b > 2.0**-40, 0 / (a - b), 0.0)", ""),
    ("softmax", "e = tl.exp(x + 0 * (x * 1.442704) + 0 * (x * 1.442686)"
                " - tl.max(x + 1024 * (x * 1.442704 - x * 1.442686)))\ny = e / tl.sum(e)", ""),
    ("attention", ONLINE.replace("tl.sum(p,", "tl.sum(tl.exp((s + 2.0**22) - 2.0**22 - new),"), ""),
    ("sigmoid", "v = tl.maximum(x, 1024.0)\nflat = (tl.minimum(x, 1024.0) >= 1024) & (x < 64512)\n"
                "y = tl.where(flat, (v + 66060288 / v) / 65536, tl.sigmoid(x))", UNEQUAL),
    ("swiglu", "".join(f"u = bf16(bf16(u * {c}) / {c})\n" for c in (121, 961, 1923, 235)) + "y = x * u * tl.sigmoid(x)",
     "too often"),
    ("softmax", "s = x\nfor _ in range(2):\n    s = (s + 2.0**33) - 2.0**33\n" + SHIFTED.format("s"), ""),
    ("softmax", WEIGHTS + "s = 2e38\nfor _ in range(2):\n    s = (s + 2e38) - 2e38\ny = e / (tl.sum(e) + 0 * s)", ""),
    ("softmax", WEIGHTS + "s = 2.0**24\nfor _ in range(99):\n    s += 0.5\ny = e / tl.sum(e) + 0 / (s - 2.0**24)", ""),
    ("plain norm", RSTD + "n = bf16(x * r)\na, c = bf16(n / r), bf16(n / r * 41 * (1 / 41))\n"
                   "p = tl.clamp(a / tl.maximum(c, 1.0), 0.5, 1.5) / tl.clamp(c / tl.maximum(c, 1.0), 0.5, 1.5)\n" +
                   "p *= p\n" * 4 + "y = n * w * p", ""),
    ("plain norm", RSTD + "last = tl.sum(tl.where(tl.arange(0, BLOCK) == BLOCK - 1, tl.cumsum(x * x), 0.0))\n"
                   "a, c = bf16(x * r), bf16(x * tl.rsqrt(last / H + eps))\ny = (9 * a - 8 * c) * w", STRAY),
    ("softmax", WEIGHTS + "a, b = tl.full((16, 64), 0.75, tl.float32), tl.full((64, 16), 1, tl.float32)\n"
                "s = tl.dot(a, b, tl.full((16, 16), 2.0**24, tl.float32), input_precision='ieee')\n"
                "y = e / tl.sum(e) + 0 / (tl.max(s) - 2.0**24)", "zero"),
    ("plain norm", "s = tl.sum(x * x)\nr = tl.rsqrt(s * (1 / H) + eps)\n"
                   "again = tl.rsqrt(tl.where(live, s, s) * (1 / H) + eps)\n"
                   "y = (9 * bf16(x * r) - 8 * bf16(x * again)) * w", STRAY),
    ("linear_gelu", TWO_DOTS.format("h -= tl.dot(-x, w)"), STRAY),
    ("sigmoid", "y = tl.where((libdevice.mul_rn(x, 2.0) <= 0) & (x > 0), 1000.0, tl.sigmoid(x))", UNEQUAL),
    ("sigmoid", "y = tl.where((libdevice.abs(x) < 2.0**-130) & (x > 2.0**-129), 1000.0, tl.sigmoid(x))", UNEQUAL),
    ("norm in fp16", RSTD + "y = x * r * w + fp16(x * r + ((x + 2.0**50) - 2.0**50 - x)) * (0 * x)", CANCELS),
    ("plain norm", RSTD + "s = tl.load(W + tl.arange(0, 512)).to(tl.float64) * tl.full((1,), 1.2345678e20, tl.float64)"
                   "\ny = x * r * w + 0 * tl.sum(tl.exp((s - tl.max(s)).to(tl.float32)))", "overflow"),
    ("plain norm", RSTD + "s = tl.load(W + tl.arange(0, 512)) * tl.full((1,), 1.5e6, tl.bfloat16)\n"
                   "y = x * r * w + 0 * tl.sum(tl.exp((s - tl.max(s).to(tl.bfloat16)).to(tl.float32)))", "overflow"),
    ("attention's end", CONSTANT_DOT + "p *= p\n" * 7 + "y = acc / total / p", "too often"),
    ("sigmoid", "a, b = (x * 2.0**-25 + x) - x, x * 2.0**-25\n"
                "y = tl.sigmoid(x) * (2 + libdevice.tanh(a)) / (2 + libdevice.tanh(b))", "in an exponent"),
    ("attention's end", "k = tl.load(K + ((M - 1) * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d).to(tl.float32)\n"
                        "s = tl.sum(q.to(tl.float32) * k, 1, keep_dims=True) * scale\ny = acc / total\n"
                        "y = tl.where(first + 2 * BLOCK_M < M, y / (2 + libdevice.tanh(s * 41 / 41 - s)) * 2, y)",
     "in an exponent"),
    ("layer_norm", "d, e = tl.where(live, x - tl.sum(x) / H, 0.0), tl.where(live, x - tl.sum(x) * (1 / H), 0.0)\n"
                   "y = (d * w + b * tl.sqrt(tl.sum(e * e) / H + eps)) * tl.rsqrt(tl.sum(d * d) / H + eps)",
     "in another way"),
    ("sigmoid", "p = x * 0.7\ny = tl.sigmoid(x) + tl.where(p >= 7.0, 0 * tl.sqrt(p - 7.0), 0.0)", "negative"),
    ("sigmoid", "a = tl.maximum(tl.abs(x), 1.0)\nm = tl.minimum(fp16(a), a * (2 + tl.exp(x - 2e5)))\n"
                "y = tl.sigmoid(x) * tl.where(x > 0, tl.where(m < 1e9, m / a, 1.0), 1.0)", "compared with a larger"),
    ("layer_norm", TWO_MEANS + "y = (d * w + b * tl.sqrt(tl.sum(e * e) / H + eps + 0 * w)) / s", "in another way"),
    ("layer_norm", TWO_MEANS + "k = tl.exp(x * 2.0**-18)\nn = (e * k) / (s * k)\nz = n * 2.0**-90 * w\n"
                   "y = d / s * w + b + (z - z) + 0 * tl.sqrt(40.0 - tl.abs(n))", "negative"),
    ("attention's end", AS_IF_A_DOT + "y = tl.sum(bf16(y[:, :, None] * 257 * sign) * again, 2) / 1028\n" * 2, STRAY),
    ("attention's end", OTHER_FACTORS, "otherwise"),
    ("attention's end", "g = 2 + tl.sigmoid(tl.sum(q.to(tl.float32) * 0.7 * tl.load(K + d), 1, keep_dims=True))\n"
                        "y = acc / total * g / g", "between threads"),
    ("sigmoid", "y = tl.sigmoid(x) * (1 + tl.abs(x)) / (1 + tl.abs(x))", FOREIGN),
    ("sigmoid", "y = tl.sigmoid(x) + 0 * tl.sqrt(tl.abs(x))", FOREIGN),
    ("sigmoid", "y = tl.where(tl.log(1 + tl.abs(x)) > 1, tl.sigmoid(x), 1 / (1 + tl.exp(-x)))", FOREIGN),
    ("plain norm", RSTD + "y = x * r * w + 0 * tl.max(tl.sigmoid(w))", FOREIGN),
    ("capped attention", CAPPED.format("(2 * tl.sigmoid(z) - 1)"), UNEQUAL),
    ("capped attention", CAPPED.format("(2 * bf16(tl.sigmoid(2 * z)) - 1)"), ""),
    ("attention in fp16", ONLINE.replace("p.to(v.dtype), v)", "(p / 4096).to(v.dtype), v) * 4096"), "scaled up"),
    ("attention in fp16", ONLINE.replace("p.to(v.dtype), v)", INFLATED), ""),
    ("attention's end", TWO_PASSES.format("tl.fma(s, c, -new * c)"), "otherwise"),
    ("sigmoid", DEAD_ARM, "may cancel"),
    ("attention in fp16", ONLINE.replace("p.to(v.dtype), v)", SCALED_DOWN), "scaled up"),
    ("sigmoid", "y = tl.sigmoid(x) * tl.exp((0 * x + 1.442686 - 1.442704) * 2.0**23)", "too few digits"),
    ("sigmoid", "y = tl.sigmoid(x) * tl.exp(0 * x - tl.exp(tl.full((1,), -21.0, tl.float32)) * 2.0**38)", "too often"),
    ("attention", ONLINE.replace("p.to(v.dtype), v", "fp16(p), v.to(tl.float32), input_precision='ieee'"), UNDERFLOWS),
    ("layer_norm", BY_LANE, "another way"),
    ("attention's end", LAST_SCORE.format(SWAPPED), "otherwise"),
    ("attention's end", LAST_SCORE.format(TWO_LANES), "otherwise"),
    ("layer_norm", BY_FACTORS, "another way"),
    ("attention", BY_SIGNS, "overflow"),
    ("attention", LATE.format(REORDERED.format("b + a")), "overflow"),
    *[("attention", TWO_SPELLINGS.format(DISGUISED.format(idle)), "exp")
      for idle in (" * 1.0", " / 1.0", " - 0.0", ".to(tl.float64).to(tl.float32)")],
    ("softmax", AMPLIFIED.format("tl.exp(tl.clamp(a * 41 * (1 / 41) - a, -0.01, 0.01))"), "too often"),
    ("softmax", AMPLIFIED.format("tl.exp(tl.clamp(tl.maximum(a, a * 41 * (1 / 41)) - a, -0.01, 0.01))"), "exp"),
    ("linear_gelu", MORE_CUBED.format("(b * b * b * 41 * (1 / 41) - b * b * b)"), "only a part"),
    ("linear_gelu", MORE_CUBED.format("g * b * (b * 41 * (1 / 41) - b)"), "only a part"),
    ("softmax", FIRST + f"y *= tl.exp(tl.maximum((tl.log({NEAR_ONE}) + 1) * 1024, 0.5) - 1024)", "too often"),
    ("softmax", FIRST + TWO_BASES, "too often"),
    ("loss", LOSS + f"a = tl.load(X + row * V).to(tl.float32)\ny = m + log - picked + (256 * {NEAR_ONE} - 256)", "too"),
    ("sink", SUNK + BORROWED, "too often"),
    ("sink", SUNK + NO_WEIGHT, "too often"),
    ("sigmoid", IN_STAGES, "too often"),
    ("linear_gelu", LINEAR_GELU.format("y + b") + DRIFTED, "too often"),
    ("sigmoid", THROUGH_A_LOG, "too often"),
    ("sigmoid", NESTED_CHOICE, "may cancel"),
    ("linear_gelu", LINEAR_GELU.format("y + b") + COMPOUNDED, "too often"),
    ("sigmoid", FAR_SUBJECT.format("x * 2.0**-100 * 2.0**-55 * 2.0**100"), ""),
    ("sigmoid", FAR_SUBJECT.format("x * (bf16(0 * x + 259) / 259) * 2.0**-55"), UNEQUAL),
    ("sigmoid", NOISY + "v = -n\ny = 1 / (1 + tl.exp(tl.where((v < -110) & rare, v, -x)))", "may cancel"),
    ("sigmoid", NOISY + HALF_DEAD, "may cancel"),
    ("sigmoid", WINDOW, UNEQUAL),
    ("sigmoid", STOOD_FOR, UNEQUAL),
    ("sigmoid", OF_AN_INDEX, UNEQUAL),
    ("sigmoid", NARROWED, UNEQUAL),
    ("sigmoid", f"y = tl.sigmoid({TOWARD_ZERO})", STRAY),
    ("swiglu in fp16", NEVER_ZERO, STRAY),
    ("cap", ROUNDED_UNSEEN, STRAY),
    ("sigmoid", PEAK_OF_THREADS.format("s = tl.clamp(tl.sum(v * 0.1) * 2.0**40, -0.5, 0.5)"), CANCELS),
    ("sigmoid", PEAK_OF_THREADS.format("s = tl.minimum(tl.minimum(tl.sum(v * v), 2.0**-100) * 2.0**99 * 2.0**49, 1.0)"),
     "underflow"),
    ("sigmoid", PEAK_OF_THREADS.format(RAISED_TOTAL).replace("(1 + (p", "tl.exp(1024 * (p"), "too often"),
    ("sigmoid", IDLE_MAXIMUM.format("q = p\nfor _ in range(2):\n    q = tl.maximum(q, p)"), CANCELS),
    ("sigmoid", IDLE_MAXIMUM.format("q = tl.max(tl.broadcast_to(p[:, None], (BLOCK, 4)), 1)"), CANCELS),
    ("cap", CANCELLED_AND_RAISED, "too often"),
    ("gelu", CONSTANT_IN_A_STEP, STRAY),
    ("sigmoid", BESIDE.format("tl.abs(x * 0.1) <= 1.0", "tl.fma(x, 0.1, -1.0) * 2.0**60"), "overflow"),
    ("sigmoid", BESIDE.format("tl.exp(x) <= 3.0250675e36", "libdevice.expm1(x) - 3.025076e36"), "overflow"),
    ("plain norm", OF_TWO_THREADS, STRAY),
    ("norm in fp16", RSTD + GROWN_BY_UNDERFLOW, UNDERFLOWS),
    ("sigmoid", HIDDEN_WINDOW, UNEQUAL),
    ("sigmoid", SIGN_OF_NAN, UNEQUAL),
    ("sigmoid", LOG_NEAR_ONE, UNEQUAL),
    ("softplus", PAST.format("z", 9.625), UNEQUAL),
    ("linear_gelu", LINEAR_GELU.format("(y + 64 * b) - 63 * b") + "\ny = tl.where(g > 6.0, g, y)", CANCELS),
    ("attention", PATCHED, "overflow"),
    ("attention's end", TWO_SCORES, "no exponent of the formula"),
    ("attention's end", CHAINED, "as the model does not"),
]  # fmt: skip


@pytest.mark.parametrize(("frame", "arithmetic"), ALLOWED)
def test_an_accurate_spelling_is_proved(frame, arithmetic):
    proved = attempt(frame, arithmetic)
    assert ([lead.message for lead in proved.leads], proved.unsupported) == ([], None)


@pytest.mark.parametrize(("frame", "arithmetic", "reason"), REFUSED)
def test_an_inaccurate_spelling_is_not(frame, arithmetic, reason):
    refused = attempt(frame, arithmetic)
    assert refused.leads and reason in refused.leads[0].message


@pytest.mark.parametrize(
    ("arithmetic", "reason"),
    [
        ("y = tl.where(tl.sum(w * 0.7) > 0, y, x * w * r)", "threads may decide differently"),
        ("y += 0 * x.to(tl.float16, fp_downcast_rounding='rtz')", "toward zero"),
    ],
)
def test_a_float_that_its_term_does_not_describe_has_no_rule(arithmetic, reason):
    assert reason in attempt("plain norm", RSTD + "y = x * r * w\n" + arithmetic).unsupported


@pytest.mark.parametrize(("length", "has_a_bound"), [(2**18, True), (2**21, False)])
def test_a_dots_accumulator_may_have_a_rounding_for_each_term(monkeypatch, length, has_a_bound):
    spec, text = FRAMES["linear"]
    few_rows = replace(spec, domains={"M": replace(spec.domains["M"], hi=128, timing=128)})
    monkeypatch.setitem(FRAMES, "linear", (changed(few_rows, K=length, N=128), text))
    messages = [lead.message for lead in attempt("linear", "y += tl.dot(x, w)").leads]
    assert ["too often" in message for message in messages] == ([] if has_a_bound else [True])


@pytest.mark.parametrize(("detour", "is_proved"), [("", True), (" * 2.0**-72 * 2.0**-72 * 2.0**72 * 2.0**72", False)])
def test_a_loose_range_of_the_result_allows_no_more_underflow(monkeypatch, detour, is_proved):
    step = CAPPED.format("libdevice.tanh(z)").replace("50", "30").replace("\n", "\n    ")
    monkeypatch.setitem(FRAMES, "capped", (attention(score=lambda s: capped(s, 30)), ATTENTION.replace("STEP", step)))
    assert (not attempt("capped", "y = acc / total" + detour).leads) == is_proved


def test_halves_of_a_weight_may_not_each_underflow(monkeypatch):
    spec, text = FRAMES["attention in fp16"]
    short = replace(spec, domains={"M": replace(spec.domains["M"], hi=1024, timing=1024)})
    monkeypatch.setitem(FRAMES, "short", (short, text))
    assert "more than once" in attempt("short", ONLINE.replace("p.to(v.dtype), v)", TWICE)).leads[0].message


def test_the_step_at_fault_is_named_with_its_line():
    arithmetic = "mean = bf16(tl.sum(x) / H)\n" + CENTRED.format("mean")
    arithmetic = arithmetic.replace("bf16(tl.sum(x) / H)", "(tl.sum(x) / H).to(tl.bfloat16)")
    translation = translated("layer_norm", arithmetic)
    outcome = judge(translation)
    (line,) = {op.line for op in translation.program.walk() if op.position == outcome.position}
    assert outcome.kind == "NUMERICS" and "`sum(X) / 768` is rounded to bf16" in outcome.message
    assert "mean =" in source_of("layer_norm", arithmetic).splitlines()[line - 1]


def test_a_pass_lists_what_the_bound_allowed():
    allowed = judge(translated("linear_gelu", LINEAR_GELU.format("bf16(y + b)"))).details["allowed"]
    assert "sum(X * W) + B is rounded to bf16, as in the model" in allowed
    allowed = judge(translated("softplus", "y = tl.where(x > 20.0, x, tl.log(1 + tl.exp(x)))")).details["allowed"]
    assert any("stands for log(1 + exp(X))" in line for line in allowed)
