"""The tasks that are timed, each with the PyTorch code that a model would run for it."""

import sys
from pathlib import Path

import torch
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from contracts import SPECS
from node_contracts import NODES, attention, changed

MEMORY, MATMUL, ATTENTION = "memory-bound", "matmul", "attention"


def normalised(x, eps=1e-6):
    x = x.float()
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)


def rms_norm(X, W):
    return (normalised(X) * W).to(X.dtype)


def offset_norm(X, W):
    return (normalised(X) * (1 + W.float())).to(X.dtype)


def add_norm(X, R, W):
    return X + R, offset_norm(X + R, W)


def layer_norm(X, W, B):
    return functional.layer_norm(X, W.shape, W, B)


def rope(X, COS, SIN):
    turned, kept = X[..., : COS.shape[-1]], X[..., COS.shape[-1] :]
    low, high = turned.chunk(2, -1)
    return torch.cat([turned * COS[:, None] + torch.cat([-high, low], -1) * SIN[:, None], kept], -1)


def interleaved_rope(X, COS, SIN):
    turned, kept = X[..., : COS.shape[-1]], X[..., COS.shape[-1] :]
    partner = torch.stack([-turned[..., 1::2], turned[..., ::2]], -1).flatten(-2)
    return torch.cat([turned * COS[:, None] + partner * SIN[:, None], kept], -1)


def conv(X, W, B):
    taps = W.shape[1]
    padded = functional.pad(X.float(), (0, 0, taps - 1, 0))
    return functional.silu(sum(padded[tap : tap + len(X)] * W[:, tap] for tap in range(taps)) + B).to(X.dtype)


def linear(X, W, B=None):
    return functional.linear(X, W, B)


def causal(Q, K, V):
    q, k, v = (x.transpose(0, 1)[None] for x in (Q, K, V))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def gelu(X):
    return functional.gelu(X, approximate="tanh")


CASES = {
    "qwen_norm": (MEMORY, SPECS["qwen_norm"], offset_norm),
    "smol_norm": (MEMORY, SPECS["smol_norm"], rms_norm),
    "add_norm": (MEMORY, SPECS["add_norm"], add_norm),
    "layer_norm": (MEMORY, SPECS["layer_norm"], layer_norm),
    "act_mul": (MEMORY, SPECS["act_mul"], lambda G, U: functional.silu(G) * U),
    "gelu": (MEMORY, SPECS["gelu"], gelu),
    "rope": (MEMORY, SPECS["rope"], rope),
    "embed": (MEMORY, SPECS["embed"], lambda IDS, W: functional.embedding(IDS, W)),
    "softmax": (MEMORY, SPECS["softmax"], lambda X: X.float().softmax(-1).to(X.dtype)),
    "loss": (MEMORY, SPECS["loss"], lambda X, T: functional.cross_entropy(X.float(), T, reduction="none")),
    "matmul": (MATMUL, SPECS["matmul"], linear),
    "attention": (ATTENTION, SPECS["attention"], causal),
    "norm_2048": (MEMORY, changed(SPECS["smol_norm"], H=2048, BLOCK=2048), rms_norm),
    "norm_16384": (MEMORY, changed(SPECS["smol_norm"], H=16384, BLOCK=16384), rms_norm),
    "head_norm": (MEMORY, NODES["head_norm"], rms_norm),
    "gated_head_norm": (MEMORY, NODES["gated_head_norm"], lambda X, G, W: rms_norm(X, W) * functional.silu(G)),
    "full_rope": (MEMORY, NODES["full_rope"], rope),
    "interleaved_rope": (MEMORY, NODES["interleaved_rope"], interleaved_rope),
    "norm_rope": (MEMORY, NODES["norm_rope"], lambda X, COS, SIN, W: rope(rms_norm(X, W), COS, SIN)),
    "conv": (MEMORY, NODES["conv"], conv),
    "log_softmax": (MEMORY, changed(NODES["log_softmax"], V=32000), lambda X: X.float().log_softmax(-1).to(X.dtype)),
    "linear_4096x4096": (MATMUL, changed(SPECS["matmul"], N=4096, K=4096), linear),
    "linear_14336x4096": (MATMUL, changed(SPECS["matmul"], N=14336, K=4096), linear),
    "linear_1024x4096": (MATMUL, changed(SPECS["matmul"], N=1024, K=4096), linear),
    "linear_768x3072": (MATMUL, changed(SPECS["matmul"], N=768, K=3072), linear),
    "linear_576x1536": (MATMUL, changed(SPECS["matmul"], N=576, K=1536), linear),
    "linear_gelu": (MATMUL, NODES["linear_gelu"], lambda X, W, B: gelu(linear(X, W, B))),
    "gated_linear": (MATMUL, NODES["gated_linear"], lambda X, W, W2: functional.silu(linear(X, W)) * linear(X, W2)),
    "lm_head": (MATMUL, changed(NODES["lm_head"], N=32000, K=2048), linear),
    "attention_128": (ATTENTION, NODES["attention_128"], causal),
    "attention_64": (ATTENTION, attention(D=64, HEADS=12, KV_HEADS=12), causal),
}
