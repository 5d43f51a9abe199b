import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    d = tl.arange(0, D)
    c = tl.load(COS + m * R + d, mask=d < R, other=1.0).to(tl.float32)
    s = tl.load(SIN + m * R + d, mask=d < R, other=0.0).to(tl.float32)
    s = tl.where((d & (R // 2)) == 0, -s, s)
    offs = m * HEADS * D + d
    for _ in tl.range(HEADS, loop_unroll_factor=2):
        x = tl.load(X + offs).to(tl.float32)
        tl.store(Y + offs, tl.fma(tl.gather(x, d ^ (R // 2), 0), s, x * c))
        offs += D
