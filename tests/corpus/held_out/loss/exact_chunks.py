import triton
import triton.language as tl


@triton.jit
def kernel(X, T, Y, V: tl.constexpr, BLOCK: tl.constexpr):
    p = X + tl.program_id(0).to(tl.int64) * V
    c = tl.arange(0, 512)
    mv = tl.full([512], float("-inf"), tl.float32)
    for k in range(0, V, 512):
        mv = tl.maximum(mv, tl.load(p + k + c).to(tl.float32))
    m = tl.max(mv)
    s = tl.zeros([512], tl.float32)
    for k in range(0, V, 512):
        s += tl.exp(tl.load(p + k + c).to(tl.float32) - m)
    t = tl.load(T + tl.program_id(0))
    z = tl.load(p + t, t >= 0, 0.0).to(tl.float32)
    tl.store(Y + tl.program_id(0), tl.where(t >= 0, m - z + tl.log(tl.sum(s)), 0.0))
