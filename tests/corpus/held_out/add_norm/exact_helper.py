import triton
import triton.language as tl


@triton.jit
def add(X, R, S, o):
    s = tl.load(X + o).to(tl.float32) + tl.load(R + o).to(tl.float32)
    tl.store(S + o, s.to(tl.bfloat16))
    return s, tl.sum(s * s, 0)


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    a = tl.arange(0, 4096)
    b = 4096 + tl.arange(0, 1024)
    sa, qa = add(X, R, S, base + a)
    sb, qb = add(X, R, S, base + b)
    r = tl.rsqrt((qa + qb) / H + eps)
    tl.store(Y + base + a, sa * r * (1.0 + tl.load(W + a).to(tl.float32)))
    tl.store(Y + base + b, sb * r * (1.0 + tl.load(W + b).to(tl.float32)))
