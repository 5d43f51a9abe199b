import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    p = X + tl.program_id(0) * N
    q = Y + tl.program_id(0) * N
    c = tl.arange(0, BLOCK)
    last = (N - 1) // BLOCK * BLOCK
    t = tl.load(p + last + c, last + c < N, float("-inf")).to(tl.float32)
    m = tl.max(t)
    for k in range(0, last, BLOCK):
        m = tl.maximum(m, tl.max(tl.load(p + k + c).to(tl.float32)))
    e = tl.exp(t - m)
    s = tl.sum(e)
    for k in range(0, last, BLOCK):
        s += tl.sum(tl.exp(tl.load(p + k + c).to(tl.float32) - m))
    tl.store(q + last + c, e / s, last + c < N)
    for k in range(0, last, BLOCK):
        tl.store(q + k + c, tl.exp(tl.load(p + k + c).to(tl.float32) - m) / s)
