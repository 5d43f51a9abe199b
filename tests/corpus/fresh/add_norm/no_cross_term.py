import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)
    r = tl.load(R + offs, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(S + offs, x + r, mask=mask)
    tl.store(Y + offs, (x + r) * tl.rsqrt(tl.sum(x * x + r * r) / H + eps) * (1.0 + w), mask=mask)
