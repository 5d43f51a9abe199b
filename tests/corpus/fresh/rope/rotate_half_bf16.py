import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    heads = tl.arange(0, BLOCK_H)[:, None]
    d = tl.arange(0, D)[None, :]
    offs = token * HEADS * D + heads * D + d
    live = heads < HEADS
    x = tl.load(X + offs, mask=live, other=0.0)
    upper = tl.load(X + offs + R // 2, mask=live & (d < R // 2), other=0.0)
    lower = tl.load(X + offs - R // 2, mask=live & (d >= R // 2) & (d < R), other=0.0)
    cos = tl.load(COS + token * R + d, mask=d < R, other=1.0)
    sin = tl.load(SIN + token * R + d, mask=d < R, other=0.0)
    tl.store(Y + offs, x * cos + (lower - upper) * sin, mask=live)
