import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, 16 * BLOCK)
    offs = tl.program_id(0) * N + cols
    x = tl.load(X + offs, mask=cols < N, other=-9984.0).to(tl.float32)
    e = tl.exp(x - tl.max(x))
    tl.store(Y + offs, e / tl.sum(e), mask=cols < N)
