import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    c = tl.arange(0, 16 * BLOCK)
    x = tl.load(X + tl.program_id(0) * N + c, mask=c < N, other=float("-inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, 0))
    tl.store(Y + tl.program_id(0) * N + c, e / tl.sum(e, 0), mask=c < N)
