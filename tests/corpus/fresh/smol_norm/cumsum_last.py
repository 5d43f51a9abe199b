import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=cols < H, other=0.0).to(tl.float32)
    running = tl.cumsum(x * x, 0)
    ss = tl.sum(tl.where(cols == H - 1, running, 0.0), 0)
    w = tl.load(W + cols, mask=cols < H, other=0.0).to(tl.float32)
    tl.store(Y + offs, x * w * tl.rsqrt(ss / H + eps), mask=cols < H)
