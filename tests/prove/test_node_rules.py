"""Rules that the corpus's tasks do not need, each on a kernel that needs it and on a twin that is wrong."""

import textwrap
from dataclasses import replace

import pytest
from contracts import SPECS, TOKENS
from node_contracts import NODES, changed

from tfe_trl.answer.kernel.source import read_kernel
from tfe_trl.datasets_builder.adaptation import in_dtype
from tfe_trl.datasets_builder.input_ranges import narrowed
from tfe_trl.spec.problem import Dimension
from tfe_trl.spec.solution import Candidate
from tfe_trl.triton_ir.frontend import translate
from tfe_trl.verifier.prove.prover import prove

CONV = (
    NODES["odd_conv"],
    """
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    live = (m < M) & (c < C)
    y = tl.zeros((BLOCK_M, BLOCK_C), tl.float32) + tl.load(B + c, mask=c < C, other=0.0).to(tl.float32)
    {}
    tl.store(Y + m * C + c, y * tl.sigmoid(y), mask=live)
    """,
)
TAP = """
    x = tl.load(X + (m - back) * C + c, mask=live & (m >= {first}), other=0.0).to(tl.float32)
    y += x * tl.load(W + c * TAPS + {tap}, mask=c < C, other=0.0).to(tl.float32)"""
PAIR = (
    changed(SPECS["smol_norm"], H=2, BLOCK=2),
    """
    at, lane = tl.program_id(0) * H, tl.arange(0, BLOCK)
    x = tl.load(X + at + lane).to(tl.float32)
    {}
    tl.store(Y + at + lane, x * tl.rsqrt(ss / H + eps) * tl.load(W + lane))
    """,
)
FEW_COLUMNS = (
    changed(SPECS["matmul"], N=1024, K=64),
    """
    {}
    m = number // 8 * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    n, k = number % 8 * BLOCK_N + tl.arange(0, BLOCK_N)[None, :], tl.arange(0, K)
    y = tl.dot(tl.load(X + m * K + k[None, :], mask=m < M, other=0.0), tl.load(W + n * K + k[:, None]))
    tl.store(Y + m * N + n, y, mask=m < M)
    """,
)
ONE_KEY = (
    replace(SPECS["softmax"], domains=TOKENS | {"N": Dimension(1, 1, 1)}),
    """
    x = tl.load(X + tl.program_id(0)).to(tl.float32)
    {}
    tl.store(Y + tl.program_id(0), y)
    """,
)
HALF_NORM = (
    narrowed(in_dtype(SPECS["smol_norm"], "fp16")),
    """
    lane = tl.arange(0, BLOCK)
    at = tl.program_id(0) * H + lane
    x = tl.load(X + at, mask=lane < H, other=0.0).to(tl.float32)
    w = tl.load(W + lane, mask=lane < H, other=0.0).to(tl.float32)
    root = tl.sqrt(tl.sum(x * x) / H + eps)
    {}
    tl.store(Y + at, y, mask=lane < H)
    """,
)
LINEAR = (
    changed(SPECS["matmul"], N=128, K=192),
    """
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    n, k = tl.arange(0, BLOCK_N)[None, :], tl.arange(0, 64)
    y = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for i in tl.static_range(0, K, 64):
        x, w = tl.load(X + m * K + i + k[None, :], mask=m < M, other=0.0), tl.load(W + n * K + i + k[:, None])
        {}
    tl.store(Y + m * N + n, y, mask=m < M)
    """,
)
CAP = """
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + at, mask=at < N, other=0.0).to(tl.float32)
    y = 30.0 * libdevice.tanh(x / 30.0)
    {}
    tl.store(Y + at, y, mask=at < N)
    """
HALF_CAP, FULL_CAP = ((narrowed(in_dtype(NODES["capped_logits"], dtype)), CAP) for dtype in ("fp16", "fp32"))

