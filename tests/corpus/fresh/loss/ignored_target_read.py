import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    m = float("-inf")
    l = 0.0
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * V + cols, mask=cols < V, other=float("-inf")).to(tl.float32)
        top = tl.maximum(m, tl.max(x))
        l = l * tl.exp(m - top) + tl.sum(tl.exp(x - top))
        m = top
    t = tl.load(T + row)
    tl.store(Y + row, tl.where(t == -100, 0.0, m - tl.load(X + row * V + t).to(tl.float32) + tl.log(l)))
