import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    o = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + o, mask=o < N, other=0.0).to(tl.float32)
    tl.store(Y + o, x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)), mask=o < N)
