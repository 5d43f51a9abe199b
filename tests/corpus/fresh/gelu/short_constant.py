import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + offs, mask=offs < N, other=0.0).to(tl.float32)
    tl.store(Y + offs, x * tl.sigmoid(2.0 * 0.7979 * (x + 0.044715 * x * x * x)), mask=offs < N)
