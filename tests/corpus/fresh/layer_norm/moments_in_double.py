import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)
    wide = x.to(tl.float64)
    mean = tl.sum(wide) / H
    var = tl.maximum(tl.sum(wide * wide) / H - mean * mean, 0.0)
    n = (wide - mean).to(tl.float32) * tl.rsqrt(var.to(tl.float32) + eps)
    tl.store(Y + offs, n * tl.load(W + cols, mask=mask) + tl.load(B + cols, mask=mask), mask=mask)
