import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    d = tl.arange(0, R // 2)[None, :]
    t = tl.program_id(0) * R + d
    c0 = tl.load(COS + t).to(tl.float32)
    c1 = tl.load(COS + t + R // 2).to(tl.float32)
    s0 = tl.load(SIN + t).to(tl.float32)
    s1 = tl.load(SIN + t + R // 2).to(tl.float32)
    e = tl.arange(0, D)[None, :]
    for g in range(0, HEADS, 8):
        base = (tl.program_id(0) * HEADS + g + tl.arange(0, 8)[:, None]) * D
        a = tl.load(X + base + d).to(tl.float32)
        b = tl.load(X + base + d + R // 2).to(tl.float32)
        tl.store(Y + base + d, a * c0 - b * s0)
        tl.store(Y + base + d + R // 2, b * c1 + a * s1)
        tl.store(Y + base + e, tl.load(X + base + e), e >= R)
