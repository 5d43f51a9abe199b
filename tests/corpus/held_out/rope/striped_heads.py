import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    d = tl.arange(0, D)
    lo = d < R // 2
    hi = (d >= R // 2) & (d < R)
    for j in range(HEADS):
        i = j * tl.num_programs(0) + tl.program_id(0)
        t = i // HEADS * R + d
        o = i * D + d
        x = tl.load(X + o).to(tl.float32)
        p = tl.load(X + o - R // 2, hi, 0.0).to(tl.float32) - tl.load(X + o + R // 2, lo, 0.0).to(tl.float32)
        y = x * tl.load(COS + t, d < R, 0.0).to(tl.float32) + p * tl.load(SIN + t, d < R, 0.0).to(tl.float32)
        tl.store(Y + o, tl.where(d < R, y, x))
