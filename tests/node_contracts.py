"""Specs of the kinds of node beyond the twelve fixed tasks, for tests that need no model."""

from dataclasses import replace
from fractions import Fraction

from contracts import (
    ACTIVATION,
    ATTENDED,
    EPS,
    GPT2,
    HEADS,
    KV_HEADS,
    LOGIT,
    MATRIX,
    SCALE,
    SPECS,
    VECTOR,
    D,
    H,
    K,
    M,
    N,
    R,
    V,
    at,
    d,
    flat,
    gelu,
    h,
    i,
    j,
    k,
    m,
    n,
    norm,
    normalised,
    ranged,
    restated,
    row,
    spec,
    stored,
    summed,
)

from tfe_trl.datasets_builder.pytorch.rounding_marks import rounded
from tfe_trl.terms import build as t
from tfe_trl.terms.substitute import rewrite

C, TAPS, DV, WINDOW, BLOCK_M, BLOCK_C, c = map(t.var, "C TAPS DV WINDOW BLOCK_M BLOCK_C c".split())
MODEL = "some/model"


def changed(base, value=None, inputs=None, shape=None, **constexprs):
    """`base` with another formula, more inputs or other constants."""
    ((name, output),) = base.outputs.items()
    output = replace(stored(output.shape, output.index, value) if value else output, shape=shape or output.shape)
    inputs, constexprs = {**base.inputs, **(inputs or {})}, {**base.constexprs, **base.offered.tiles, **constexprs}
    parameters = (*inputs, name, *base.offered.sizes, *base.scalars, *constexprs)
    return restated(base, parameters=parameters, inputs=inputs, outputs={name: output}, constexprs=constexprs)


def silu(x):
    return t.mul(x, t.unary("sigmoid", x))


def capped(x, cap, step=lambda value: value):
    return t.mul(step(t.unary("tanh", step(t.div(x, cap)))), cap)


def head_normalised(position):
    squares = t.binder("sum", k, D, t.mul(at("X", m, h, k), at("X", m, h, k)))
    unit = t.div(at("X", m, h, position), t.unary("sqrt", t.add(t.div(squares, D), EPS)))
    return rounded(t.mul(rounded(unit), at("W", position)))


def head_norm(heads, width, gated=False):
    value = t.mul(head_normalised(d), silu(at("G", m, h, d))) if gated else head_normalised(d)
    inputs = dict.fromkeys("XG"[: 1 + gated], ranged(ACTIVATION, M, HEADS, D)) | {"W": ranged(VECTOR, D)}
    blocks = {"BLOCK_H": 1 << (heads - 1).bit_length(), "BLOCK_D": 1 << (width - 1).bit_length()}
    return spec(MODEL, "q_norm", "norm", f"{' '.join(inputs)} Y eps HEADS D BLOCK_H BLOCK_D", inputs,
                {"Y": stored((M, HEADS, D), (m, h, d), value)}, {"HEADS": heads, "D": width, **blocks},
                scalars={"eps": Fraction("1e-6")})  # fmt: skip


def norm_of_gated():
    value = t.mul(rounded(normalised(lambda column: t.mul(row(column), silu(at("G", m, column))))), at("W", h))
    base = norm(MODEL, "norm", "X W Y", {"Y": value}, 3072, 4096, "1e-5")
    return changed(base, inputs={"G": ranged(ACTIVATION, M, H)})


def add_layer_norm():
    def centred(column):
        return t.sub(rounded(summed(column)), t.div(t.binder("sum", j, H, rounded(summed(j))), H))

    values = {"S": summed(h), "Y": t.add(t.mul(normalised(centred), at("W", h)), at("B", h))}
    return norm(GPT2, "add_post_norm", "X R W B S Y", values, 768, 1024, "1e-5")


def norm_rope(**constexprs):
    base = replace(SPECS["rope"], scalars={"eps": Fraction("1e-6")})
    value = rewrite(base.as_modelled("Y"), "read", lambda x: head_normalised(x.args[2]) if x.name == "X" else x)
    return changed(base, value, {"W": ranged(VECTOR, D)}, **constexprs)


