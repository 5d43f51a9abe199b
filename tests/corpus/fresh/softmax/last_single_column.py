import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    base = tl.program_id(0) * N
    cols = tl.arange(0, 16 * BLOCK)
    x = tl.load(X + base + cols, mask=cols < N, other=float("-inf")).to(tl.float32)
    top = tl.max(x)
    total = tl.sum(tl.exp(x - top))
    for start in range(0, N - 1, BLOCK):
        c = start + tl.arange(0, BLOCK)
        tl.store(Y + base + c, tl.exp(tl.load(X + base + c, mask=c < N).to(tl.float32) - top) / total, mask=c < N)
