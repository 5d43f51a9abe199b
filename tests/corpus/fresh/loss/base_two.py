import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    src = X + row.to(tl.int64) * V
    m = -1e30
    l = 0.0
    for i in range(tl.cdiv(V, BLOCK)):
        cols = i * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(src + cols, mask=cols < V, other=-1e30).to(tl.float32)
        top = tl.maximum(m, tl.max(x))
        l = l * tl.exp2((m - top) * 1.4426950408889634) + tl.sum(tl.exp2((x - top) * 1.4426950408889634))
        m = top
    t = tl.load(T + row)
    valid = t != -100
    picked = tl.load(src + tl.where(valid, t, 0)).to(tl.float32)
    tl.store(Y + row, (m - picked + tl.log2(l) * 0.6931471805599453) * valid.to(tl.float32))
