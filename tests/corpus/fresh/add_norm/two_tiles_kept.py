import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(H == 4096 + 1024)
    pid = tl.program_id(0)
    tl.assume(pid >= 0)
    base = tl.multiple_of(pid * H, 1024)
    a = tl.arange(0, 4096)
    b = 4096 + tl.arange(0, 1024)
    sa = tl.load(X + base + a).to(tl.float32) + tl.load(R + base + a)
    sb = tl.load(X + base + b).to(tl.float32) + tl.load(R + base + b)
    tl.store(S + base + a, sa)
    tl.store(S + base + b, sb)
    inv = tl.rsqrt(tl.sum(sa * sa) / H + tl.sum(sb * sb) / H + eps)
    tl.store(Y + base + a, sa * inv * (tl.load(W + a).to(tl.float32) + 1))
    tl.store(Y + base + b, sb * inv * (tl.load(W + b).to(tl.float32) + 1))
