import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + offs, mask=offs < N, other=0.0).to(tl.float32)
    u = 0.7978845608028654 * (x + 0.044715 * x * x * x)
    tl.store(Y + offs, 0.5 * x * (1.0 + (tl.exp(u) - tl.exp(-u)) / (tl.exp(u) + tl.exp(-u))), mask=offs < N)
