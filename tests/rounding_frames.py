"""Kernels with a gap for the arithmetic, to try spellings of it on the prover alone."""

import textwrap
from dataclasses import replace

from contracts import SPECS, at, flat, i
from node_contracts import MODEL, NODES, add_layer_norm, changed

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.datasets_builder.adaptation import in_dtype
from tfe_trl.datasets_builder.input_ranges import narrowed
from tfe_trl.spec.solution import Candidate
from tfe_trl.terms import build as t
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.prove.prover import prove

HELPERS = """
LOG2E = tl.constexpr(1.4426950408889634)

@triton.jit
def bf16(x):
    return x.to(tl.bfloat16).to(tl.float32)

@triton.jit
def fp16(x):
    return x.to(tl.float16).to(tl.float32)
"""
FLAT = """
at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
x = tl.load(X + at, mask=at < N, other=0.0).to(tl.float32)
{}
tl.store(Y + at, y, mask=at < N)
"""
GATED = FLAT.replace("X +", "G +").replace("{}", "u = tl.load(U + at, mask=at < N, other=0.0).to(tl.float32)\n{}")
ROW = """
lane = tl.arange(0, BLOCK)
at, live = tl.program_id(0) * H + lane, lane < H
x = tl.load(X + at, mask=live, other=0.0).to(tl.float32)
w = tl.load(W + lane, mask=live, other=0.0).to(tl.float32)
{}
tl.store(Y + at, y, mask=live)
"""
BIASED = ROW.replace("{}", "b = tl.load(B + lane, mask=live, other=0.0).to(tl.float32)\n{}")
ADDED = ROW.replace("{}", "r = tl.load(R + at, mask=live, other=0.0).to(tl.float32)\ntl.store(S + at, x + r, live)\n{}")
SOFTMAX = """
lane = tl.arange(0, 16384)
at = tl.program_id(0) * N + lane
x = tl.load(X + at, mask=lane < N, other=-float("inf")).to(tl.float32)
m = tl.max(x)
{}
tl.store(Y + at, y, mask=lane < N)
"""
LOSS = """
row, lane = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
target = tl.load(T + row)
x = tl.load(X + row * V + lane, mask=lane < V, other=-float("inf")).to(tl.float32)
picked = tl.load(X + row * V + tl.maximum(target, 0)).to(tl.float32)
others = tl.where(lane == target, -float("inf"), x)
{}
tl.store(Y + row, tl.where(target >= 0, y, 0.0))
"""
LINEAR = """
m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
k, y = tl.arange(0, BLOCK_K), tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
for start in range(0, K, BLOCK_K):
    x = tl.load(X + m * K + start + k[None, :], mask=m < M, other=0.0)
    w = tl.load(W + n * K + start + k[:, None])
    STEP
{}
tl.store(Y + m * N + n, y, mask=m < M)
"""
ATTENTION = """
first, head = tl.program_id(0) * BLOCK_M, tl.program_id(1)
i, d = first + tl.arange(0, BLOCK_M)[:, None], tl.arange(0, D)[None, :]
q = tl.load(Q + (i * HEADS + head) * D + d, mask=i < M, other=0.0)
top, total = tl.full((BLOCK_M, 1), -float("inf"), tl.float32), tl.zeros((BLOCK_M, 1), tl.float32)
acc = tl.zeros((BLOCK_M, D), tl.float32)
for start in range(0, tl.minimum(first + BLOCK_M, M), BLOCK_N):
    j = start + tl.arange(0, BLOCK_N)[:, None]
    there = (j * KV_HEADS + head // (HEADS // KV_HEADS)) * D + d
    k, v = tl.load(K + there, mask=j < M, other=0.0).T, tl.load(V + there, mask=j < M, other=0.0)
    seen = j.T <= i
    STEP
    top = new
{}
tl.store(O + (i * HEADS + head) * D + d, y, mask=i < M)
"""
ONLINE = """s = tl.where(seen, tl.dot(q, k) * scale, -float("inf"))
new = tl.maximum(top, tl.max(s, 1, keep_dims=True))
p, keep = tl.exp(s - new), tl.exp(top - new)
total = total * keep + tl.sum(p, 1, keep_dims=True)
acc = acc * keep + tl.dot(p.to(v.dtype), v)"""


def in_fp16(spec):
    return narrowed(in_dtype(spec, "fp16"))


def without_roundings(spec):
    """As a spec stored without them is read."""
    return replace(spec, outputs={name: replace(y, narrow=()) for name, y in spec.outputs.items()})


GELU = FLAT.replace("{}", "z = 0.7978845608028654 * (x + 0.044715 * x * x * x)\n{}")
DIVIDED = ATTENTION.replace("{}", "y = acc / total").replace("STEP", "{}")
BIAS = "b = tl.load(B + n).to(tl.float32)\n"
FRAMES = {
    "swiglu": (SPECS["act_mul"], GATED),
    "swiglu in fp16": (in_fp16(SPECS["act_mul"]), GATED),
    "sigmoid": (flat(MODEL, "act", "X", 4096, t.unary("sigmoid", at("X", i))), FLAT),
    "gelu": (SPECS["gelu"], GELU),
    "gelu in fp32": (without_roundings(SPECS["gelu"]), GELU),
    "softplus": (NODES["softplus"], FLAT),
    "cap": (NODES["capped_logits"], FLAT),
    "norm": (SPECS["qwen_norm"], ROW),
    "plain norm": (SPECS["smol_norm"], ROW),
    "norm in fp16": (in_fp16(SPECS["smol_norm"]), ROW),
    "add_norm": (SPECS["add_norm"], ADDED),
    "layer_norm": (SPECS["layer_norm"], BIASED),
    "add_layer_norm": (add_layer_norm(), ADDED.replace("{}", "b = tl.load(B + lane, live, 0.0).to(tl.float32)\n{}")),
    "softmax": (SPECS["softmax"], SOFTMAX),
    "loss": (changed(SPECS["loss"], inputs={"T": replace(SPECS["loss"].inputs["T"], hi=3999)}, V=4000), LOSS),
    "linear": (SPECS["matmul"], LINEAR.replace("{}", "").replace("STEP", "{}")),
    "linear_gelu": (NODES["linear_gelu"], LINEAR.replace("STEP", "y += tl.dot(x, w)").replace("{}", BIAS + "{}")),
    "attention": (NODES["attention_128"], DIVIDED),
    "attention in fp16": (in_fp16(NODES["attention_128"]), DIVIDED),
    "capped attention": (changed(NODES["capped_window"], WINDOW=2**17), DIVIDED),
    "sink": (NODES["sink"], ATTENTION.replace("STEP", ONLINE.replace("\n", "\n    "))),
    "attention's end": (NODES["attention_128"], ATTENTION.replace("STEP", ONLINE.replace("\n", "\n    "))),
}


def source_of(frame, arithmetic):
    spec, text = FRAMES[frame]
    margin = "    " if "    {}" in text else ""
    body = text.replace("{}", arithmetic.replace("\n", "\n" + margin))
    return f"{HELPERS}\n@triton.jit\n{spec.signature}{textwrap.indent(body, '    ')}"


def translated(frame, arithmetic, helpers=""):
    return translate(read_kernel(Candidate.plain(FRAMES[frame][0], helpers + source_of(frame, arithmetic))))


def attempt(frame, arithmetic, helpers=""):
    return prove(translated(frame, arithmetic, helpers).program, Candidate.plain(FRAMES[frame][0]))
