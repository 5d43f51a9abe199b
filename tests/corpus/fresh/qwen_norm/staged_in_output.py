import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    x = tl.load(X + base + cols, mask=mask, other=0.0)
    tl.store(Y + base + cols, x, mask=mask)
    f = x.to(tl.float32)
    inv = tl.rsqrt(tl.sum(f * f) / H + eps)
    tl.debug_barrier()
    staged = tl.load(Y + base + cols, mask=mask, other=0.0).to(tl.float32)
    gain = 1.0 + tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.debug_barrier()
    tl.store(Y + base + cols, staged * inv * gain, mask=mask)
