import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    o = (tl.program_id(0) + 1) % tl.num_programs(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + o, o < N, 0.0).to(tl.float32)
    u = 0.7978845608028654 * (x + 0.044715 * x * x * x)
    m = tl.maximum(u, -u)
    a = tl.exp(u - m)
    b = tl.exp(-u - m)
    tl.store(Y + o, x * a / (a + b), o < N)
