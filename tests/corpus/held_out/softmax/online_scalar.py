import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    X += tl.program_id(0).to(tl.int64) * N
    Y += tl.program_id(0).to(tl.int64) * N
    m = float("-inf")
    s = 0.0
    for k in range(0, N, BLOCK):
        c = k + tl.arange(0, BLOCK)
        x = tl.load(X + c, c < N, float("-inf")).to(tl.float32)
        n = tl.maximum(m, tl.max(x, 0))
        s = s * tl.exp(m - n) + tl.sum(tl.exp(x - n), 0)
        m = n
    for k in range(0, N, BLOCK):
        c = k + tl.arange(0, BLOCK)
        tl.store(Y + c, tl.exp(tl.load(X + c, c < N, 0.0).to(tl.float32) - m) / s, c < N)
