import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    p = X + tl.program_id(0) * N
    m = tl.zeros([BLOCK], tl.float32) + tl.load(p).to(tl.float32)
    s = tl.zeros([BLOCK], tl.float32)
    for k in range(tl.cdiv(N, BLOCK)):
        c = k * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(p + c, c < N, float("-inf")).to(tl.float32)
        n = tl.maximum(m, x)
        s = s * tl.exp2((m - n) * 1.4426950408889634) + tl.exp2((x - n) * 1.4426950408889634)
        m = n
    top = tl.max(m)
    inv = 1.0 / tl.sum(s * tl.exp2((m - top) * 1.4426950408889634))
    for k in range(tl.cdiv(N, BLOCK)):
        c = k * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(p + c, c < N, float("-inf")).to(tl.float32)
        tl.store(Y + tl.program_id(0) * N + c, tl.exp2((x - top) * 1.4426950408889634) * inv, c < N)
