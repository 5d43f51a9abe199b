import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    p = X + tl.program_id(0).to(tl.int64) * V
    m = float("-inf")
    s = 0.0
    for k in range((V - 1) // BLOCK, -1, -1):
        c = k * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(p + c, c < V, float("-inf")).to(tl.float32)
        n = tl.maximum(m, tl.max(x))
        s = s * tl.exp2((m - n) * 1.4426950408889634) + tl.sum(tl.exp2((x - n) * 1.4426950408889634))
        m = n
    t = tl.load(T + tl.program_id(0))
    y = 0.0
    if t != -100:
        y = m - tl.load(p + t).to(tl.float32) + tl.log2(s) * 0.6931471805599453
    tl.store(Y + tl.program_id(0), y)
