import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    h = tl.arange(0, BLOCK_H)[:, None]
    base = m * (HEADS * D) + h * D
    every = base + tl.arange(0, D)[None, :]
    tl.store(Y + every, tl.load(X + every, mask=h < HEADS), mask=h < HEADS)
    tl.debug_barrier()
    d = tl.arange(0, R)[None, :]
    x = tl.load(X + base + d, mask=h < HEADS).to(tl.float32)
    z = tl.load(X + base + tl.where(d < R // 2, d + R // 2, d - R // 2), mask=h < HEADS).to(tl.float32)
    sign = tl.where(d < R // 2, -1.0, 1.0)
    tl.store(Y + base + d, x * tl.load(COS + m * R + d) + sign * z * tl.load(SIN + m * R + d), mask=h < HEADS)
