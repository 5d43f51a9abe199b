import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    total = tl.zeros((512,), tl.float32)
    lost = tl.zeros((512,), tl.float32)
    for i in range(H // 512):
        at = base + i * 512 + tl.arange(0, 512)
        s = tl.load(X + at).to(tl.float32) + tl.load(R + at).to(tl.float32)
        term = s * s - lost
        grown = total + term
        lost = (grown - total) - term
        total = grown
    inv = tl.rsqrt(tl.sum(total) / H + eps)
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    v = tl.load(X + base + cols, mask=mask).to(tl.float32) + tl.load(R + base + cols, mask=mask).to(tl.float32)
    tl.store(S + base + cols, v, mask=mask)
    tl.store(Y + base + cols, v * inv * (1.0 + tl.load(W + cols, mask=mask).to(tl.float32)), mask=mask)
