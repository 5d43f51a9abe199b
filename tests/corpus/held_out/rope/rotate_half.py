import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    h = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, R)[None, :]
    row = tl.program_id(0).to(tl.int64)
    base = (row * HEADS + h) * D
    ok = h < HEADS
    x = tl.load(X + base + d, ok, 0.0).to(tl.float32)
    p = tl.load(X + base + (d + R // 2) % R, ok, 0.0).to(tl.float32)
    sign = tl.where(d < R // 2, -1.0, 1.0)
    tl.store(Y + base + d, x * tl.load(COS + row * R + d).to(tl.float32) + sign * p * tl.load(SIN + row * R + d).to(tl.float32), ok)
    for k in tl.static_range(R, D, R):
        tl.store(Y + base + k + d, tl.load(X + base + k + d, ok), ok)
