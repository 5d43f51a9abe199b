"""The twelve tasks again, in plain float64 torch. Nothing here comes from tfe_trl, so a fault there cannot hide here.

A formula gets the inputs and some token rows. For each output it returns the exact value of those rows and a size, of
which the tolerance is a fixed share: the magnitude of the terms added, widened where the task is ill-conditioned.
A model gets the same, and returns those rows as transformers computes them in bf16.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

ACTIVATION, WEIGHT = 9984.0, 100.0  # as bf16 has them; the hard inputs go further
VOCABULARY = 248320
IGNORED = -100


@dataclass(frozen=True)
class Task:
    parameters: str
    inputs: Callable  # from the dimensions to {name: (shape, limit)}; "ids" and "targets" stand for integer limits
    outputs: Callable  # from the dimensions to {name: shape}
    formula: Callable
    model: Callable
    constexprs: dict[str, int]
    cpu_shapes: list[dict[str, int]]
    gpu_shapes: list[dict[str, int]]
    grid: Callable = lambda M, **_: (M,)
    sizes: Callable = lambda **_: {}
    scalars: dict[str, float] = field(default_factory=dict)
    output_dtype: torch.dtype = torch.bfloat16
    logits: bool = False  # whether X has their narrower range
    cpu_programs: int | None = None  # how many the interpreter runs, where all would take too long


def tokens(*counts):
    return [{"M": count} for count in counts]


def cdiv(a, b):
    return -(-a // b)


def norm(names, width, block, eps, gain_offset):
    def formula(t, rows):
        x, w = t["X"][rows].double(), t["W"].double()
        results = {}
        if "R" in t:
            x = x + t["R"][rows].double()
            results["S"] = (x, x.abs())
        centred = x - x.mean(1, keepdim=True) if "B" in t else x
        inverse = (centred.square().mean(1, keepdim=True) + eps).rsqrt()
        y, size = centred * inverse * (gain_offset + w), centred.abs() * inverse * (gain_offset + w.abs())
        if "R" in t:  # a few fp32 roundings of each term, where the two cancel exactly
            size = size + t["R"][rows].double().abs() * 2**-14 * inverse * (gain_offset + w.abs())
        if "B" in t:
            error_of_mean = x.abs().amax(1, keepdim=True) * 2**-11  # a chain of fp32 additions, as in a fold
            y, size = y + t["B"].double(), size + t["B"].double().abs() + error_of_mean * inverse * w.abs()
        return results | {"Y": (y, size)}

    def model(t, rows):
        x = t["X"][rows] + t["R"][rows] if "R" in t else t["X"][rows]
        if "B" in t:
            return {"Y": F.layer_norm(x, (width,), t["W"], t["B"], eps)}
        normalised = x.float() * (x.float().square().mean(1, keepdim=True) + eps).rsqrt()
        y = (normalised * (1 + t["W"].float())).bfloat16() if gain_offset else t["W"] * normalised.bfloat16()
        return {"S": x, "Y": y}

    return Task(
        f"{' '.join(names)} eps H BLOCK",
        lambda M: {n: ((M, width), ACTIVATION) if n in "XR" else ((width,), WEIGHT) for n in names if n not in "SY"},
        lambda M: {n: (M, width) for n in names if n in "SY"},
        formula,
        model,
        {"H": width, "BLOCK": block},
        tokens(1, 2, 9),
        tokens(1, 2, 3, 67, 1061, 4096, 65536),
        scalars={"eps": eps},
    )


def pointwise(names, width, formula, model):
    return Task(
        f"{' '.join(names)} Y N BLOCK",
        lambda M: {name: ((M, width), ACTIVATION) for name in names},
        lambda M: {"Y": (M, width)},
        formula,
        model,
        {"BLOCK": 2048},
        tokens(1, 2, 3),
        tokens(1, 2, 3, 67, 1061, 4096, 65535),
        grid=lambda M: (cdiv(M * width, 2048),),
        sizes=lambda M: {"N": M * width},
    )


def act_mul(t, rows):
    g = t["G"][rows].double()
    y = g * g.sigmoid() * t["U"][rows].double()
    return {"Y": (y, y.abs() * (1 + (-g).clamp(min=0) / 4))}


def act_mul_model(t, rows):
    return {"Y": F.silu(t["G"][rows]) * t["U"][rows]}


def gelu(t, rows):
    x = t["X"][rows].double()
    tanh = (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()
    return {"Y": (x / 2 * (1 + tanh), x.abs() / 2 * (1 + tanh.abs()))}


def gelu_model(t, rows):
    x = t["X"][rows]
    return {"Y": 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())}


def rope(t, rows):
    x, cos, sin = t["X"][rows].double(), t["COS"][rows, None].double(), t["SIN"][rows, None].double()
    straight, crossed = x[..., :64] * cos, torch.cat([-x[..., 32:64], x[..., :32]], -1) * sin
    rest = x[..., 64:]
    return {"Y": (torch.cat([straight + crossed, rest], -1), torch.cat([straight.abs() + crossed.abs(), 0 * rest], -1))}


def rope_model(t, rows):
    x, cos, sin = t["X"][rows], t["COS"][rows, None], t["SIN"][rows, None]
    turned = x[..., :64] * cos + torch.cat([-x[..., 32:64], x[..., :32]], -1) * sin
    return {"Y": torch.cat([turned, x[..., 64:]], -1)}


def embed(t, rows):
    y = t["W"][t["IDS"][rows]].double()
    return {"Y": (y, torch.zeros_like(y))}


def embed_model(t, rows):
    return {"Y": F.embedding(t["IDS"][rows], t["W"])}


def softmax(t, rows):
    x = t["X"][rows].double()
    y = x.softmax(1)
    return {"Y": (y, y * (1 + (x.amax(1, keepdim=True) - x) / 4))}


def softmax_model(t, rows):
    return {"Y": t["X"][rows].softmax(1, dtype=torch.float32).bfloat16()}


def loss(t, rows):
    x, target = t["X"][rows].double(), t["T"][rows]
    y = x.logsumexp(1) - x.gather(1, target.clamp(min=0)[:, None])[:, 0]
    size = 1 / 128 + y / 16 + x.abs().amax(1) * 2**-12  # the output is fp32
    return {"Y": (y * (target != IGNORED), size * (target != IGNORED))}


def loss_model(t, rows):
    return {"Y": F.cross_entropy(t["X"][rows].float(), t["T"][rows], ignore_index=IGNORED, reduction="none")}


def matmul(t, rows):
    x = t["X"][rows].double()
    y = torch.cat([x @ w.double().T for w in t["W"].split(256)], 1)
    terms = torch.cat([x.abs() @ w.double().abs().T for w in t["W"].split(256)], 1)
    return {"Y": (y, y.abs() + terms * 2**-8)}


def matmul_model(t, rows):
    """With the sum in fp32 throughout, which cuBLAS does not promise when it splits one."""
    x = t["X"][rows].float()
    return {"Y": torch.cat([x @ w.float().T for w in t["W"].split(256)], 1).bfloat16()}


def attention(t, rows):
    q = t["Q"][rows].double().unflatten(1, (4, 6))
    k, v = t["K"].double(), t["V"].double()
    scores = torch.einsum("mghd,ngd->mghn", q, k) / 16
    future = torch.arange(len(k), device=rows.device) > rows[:, None, None, None]
    weights = scores.masked_fill(future, -math.inf).softmax(-1)
    y, terms = (torch.einsum("mghn,ngd->mghd", weights, values) for values in (v, v.abs()))
    size = terms * (1 + scores.abs().amax(-1, keepdim=True) * 2**-10)
    return {"O": (y.flatten(1, 2), size.flatten(1, 2))}


def attention_model(t, rows):
    scores = torch.einsum("mghd,ngd->mghn", t["Q"][rows].unflatten(1, (4, 6)), t["K"]) / 16
    future = torch.arange(len(t["K"]), device=rows.device) > rows[:, None, None, None]
    weights = scores.masked_fill(future, -math.inf).softmax(-1, dtype=torch.float32).bfloat16()
    return {"O": torch.einsum("mghn,ngd->mghd", weights, t["V"]).flatten(1, 2)}


def rows_by_columns(*pairs):
    return [{"M": m, "N": n} for m, n in pairs]


TASKS = {
    "qwen_norm": norm("XWY", 5120, 8192, 1e-6, 1),
    "smol_norm": norm("XWY", 576, 1024, 1e-5, 0),
    "add_norm": norm("XRWSY", 5120, 8192, 1e-6, 1),
    "layer_norm": norm("XWBY", 768, 1024, 1e-5, 0),
    "act_mul": pointwise("GU", 17408, act_mul, act_mul_model),
    "gelu": pointwise("X", 3072, gelu, gelu_model),
    "rope": Task(
        "X COS SIN Y HEADS D R BLOCK_H",
        lambda M: {"X": ((M, 24, 256), ACTIVATION), "COS": ((M, 64), 1.0), "SIN": ((M, 64), 1.0)},
        lambda M: {"Y": (M, 24, 256)},
        rope,
        rope_model,
        {"HEADS": 24, "D": 256, "R": 64, "BLOCK_H": 32},
        tokens(1, 5),
        tokens(1, 2, 3, 67, 4096, 65536),
    ),
    "embed": Task(
        "IDS W Y H BLOCK",
        lambda M: {"IDS": ((M,), "ids"), "W": ((VOCABULARY, 5120), WEIGHT)},
        lambda M: {"Y": (M, 5120)},
        embed,
        embed_model,
        {"H": 5120, "BLOCK": 8192},
        tokens(1, 4, 19),
        tokens(1, 2, 3, 67, 4096, 65536),
    ),
    "softmax": Task(
        "X Y N BLOCK",
        lambda M, N: {"X": ((M, N), ACTIVATION)},
        lambda M, N: {"Y": (M, N)},
        softmax,
        softmax_model,
        {"BLOCK": 1024},
        rows_by_columns((1, 1), (3, 1025), (2, 2048)),
        rows_by_columns(
            (1, 1), (2, 2), (3, 1023), (2, 1024), (5, 1025), (67, 4097), (3, 16383), (4096, 4096), (65536, 16384)
        ),
        sizes=lambda M, N: {"N": N},
        logits=True,
    ),
    "loss": Task(
        "X T Y V BLOCK",
        lambda M: {"X": ((M, VOCABULARY), ACTIVATION), "T": ((M,), "targets")},
        lambda M: {"Y": (M,)},
        loss,
        loss_model,
        {"V": VOCABULARY, "BLOCK": 4096},
        tokens(3),
        tokens(1, 3, 67, 8700),  # row offsets leave int32 from row 8649
        output_dtype=torch.float32,
        logits=True,
    ),
    "matmul": Task(
        "X W Y M N K BLOCK_M BLOCK_N BLOCK_K",
        lambda M: {"X": ((M, 17408), ACTIVATION), "W": ((5120, 17408), WEIGHT)},
        lambda M: {"Y": (M, 5120)},
        matmul,
        matmul_model,
        {"N": 5120, "K": 17408, "BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64},
        tokens(131),
        tokens(1, 17, 128, 131, 1153, 65535),
        grid=lambda M: (cdiv(M, 128), 40),
        sizes=lambda M: {"M": M},
        cpu_programs=2,
    ),
    "attention": Task(
        "Q K V O M scale HEADS KV_HEADS D BLOCK_M BLOCK_N",
        lambda M: {"Q": ((M, 24, 256), 16.0), "K": ((M, 4, 256), 16.0), "V": ((M, 4, 256), 16.0)},
        lambda M: {"O": (M, 24, 256)},
        attention,
        attention_model,
        {"HEADS": 24, "KV_HEADS": 4, "D": 256, "BLOCK_M": 64, "BLOCK_N": 32},
        tokens(1, 99),
        tokens(1, 2, 33, 64, 99, 1061, 8209),
        grid=lambda M: (cdiv(M, 64), 24),
        sizes=lambda M: {"M": M},
        scalars={"scale": 1 / 16},
        cpu_programs=8,
    ),
}
