"""The twelve fixed tasks as formulas: what tracing must arrive at, and specs for tests that need no model."""

import json
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from tfe_trl.datasets_builder.pytorch.rounding_marks import narrow_steps, rounded, unmarked
from tfe_trl.spec.lock import add_releases
from tfe_trl.spec.problem import Dimension, Input, Launch, Output, Problem, with_tiles_apart
from tfe_trl.terms import build as t
from tfe_trl.terms.term import Sort

CORPUS = Path(__file__).with_name("corpus")
QWEN, GPT2, SMOL = "Qwen/Qwen3.8-27B", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

M, N, H, K, V, D, R, HEADS, KV_HEADS, BLOCK = map(t.var, "M N H K V D R HEADS KV_HEADS BLOCK".split())
m, n, h, d, i, j, k = map(t.var, "mnhdijk")
EPS, SCALE = t.var("eps", Sort.REAL), t.var("scale", Sort.REAL)
TOKENS = {"M": Dimension(1, 65536, 4096)}
ACTIVATION, LOGIT, HEAD, ATTENDED, MATRIX, VECTOR = 10**7, 10**4, 10**3, 10**4, 10**3, 10**4


def at(tensor, *index):
    return t.read(tensor, index)


def ranged(limit, *shape):
    return Input(shape, "bf16", -limit, limit)


def stored(shape, index, value):
    """A bf16 output. The model rounds its result, and the steps of `value` that are `rounded`."""
    return Output(shape, "bf16", index, unmarked(value), narrow_steps(rounded(value)))


def spec(model, node, family, parameters, inputs, outputs, constexprs, grid=(M,), sizes=(), scalars=(), domains=TOKENS):
    offered = Launch(tuple(parameters.split()), grid, sizes=dict(sizes))
    key = f"{model}@1.0:{node}"
    return with_tiles_apart(Problem(key, family, inputs, outputs, dict(scalars), constexprs, domains, offered))


def restated(base, /, **changes):
    """`base` with other fields, of its own or of the launch that it offers. `constexprs` may hold tiles too."""
    of_launch = {name: changes.pop(name) for name in vars(base.offered) if name in changes}
    constexprs = {**base.offered.tiles, **changes.pop("constexprs", base.constexprs)}
    offered = replace(base.offered, tiles={}, **of_launch)
    return with_tiles_apart(replace(base, offered=offered, constexprs=constexprs, **changes))


def configured(base, config):
    return replace(base, offered=base.offered.configured(config))


def mean(body):
    return t.div(t.binder("sum", k, H, body), H)


def normalised(x):
    return t.div(x(h), t.unary("sqrt", t.add(mean(t.mul(x(k), x(k))), EPS)))


def norm(model, node, parameters, values, width, block, eps):
    inputs = {name: ranged(ACTIVATION, M, H) for name in "XR"} | {name: ranged(VECTOR, H) for name in "WB"}
    inputs = {name: tensor for name, tensor in inputs.items() if name in parameters.split()}
    outputs = {name: stored((M, H), (m, h), value) for name, value in values.items()}
    return spec(model, node, "norm", f"{parameters} eps H BLOCK", inputs, outputs, {"H": width, "BLOCK": block},
                scalars={"eps": Fraction(eps)})  # fmt: skip


def flat(model, node, names, width, value):
    size = t.mul(width, M)
    inputs = {name: ranged(ACTIVATION, size) for name in names.split()}
    return spec(model, node, "activation", f"{names} Y N BLOCK", inputs,
                {"Y": stored((size,), (i,), value)}, {"BLOCK": 2048}, (t.cdiv(size, BLOCK),),
                sizes={"N": size})  # fmt: skip


def row(c):
    return at("X", m, c)


def summed(c):
    return t.add(row(c), at("R", m, c))


def centred(c):
    return t.sub(row(c), t.div(t.binder("sum", j, H, row(j)), H))


def gelu(x, step=lambda value: value):
    cubic = step(t.add(x, step(t.mul(t.real("0.044715"), step(t.mul(step(t.mul(x, x)), x))))))
    inner = step(t.mul(t.unary("sqrt", t.div(2, t.PI)), cubic))
    return t.mul(step(t.div(x, 2)), step(t.add(1, step(t.unary("tanh", inner)))))


def rope():
    half, x = t.floordiv(R, 2), at("X", m, h, d)
    straight, sin = rounded(t.mul(x, at("COS", m, d))), at("SIN", m, d)
    low = t.sub(straight, rounded(t.mul(at("X", m, h, t.add(d, half)), sin)))
    high = t.add(straight, rounded(t.mul(at("X", m, h, t.sub(d, half)), sin)))
    value = t.ite(t.lt(d, half), low, t.ite(t.lt(d, R), high, x))
    inputs = {"X": ranged(ACTIVATION, M, HEADS, D), "COS": ranged(1, M, R), "SIN": ranged(1, M, R)}
    return spec(QWEN, "layers[*].attn.q_rope", "rope", "X COS SIN Y HEADS D R BLOCK_H", inputs,
                {"Y": stored((M, HEADS, D), (m, h, d), value)},
                {"HEADS": 24, "D": 256, "R": 64, "BLOCK_H": 32})  # fmt: skip


