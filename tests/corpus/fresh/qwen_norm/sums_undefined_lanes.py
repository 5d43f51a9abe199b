import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=cols < H).to(tl.float32)
    w = tl.load(W + cols, mask=cols < H).to(tl.float32)
    tl.store(Y + offs, x * tl.rsqrt(tl.sum(x * x) / H + eps) * (1.0 + w), mask=cols < H)
