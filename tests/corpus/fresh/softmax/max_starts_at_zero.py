import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    base = tl.program_id(0) * N
    m = 0.0
    l = 0.0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + base + cols, mask=cols < N, other=float("-inf")).to(tl.float32)
        top = tl.maximum(m, tl.max(x))
        l = l * tl.exp(m - top) + tl.sum(tl.exp(x - top))
        m = top
    for start in range(0, N, BLOCK):
        c = start + tl.arange(0, BLOCK)
        tl.store(Y + base + c, tl.exp(tl.load(X + base + c, mask=c < N).to(tl.float32) - m) / l, mask=c < N)
