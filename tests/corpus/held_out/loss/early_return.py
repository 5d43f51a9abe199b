import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    t = tl.load(T + row)
    if t == -100:
        tl.store(Y + row, 0.0)
        return
    p = X + row * V
    m = float("-inf")
    s = 0.0
    for k in range(0, V, BLOCK):
        c = k + tl.arange(0, BLOCK)
        x = tl.load(p + c, c < V, float("-inf")).to(tl.float32)
        n = tl.maximum(m, tl.max(x))
        s = s * tl.exp(m - n) + tl.sum(tl.exp(x - n))
        m = n
    tl.store(Y + row, (m - tl.load(p + t).to(tl.float32)) + tl.log(s))
