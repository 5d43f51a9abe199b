import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    LOG2E: tl.constexpr = 1.4426950408889634
    base = tl.program_id(0) * N
    m = -1e9
    l = 0.0
    start = 0
    while start < N:
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + base + cols, mask=cols < N, other=0.0).to(tl.float32)
        x = tl.where(cols < N, x, -1e9)
        top = tl.maximum(m, tl.max(x))
        l = l * tl.exp2((m - top) * LOG2E) + tl.sum(tl.exp2((x - top) * LOG2E))
        m = top
        start += BLOCK
    for i in range(tl.cdiv(N, BLOCK)):
        c = i * BLOCK + tl.arange(0, BLOCK)
        v = tl.load(X + base + c, mask=c < N, other=0.0).to(tl.float32)
        tl.store(Y + base + c, tl.exp2((v - m) * LOG2E) / l, mask=c < N)
