import triton
import triton.language as tl


@triton.jit
def kernel(X, COS, SIN, Y, HEADS: tl.constexpr, D: tl.constexpr, R: tl.constexpr, BLOCK_H: tl.constexpr):
    m = tl.program_id(0)
    side = tl.arange(0, 2)[None, :, None]
    d = side * (R // 2) + tl.arange(0, R // 2)[None, None, :]
    c = tl.load(COS + m * R + d).to(tl.float32)
    s = tl.load(SIN + m * R + d).to(tl.float32) * (2 * side - 1)
    for first in range(0, HEADS, 8):
        base = (m * HEADS + first + tl.arange(0, 8)[:, None, None]) * D
        x = tl.load(X + base + d).to(tl.float32)
        tl.store(Y + base + d, x * c + tl.flip(x, 1) * s)
        for rest in range(R, D, R):
            tl.store(Y + base + rest + d, tl.load(X + base + rest + d))
