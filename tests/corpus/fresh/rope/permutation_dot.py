import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    h = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, R)
    base = (m * HEADS + h) * D
    x = tl.load(X + base + d[None, :], mask=h < HEADS, other=0.0)
    gap = d[None, :] - d[:, None]
    turn = tl.where(gap == R // 2, 1.0, tl.where(gap == -(R // 2), -1.0, 0.0)).to(tl.bfloat16)
    c = tl.load(COS + m * R + d).to(tl.float32)[None, :]
    s = tl.load(SIN + m * R + d).to(tl.float32)[None, :]
    tl.store(Y + base + d[None, :], x * c + tl.dot(x, turn) * s, mask=h < HEADS)
    rest = R + tl.arange(0, D)[None, :]
    keep = (h < HEADS) & (rest < D)
    tl.store(Y + base + rest, tl.load(X + base + rest, mask=keep), mask=keep)
