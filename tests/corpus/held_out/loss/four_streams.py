import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    p = X + tl.program_id(0).to(tl.int64) * V
    q = p + tl.arange(0, 4)[:, None] * (V // 4)
    m = tl.full([4], float("-inf"), tl.float32)
    s = tl.zeros([4], tl.float32)
    for k in range(0, V // 4, BLOCK // 4):
        c = k + tl.arange(0, BLOCK // 4)[None, :]
        x = tl.load(q + c, c < V // 4, float("-inf")).to(tl.float32)
        n = tl.maximum(m, tl.max(x, 1))
        s = s * tl.exp(m - n) + tl.sum(tl.exp(x - n[:, None]), 1)
        m = n
    top = tl.max(m)
    t = tl.load(T + tl.program_id(0))
    z = tl.load(p + tl.maximum(t, 0)).to(tl.float32)
    tl.store(Y + tl.program_id(0), tl.where(t < 0, 0.0, top - z + tl.log(tl.sum(s * tl.exp(m - top)))))
