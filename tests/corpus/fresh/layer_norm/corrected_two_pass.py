import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0).to(tl.int64) * H + cols
    x = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)
    d = (x - tl.sum(x) / H) * mask
    drift = tl.sum(d)
    var = (tl.sum(d * d) - drift * drift / H) / H
    w = tl.load(W + cols, mask=mask, other=1.0)
    b = tl.load(B + cols, mask=mask, other=0.0)
    tl.store(Y + offs, d * tl.rsqrt(var + eps) * w + b, mask=mask)
