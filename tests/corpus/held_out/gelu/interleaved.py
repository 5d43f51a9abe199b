import triton
import triton.language as tl


@triton.jit
def tanh(u):
    return 2.0 * tl.sigmoid(2.0 * u) - 1.0


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    line = tl.arange(0, BLOCK // 128) * tl.num_programs(0) + tl.program_id(0)
    o = line[:, None] * 128 + tl.arange(0, 128)[None, :]
    x = tl.load(X + o, o < N, 0.0).to(tl.float32)
    tl.store(Y + o, 0.5 * x * (1.0 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))), o < N)
