import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    base = tl.multiple_of(tl.program_id(0) * N, 8)
    cols = tl.arange(0, 16 * BLOCK)
    x = tl.load(X + base + cols, mask=cols < N, other=float("-inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x))
    tl.store(Y + base + cols, e / tl.sum(e), mask=cols < N)
