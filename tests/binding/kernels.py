"""Kernels as a library would write them, with no annotation."""

HEADER = "import triton\nimport triton.language as tl\nimport tfe_trl as tfe\n\n"

NORM = """\
@triton.jit
def rms(out, out_stride, x, x_stride, gain, saved, width, epsilon, TILE: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, TILE)
    values = tl.load(x + row * x_stride + cols, mask=cols < width, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / width + epsilon)
    tl.store(saved + row, scale)
    gains = tl.load(gain + cols, mask=cols < width, other=0.0)
    tl.store(out + row * out_stride + cols, values * scale * gains, mask=cols < width)
"""
NORM_ARGS = "Y, Y.stride(0), X, X.stride(0), W, scratch(M), H, eps, TILE=next_power_of_2(H)"

GATHER = """\
@triton.jit
def gather(table, ids, out, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows, cols = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * 128 + tl.arange(0, 128)
    inside = (rows < tokens)[:, None]
    found = tl.load(table + tl.load(ids + rows, rows < tokens, 0)[:, None] * WIDTH + cols[None, :], inside)
    tl.store(out + rows[:, None] * WIDTH + cols[None, :], found, inside)
"""
GATHER_ARGS, GATHER_GRID = "W, IDS, Y, M, H, ROWS=4", "cdiv(M, ROWS), H // 128"

SOFTMAX = """\
@triton.jit
def softmax(x, out, stride, width, TILE: tl.constexpr):
    start, cols = tl.program_id(0) * stride, tl.arange(0, TILE)
    scores = tl.load(x + start + cols, cols < width, float("-inf")).to(tl.float32)
    weights = tl.exp(scores - tl.max(scores))
    tl.store(out + start + cols, weights / tl.sum(weights), cols < width)
"""


def bound(kernel, task, **binding):
    """The annotation is on line 5."""
    written = "".join(f", {name}={value!r}" for name, value in binding.items())
    return f'{HEADER}@tfe.implements("m:{task}"{written})\n{kernel}'


def norm(old="", new=""):
    source = bound(NORM, "smol_norm", args=NORM_ARGS)
    assert old in source
    return source.replace(old, new, 1)


def gather(old="", new=""):
    source = bound(GATHER, "embed", grid=GATHER_GRID, args=GATHER_ARGS)
    assert old in source
    return source.replace(old, new, 1)
