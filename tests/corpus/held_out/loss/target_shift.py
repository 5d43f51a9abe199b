import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    p = X + tl.program_id(0).to(tl.int64) * V
    t = tl.load(T + tl.program_id(0))
    z = tl.load(p + tl.where(t == -100, 0, t)).to(tl.float32)
    m = 0.0
    s = 0.0
    for k in range(0, V, BLOCK):
        c = k + tl.arange(0, BLOCK)
        x = tl.load(p + c, c < V, float("-inf")).to(tl.float32) - z
        b = tl.max(x)
        n = tl.maximum(m, b)
        s = s * tl.exp(m - n) + tl.sum(tl.exp(x - b)) * tl.exp(b - n)
        m = n
    tl.store(Y + tl.program_id(0), tl.where(t == -100, 0.0, m + tl.log(s)))
