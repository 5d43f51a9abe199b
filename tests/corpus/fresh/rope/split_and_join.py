import triton
import triton.language as tl


@triton.jit
def halves(t, ROWS: tl.constexpr, R: tl.constexpr):
    return tl.split(tl.permute(tl.reshape(t.to(tl.float32), (ROWS, 2, R // 2)), (0, 2, 1)))


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    h = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, R)[None, :]
    base = (m * HEADS + h) * D
    x1, x2 = halves(tl.load(X + base + d, mask=h < HEADS, other=0.0), BLOCK_H, R)
    c1, c2 = halves(tl.load(COS + m * R + d), 1, R)
    s1, s2 = halves(tl.load(SIN + m * R + d), 1, R)
    y = tl.join(x1 * c1 - x2 * s1, x2 * c2 + x1 * s2).permute(0, 2, 1).reshape(BLOCK_H, R)
    tl.store(Y + base + d, y, mask=h < HEADS)
    for part in tl.static_range(1, D // R):
        tl.store(Y + base + part * R + d, tl.load(X + base + part * R + d, mask=h < HEADS), mask=h < HEADS)
