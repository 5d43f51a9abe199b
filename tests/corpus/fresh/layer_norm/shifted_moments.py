import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    pivot = tl.load(X + base).to(tl.float32)
    d = tl.where(mask, tl.load(X + base + cols, mask=mask).to(tl.float32) - pivot, 0.0)
    mean = tl.sum(d) / H
    var = tl.sum(d * d) / H - mean * mean
    w = tl.load(W + cols, mask=mask).to(tl.float32)
    b = tl.load(B + cols, mask=mask).to(tl.float32)
    tl.store(Y + base + cols, (d - mean) * tl.rsqrt(var + eps) * w + b, mask=mask)