# The body has one {}, for which the first text is right and the second is not.
TWINS = {
    "a window has every tap": (
        CONV,
        "for back in tl.static_range({}):" + TAP.format(first="back", tap="TAPS - 1 - back"),
        "TAPS",
        "TAPS - 1",
    ),
    "a window's taps are in order": (
        CONV,
        "for back in range(TAPS):" + TAP.format(first="back", tap="{}"),
        "TAPS - 1 - back",
        "back",
    ),
    "a window reaches the first row": (
        CONV,
        "for back in range(TAPS):" + TAP.format(first="{}", tap="TAPS - 1 - back"),
        "back",
        "back + 1",
    ),
    "a window may be a masked axis of a tile": (
        CONV,
        "k = tl.arange(0, 4)[:, None, None]\nrow = m[None] + k - (TAPS - 1)\n"
        "x = tl.load(X + row * C + c[None], mask=live[None] & (row >= 0) & (k < {}), other=0.0).to(tl.float32)\n"
        "y += tl.sum(x * tl.load(W + c[None] * TAPS + k, mask=(c[None] < C) & (k < TAPS), other=0.0), 0)",
        "TAPS",
        "TAPS - 1",
    ),
    "a window accumulates in fp32": (
        CONV,
        "bias, y = y, y * 0.0\nfor back in tl.static_range(TAPS):"
        + TAP.format(first="back", tap="TAPS - 1 - back")
        + "\n    if back:\n        y = y.to({}).to(tl.float32)\ny += bias",
        "tl.float32",
        "tl.bfloat16",
    ),
    "so do a few scaled dots": (
        LINEAR,
        "y = (y + 1.0 * tl.dot(x, w)).to({}).to(tl.float32)",
        "tl.float32",
        "tl.bfloat16",
    ),
    "a divisor that overflows in fp16 is not huge": (
        HALF_CAP,
        "y = 30.0 - 60.0 / (1.0 + tl.exp(x / 15.0).to({}).to(tl.float32))",
        "tl.float32",
        "tl.float16",
    ),
    "an overflow in fp16 saturates only while it is large": (
        HALF_CAP,
        "y = 30.0 * libdevice.tanh((x * {0}).to(tl.float16).to(tl.float32) / {0} / 30.0)",
        "8.0",
        "1024.0",
    ),
    "the least fp32 keeps its sign": (
        FULL_CAP,
        "y = tl.where(x * {} >= 0.0, y + tl.minimum(x, 0.0), y)",
        "0.75",
        "0.5",
    ),
    "a sum of two terms has both": (
        PAIR,
        "k = tl.arange(0, 8)\nz = tl.load(X + at + k, mask=k < {}, other=0.0).to(tl.float32)\nss = tl.sum(z * z)",
        "H",
        "H - 1",
    ),
    "a sum of two lanes is the spec's": (PAIR, "ss = tl.sum(x * {})", "x", "tl.abs(x)"),
    "a sum of one term is that term": (
        (changed(PAIR[0], H=1, BLOCK=1), PAIR[1]),
        "k = tl.arange(0, 8)\nz = tl.load(X + at + k, mask=k < H, other={}).to(tl.float32)\nss = tl.sum(z * z)",
        "0.0",
        "1.0",
    ),
    "few programs are numbered as many are": (
        FEW_COLUMNS,
        "number = tl.program_id(1) * tl.num_programs({}) + tl.program_id(0)",
        "0",
        "1",
    ),
    "only a plain value cancels itself": (
        ONE_KEY,
        "a, b = {}\ny = tl.exp(a - b)",
        "x * 0.7, x * 0.7",
        "tl.sigmoid((x * x - 9.0) * 1e6), tl.sigmoid(tl.fma(x, x, -9.0) * 1e6)",
    ),
    "a row of one element needs no maximum, but a shift": (
        ONE_KEY,
        "k = tl.arange(0, 16)\nz = tl.load(X + tl.program_id(0) + k, mask=k < N, other=-float('inf')).to(tl.float32)\n"
        "y = tl.exp(x - {0}) / tl.sum(tl.exp(z - {0}))",
        "tl.max(z)",
        "0.0",
    ),
    "only a part of the spec is as small as the spec": (
        HALF_NORM,
        "y = ({0}).to(tl.float16).to(tl.float32) * w",
        "x / root",
        "(x * 4096.0 / root).to(tl.float16).to(tl.float32) / 4096.0",
    ),
    "a part of the spec may itself be too large for fp16": (
        HALF_NORM,
        "y = x * w / tl.sqrt({} / H + eps)",
        "tl.sum(x * x)",
        "tl.sum(x * x).to(tl.float16).to(tl.float32)",
    ),
}


def attempt(spec, frame, body):
    lines = textwrap.indent(textwrap.dedent(frame).format(body), "    ")
    return prove(
        translate(read_kernel(Candidate.plain(spec, f"@triton.jit\n{spec.signature}{lines}"))).program,
        Candidate.plain(spec),
    )


@pytest.mark.parametrize("rule", TWINS)
def test_the_side_condition_decides(rule):
    task, body, sound, unsound = TWINS[rule]
    proved, refused = attempt(*task, body.format(sound)), attempt(*task, body.format(unsound))
    assert ([lead.message for lead in proved.leads], proved.unsupported) == ([], None)
    assert refused.leads
