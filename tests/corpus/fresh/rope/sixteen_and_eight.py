import triton
import triton.language as tl


@triton.jit
def rotate(X, COS, SIN, Y, COUNT: tl.constexpr, D: tl.constexpr, R: tl.constexpr):
    HALF: tl.constexpr = R // 2
    i = tl.arange(0, HALF)[None, :]
    head = tl.arange(0, COUNT)[:, None] * D
    a = tl.load(X + head + i).to(tl.float32)
    b = tl.load(X + head + HALF + i).to(tl.float32)
    tl.store(Y + head + i, a * tl.load(COS + i) - b * tl.load(SIN + i))
    tl.store(Y + head + HALF + i, b * tl.load(COS + HALF + i) + a * tl.load(SIN + HALF + i))
    if D > R:
        d = tl.arange(0, D)[None, :]
        tl.store(Y + head + d, tl.load(X + head + d, mask=d >= R), mask=d >= R)


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    at = m * HEADS * D
    rotate(X + at, COS + m * R, SIN + m * R, Y + at, 16, D, R)
    rotate(X + at + 16 * D, COS + m * R, SIN + m * R, Y + at + 16 * D, 8, D, R)
