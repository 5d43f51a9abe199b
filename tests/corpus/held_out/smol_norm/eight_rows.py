import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    if (tl.program_id(0) % 8 == 7) | (tl.program_id(0) == tl.num_programs(0) - 1):
        rows = tl.program_id(0) // 8 * 8 + tl.arange(0, 8)
        c = tl.arange(0, BLOCK)
        ok = (rows[:, None] <= tl.program_id(0)) & (c[None, :] < H)
        o = rows[:, None] * H + c[None, :]
        x = tl.load(X + o, mask=ok, other=0.0).to(tl.float32)
        r = tl.rsqrt(tl.sum(x * x, 1) / H + eps)
        w = tl.load(W + c, mask=c < H, other=0.0).to(tl.float32)
        tl.store(Y + o, x * r[:, None] * w[None, :], mask=ok)
