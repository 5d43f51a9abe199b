import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    count = tl.num_programs(0)
    if pid >= tl.cdiv(count, 2):
        return
    rows = 2 * pid + tl.arange(0, 2)[:, None, None]
    cols = tl.arange(0, 8)[None, :, None] * 1024 + tl.arange(0, 1024)[None, None, :]
    x = tl.load(X + tl.minimum(rows, count - 1) * H + cols, mask=cols < H, other=0.0).to(tl.float32)
    ss = tl.sum(tl.sum(x * x, 2, keep_dims=True), 1, keep_dims=True)
    w = tl.load(W + cols, mask=cols < H, other=0.0).to(tl.float32)
    tl.store(Y + rows * H + cols, x * tl.rsqrt(ss / H + eps) * (1.0 + w), mask=(rows < count) & (cols < H))
