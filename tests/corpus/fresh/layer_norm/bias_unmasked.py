import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)
    d = tl.where(mask, x - tl.sum(x) / H, 0.0)
    tl.store(
        Y + offs, d * tl.rsqrt(tl.sum(d * d) / H + eps) * tl.load(W + cols, mask=mask) + tl.load(B + cols), mask=mask
    )