def interleaved_rope(column, rotated, **constexprs):
    x, pair = at("X", m, h, d), t.mul(2, t.floordiv(d, 2))
    partner = t.ite(t.eq(t.mod(d, 2), 0), t.neg(at("X", m, h, t.add(pair, 1))), at("X", m, h, pair))
    turned = t.add(rounded(t.mul(x, at("COS", m, column))), rounded(t.mul(partner, at("SIN", m, column))))
    return changed(SPECS["rope"], t.ite(t.lt(d, rotated), turned, x), **constexprs)


def product(weight="W", column=n):
    return t.binder("sum", k, K, t.mul(row(k), at(weight, column, k)))


def gated(gate, up):
    return t.mul(rounded(silu(rounded(gate))), rounded(up))


def attention(guard=t.TRUE, score=lambda s: s, keys=None, result=lambda o: o, sink=None, **more):
    group, keys = t.floordiv(h, t.floordiv(HEADS, KV_HEADS)), keys or t.add(m, 1)
    scores = t.mul(t.binder("sum", k, D, t.mul(at("Q", m, h, k), at("K", j, group, k))), SCALE)
    weight = t.unary("exp", score(scores))
    above, below = (t.binder("sum", j, keys, t.ite(guard, x, 0)) for x in (t.mul(weight, at("V", j, group, d)), weight))
    below = t.add(below, t.unary("exp", sink)) if sink else below
    sizes = {"HEADS": 32, "KV_HEADS": 8, "D": 128} | more
    base = replace(SPECS["attention"], scalars={"scale": Fraction(repr(sizes["D"] ** -0.5))})
    return changed(base, result(t.div(above, below)), **sizes)


def conv(channels, taps):
    source = t.sub(t.add(m, k), t.sub(TAPS, 1))
    total = t.binder("sum", k, TAPS, t.ite(t.le(0, source), t.mul(at("X", source, c), at("W", c, k)), 0))
    inputs = {"X": ranged(ACTIVATION, M, C), "W": ranged(MATRIX, C, TAPS), "B": ranged(VECTOR, C)}
    return spec(MODEL, "conv", "conv", "X W B Y M C TAPS BLOCK_M BLOCK_C", inputs,
                {"Y": stored((M, C), (m, c), silu(rounded(t.add(total, at("B", c)))))},
                {"C": channels, "TAPS": taps, "BLOCK_M": 16, "BLOCK_C": 256},
                (t.cdiv(M, BLOCK_M), t.cdiv(C, BLOCK_C)), sizes={"M": M})  # fmt: skip


def log_softmax(vocabulary):
    value = t.sub(row(n), t.unary("log", t.binder("sum", k, V, t.unary("exp", row(k)))))
    return spec(MODEL, "log_softmax", "softmax", "X Y V BLOCK", {"X": ranged(LOGIT, M, V)},
                {"Y": stored((M, V), (m, n), value)}, {"V": vocabulary, "BLOCK": 4096})  # fmt: skip


def softplus(x):
    return t.add(t.maximum(x, 0), t.unary("log", t.add(1, t.unary("exp", t.neg(t.unary("abs", x))))))


