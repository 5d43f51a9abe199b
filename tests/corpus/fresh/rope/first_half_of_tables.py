import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    h = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, D)[None, :]
    base = (m * HEADS + h) * D
    x = tl.load(X + base + d, mask=h < HEADS).to(tl.float32)
    z = tl.load(X + base + (d ^ (R // 2)), mask=h < HEADS).to(tl.float32)
    c = tl.load(COS + m * R + d % (R // 2)).to(tl.float32)
    s = tl.load(SIN + m * R + d % (R // 2)).to(tl.float32)
    tl.store(Y + base + d, tl.where(d < R, x * c + tl.where(d < R // 2, -z, z) * s, x), mask=h < HEADS)