def embed():
    inputs = {"IDS": Input((M,), "i64", 0, 248319), "W": ranged(MATRIX, t.integer(248320), H)}
    output = Output((M, H), "bf16", (m, h), at("W", t.read("IDS", [m], Sort.INT), h))
    return spec(QWEN, "embed", "embedding", "IDS W Y H BLOCK", inputs, {"Y": output}, {"H": 5120, "BLOCK": 8192})


def softmax():
    value = t.div(t.unary("exp", row(n)), t.binder("sum", k, N, t.unary("exp", row(k))))
    return spec(QWEN, "layers[*].attn.softmax", "softmax", "X Y N BLOCK", {"X": ranged(LOGIT, M, N)},
                {"Y": stored((M, N), (m, n), value)}, {"BLOCK": 1024}, sizes={"N": N},
                domains=TOKENS | {"N": Dimension(1, 16384, 4096)})  # fmt: skip


def loss():
    target = t.read("T", [m], Sort.INT)
    value = t.sub(t.unary("log", t.binder("sum", k, V, t.unary("exp", row(k)))), row(target))
    inputs = {"X": ranged(LOGIT, M, V), "T": Input((M,), "i64", 0, 248319, also=(-100,))}
    output = Output((M,), "f32", (m,), t.ite(t.eq(target, -100), 0, value))
    return spec(QWEN, "loss", "loss", "X T Y V BLOCK", inputs, {"Y": output}, {"V": 248320, "BLOCK": 4096})


def matmul():
    output = stored((M, N), (m, n), t.binder("sum", k, K, t.mul(row(k), at("W", n, k))))
    return spec(QWEN, "layers[*].mlp.down_proj", "matmul", "X W Y M N K BLOCK_M BLOCK_N BLOCK_K",
                {"X": ranged(ACTIVATION, M, K), "W": ranged(MATRIX, N, K)}, {"Y": output},
                {"N": 5120, "K": 17408, "BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64},
                (t.cdiv(M, t.var("BLOCK_M")), t.cdiv(N, t.var("BLOCK_N"))), sizes={"M": M})  # fmt: skip


def attention():
    group, seen = t.floordiv(h, t.floordiv(HEADS, KV_HEADS)), t.add(m, 1)
    weight = t.unary("exp", t.mul(t.binder("sum", k, D, t.mul(at("Q", m, h, k), at("K", j, group, k))), SCALE))
    value = t.div(t.binder("sum", j, seen, t.mul(weight, at("V", j, group, d))), t.binder("sum", j, seen, weight))
    inputs = {"Q": ranged(HEAD, M, HEADS, D), "K": ranged(HEAD, M, KV_HEADS, D), "V": ranged(ATTENDED, M, KV_HEADS, D)}
    return spec(QWEN, "layers[*].attn.core", "attention", "Q K V O M scale HEADS KV_HEADS D BLOCK_M BLOCK_N", inputs,
                {"O": stored((M, HEADS, D), (m, h, d), value)},
                {"HEADS": 24, "KV_HEADS": 4, "D": 256, "BLOCK_M": 64, "BLOCK_N": 32},
                (t.cdiv(M, t.var("BLOCK_M")), HEADS), sizes={"M": M}, scalars={"scale": Fraction(1, 16)})  # fmt: skip


INPUT_NORM, ONE_PLUS_W = "layers[*].input_norm", t.add(1, at("W", h))
SPECS = {
    "qwen_norm": norm(QWEN, INPUT_NORM, "X W Y", {"Y": t.mul(normalised(row), ONE_PLUS_W)}, 5120, 8192, "1e-6"),
    "smol_norm": norm(SMOL, INPUT_NORM, "X W Y", {"Y": t.mul(rounded(normalised(row)), at("W", h))},
                      576, 1024, "1e-5"),
    "add_norm": norm(QWEN, "layers[*].add_post_norm", "X R W S Y",
                     {"S": summed(h), "Y": t.mul(normalised(lambda c: rounded(summed(c))), ONE_PLUS_W)},
                     5120, 8192, "1e-6"),
    "layer_norm": norm(GPT2, INPUT_NORM, "X W B Y",
                       {"Y": t.add(t.mul(normalised(centred), at("W", h)), at("B", h))}, 768, 1024, "1e-5"),
    "act_mul": flat(QWEN, "layers[*].mlp.act_mul", "G U", 17408,
                    t.mul(rounded(t.mul(at("G", i), t.unary("sigmoid", at("G", i)))), at("U", i))),
    "gelu": flat(GPT2, "layers[*].mlp.act", "X", 3072, gelu(at("X", i), rounded)),
    "rope": rope(), "embed": embed(), "softmax": softmax(),
    "loss": loss(), "matmul": matmul(), "attention": attention(),
}  # fmt: skip


def corpus_cases(root=CORPUS):
    """Each row of a corpus, with its `source` and its `spec`."""
    rows = [json.loads(line) for index in sorted(root.glob("*/index.jsonl")) for line in index.read_text().splitlines()]
    return [r | {"source": (root / r["file"]).read_text(), "spec": SPECS[r["file"].split("/")[0]]} for r in rows]


def every_case():
    """Of both corpora."""
    return corpus_cases() + [case | {"file": f"fresh/{case['file']}"} for case in corpus_cases(CORPUS / "fresh")]


def add_release(path, model, release):
    return add_releases(path, {model: release})[model]