MATMUL, BIAS, IN_WINDOW = SPECS["matmul"], {"B": ranged(VECTOR, N)}, t.lt(t.sub(m, j), WINDOW)
NODES = {
    "head_norm": head_norm(32, 128),
    "odd_head_norm": head_norm(12, 80),
    "gated_head_norm": head_norm(48, 128, gated=True),
    "norm_of_gated": norm_of_gated(),
    "full_rope": changed(SPECS["rope"], HEADS=32, D=128, R=128),
    "odd_rope": changed(SPECS["rope"], HEADS=32, D=80, R=20),
    "interleaved_rope": interleaved_rope(d, R, HEADS=32, D=128, R=64),
    "half_table_rope": interleaved_rope(t.floordiv(d, 2), t.mul(2, R), HEADS=32, D=128, R=64),
    "norm_rope": norm_rope(),
    "softplus": flat(MODEL, "act", "X", 4096, softplus(at("X", i))),
    "capped_logits": flat(MODEL, "cap", "X", 32000, capped(at("X", i), 30, rounded)),
    "lm_head": changed(MATMUL, N=50257, K=768),
    "narrow_linear": changed(MATMUL, t.add(product(), at("B", n)), BIAS, N=3, K=10),
    "linear_gelu": changed(MATMUL, gelu(rounded(t.add(product(), at("B", n))), rounded), BIAS, N=3072, K=768),
    "gated_linear": changed(MATMUL, gated(product(), product("W2")), {"W2": ranged(MATRIX, N, K)},
                            N=14336, K=4096, BLOCK_N=64),
    "packed_linear": changed(MATMUL, gated(product(), product(column=t.add(n, N))),
                             {"W": ranged(MATRIX, t.mul(2, N), K)}, N=1000, K=1000, BLOCK_N=64),
    "attention_128": attention(),
    "attention_80": attention(D=80),
    "attention_8": attention(D=8),
    "window": attention(IN_WINDOW, WINDOW=1024),
    "narrow_window": attention(IN_WINDOW, D=64, WINDOW=21),
    "capped_window": attention(IN_WINDOW, lambda s: capped(s, 50), D=256, HEADS=8, KV_HEADS=4, WINDOW=4096),
    "chunked": attention(t.eq(t.floordiv(j, 8192), t.floordiv(m, 8192))),
    "bidirectional": attention(keys=M, D=64, HEADS=12, KV_HEADS=12),
    "gated_attention": attention(result=lambda o: t.mul(o, t.unary("sigmoid", at("G", m, h, d))),
                                 inputs={"G": ranged(ACTIVATION, M, HEADS, D)}),
    "sink": attention(sink=at("S", h), inputs={"S": ranged(LOGIT, HEADS)}, D=64),
    "narrow_values": attention(inputs={"V": ranged(ATTENDED, M, KV_HEADS, DV)}, shape=(M, HEADS, DV), D=192, DV=128),
    "conv": conv(10240, 4),
    "odd_conv": conv(1000, 3),
    "log_softmax": log_softmax(151936),
    "odd_log_softmax": log_softmax(50257),
}  # fmt: skip

BLOCK_H = t.var("BLOCK_H")
EDGES = {
    "heads_in_the_grid": restated(
        changed(head_norm(100, 96, gated=True), BLOCK_H=64), grid=(M, t.cdiv(HEADS, BLOCK_H))
    ),
    "widest_norm": changed(SPECS["layer_norm"], H=18432, BLOCK=32768),
    "narrowest_norm": changed(SPECS["layer_norm"], H=2, BLOCK=2),
    "rope_of_one_head": changed(SPECS["rope"], HEADS=1, D=64, R=64, BLOCK_H=1),
    "rope_of_many_heads": changed(SPECS["rope"], HEADS=128, D=192, R=64, BLOCK_H=128),
    "rope_of_ten_pairs": interleaved_rope(d, R, HEADS=6, D=80, R=20),
    "every_second": changed(SPECS["rope"], t.ite(t.lt(d, R), at("X", m, h, t.add(t.mul(2, d), 1)), at("X", m, h, d))),
    "one_column": changed(MATMUL, product(column=0), N=1, K=2048),
    "clamped_gates": changed(MATMUL, gated(t.minimum(product(), 10), t.minimum(t.maximum(product("W2"), -10), 10)),
                             {"W2": ranged(MATRIX, N, K)}, N=2048, K=4096),
    "one_term": changed(MATMUL, N=1024, K=1),
    "unaligned_linear": changed(MATMUL, N=4096, K=4100),
    "weight_past_int32": changed(MATMUL, N=262144, K=8192),
    "wide_attention": attention(D=512, HEADS=8, KV_HEADS=1),
    "attention_of_one_head": attention(D=96, HEADS=1, KV_HEADS=1),
    "short_log_softmax": changed(log_softmax(8), BLOCK=16),
}
