import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=cols < H, other=0.0).to(tl.float32)
    v = tl.sum(x * x) / H + eps
    r = tl.rsqrt(v)
    r = r * (1.5 - 0.5 * v * r * r)
    tl.store(Y + offs, x * r * tl.load(W + cols, mask=cols < H, other=0.0), mask=cols < H)
