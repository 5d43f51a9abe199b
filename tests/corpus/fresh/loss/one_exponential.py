import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, BLOCK)
    m = tl.load(X + row * V + lane).to(tl.float32)
    l = tl.full((BLOCK,), 1.0, tl.float32)
    for start in range(BLOCK, V, BLOCK):
        x = tl.load(X + row * V + start + lane, mask=start + lane < V, other=float("-inf")).to(tl.float32)
        e = tl.exp(-tl.abs(x - m))
        l = tl.where(x > m, l * e + 1.0, l + e)
        m = tl.maximum(m, x)
    top = tl.max(m)
    t = tl.load(T + row)
    picked = tl.load(X + row * V + t, mask=t != -100).to(tl.float32)
    tl.store(Y + row, tl.where(t != -100, top - picked + tl.log(tl.sum(l * tl.exp(m - top))), 0.0))
