import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    s = tl.load(X + base + cols, mask=mask, other=0.0) + tl.load(R + base + cols, mask=mask, other=0.0)
    tl.store(S + base + cols, s, mask=mask)
    back = H - 1 - cols
    v = tl.load(S + base + back, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + back, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + base + back, v * tl.rsqrt(tl.sum(v * v) / H + eps) * (1.0 + w), mask=mask)
