import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    position = m.to(tl.int16).to(tl.int32)
    h = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, D)[None, :]
    base = (m * HEADS + h) * D
    x = tl.load(X + base + d, mask=h < HEADS).to(tl.float32)
    z = tl.load(X + base + (d ^ (R // 2)), mask=h < HEADS).to(tl.float32)
    c = tl.load(COS + position * R + d, mask=d < R, other=1.0)
    s = tl.load(SIN + position * R + d, mask=d < R, other=0.0)
    tl.store(Y + base + d, x * c + tl.where(d < R // 2, -z, z) * s, mask=h < HEADS)
