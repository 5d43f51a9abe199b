import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    h = tl.arange(0, BLOCK_H)[:, None, None]
    d = tl.arange(0, R // 2)[None, :, None] + tl.arange(0, 2)[None, None, :] * (R // 2)
    o = (tl.program_id(0) * HEADS + h) * D + d
    x = tl.load(X + o, h < HEADS, 0.0).to(tl.float32)
    a, b = tl.split(x)
    tl.store(Y + o, x * tl.load(COS + tl.program_id(0) * R + d).to(tl.float32) + tl.join(-b, a) * tl.load(SIN + tl.program_id(0) * R + d).to(tl.float32), h < HEADS)
    for k in range(R, D, R):
        tl.store(Y + o + k, tl.load(X + o + k, h < HEADS), h < HEADS)
