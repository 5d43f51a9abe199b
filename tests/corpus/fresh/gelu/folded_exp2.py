import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    A: tl.constexpr = -2.0 * 0.7978845608028654 * 1.4426950408889634
    B: tl.constexpr = A * 0.044715
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + offs, mask=offs < N, other=0.0).to(tl.float32)
    tl.store(Y + offs, x / (1.0 + tl.exp2(x * (A + B * x * x))), mask=offs < N)
