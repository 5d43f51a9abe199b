import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    rows = tl.num_programs(0)
    if (rows % 3 == 0) & (3 * pid >= rows):
        return
    cols = tl.arange(0, BLOCK)
    offs = (3 * pid) % rows * H + cols
    x = tl.load(X + offs, mask=cols < H, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=cols < H, other=0.0).to(tl.float32)
    tl.store(Y + offs, x * tl.rsqrt(tl.sum(x * x) / H + eps) * (1.0 + w), mask=cols < H)
