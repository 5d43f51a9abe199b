import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, 16384)
    offs = tl.program_id(0) * N + cols
    x = tl.load(X + offs, mask=cols < N, other=float("-inf")).to(tl.float32)
    tl.store(Y + offs, tl.softmax(x), mask=cols < N)
