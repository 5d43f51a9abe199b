import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(x) / H
    var = tl.sum(x * x) / H - mean * mean
    y = (x - mean) * tl.rsqrt(var + eps) * tl.load(W + cols, mask=mask) + tl.load(B + cols, mask=mask)
    tl.store(Y + offs, y, mask=mask)
