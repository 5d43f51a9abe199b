import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    t = tl.load(T + row)
    picked = tl.load(X + row * V + t, mask=t >= 0, other=0.0).to(tl.float32)
    lse = float("-inf")
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * V + cols, mask=cols < V, other=float("-inf")).to(tl.float32) - picked
        top = tl.max(x)
        part = top + tl.log(tl.sum(tl.exp(x - top)))
        high = tl.maximum(lse, part)
        lse = high + tl.log(tl.exp(lse - high) + tl.exp(part - high))
    tl.store(Y + row, tl.where(t >= 0, lse, 0.0))
