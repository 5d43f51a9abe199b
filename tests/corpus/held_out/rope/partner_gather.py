import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    h = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, D)[None, :]
    base = (tl.program_id(0) * HEADS + h) * D
    x = tl.load(X + base + d, h < HEADS, 0.0).to(tl.float32)
    p = tl.load(X + base + (d ^ (R // 2)), (h < HEADS) & (d < R), 0.0).to(tl.float32)
    c = tl.load(COS + tl.program_id(0) * R + d, d < R, 1.0).to(tl.float32)
    s = tl.load(SIN + tl.program_id(0) * R + d, d < R, 0.0).to(tl.float32)
    tl.store(Y + base + d, x * c + tl.where(d < R // 2, -p, p) * s, h < HEADS)
