import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    m = float("-inf")
    l = 0.0
    for start in range(0, V, BLOCK):
        cols = tl.minimum(start, V - BLOCK) + tl.arange(0, BLOCK)
        x = tl.load(X + row * V + cols).to(tl.float32)
        top = tl.maximum(m, tl.max(x))
        l = l * tl.exp(m - top) + tl.sum(tl.where(cols >= start, tl.exp(x - top), 0.0))
        m = top
    t = tl.load(T + row)
    picked = tl.load(X + row * V + t, mask=t >= 0, other=0.0).to(tl.float32)
    tl.store(Y + row, tl.where(t >= 0, tl.maximum(m - picked + tl.log(l), 0.0), 0.0))
