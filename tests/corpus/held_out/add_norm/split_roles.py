import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    ok = c < H
    p = (tl.num_programs(0) - 1 - tl.program_id(0)) * H + c
    tl.store(S + p, tl.load(X + p, ok).to(tl.float32) + tl.load(R + p, ok).to(tl.float32), ok)
    o = tl.program_id(0) * H + c
    s = tl.load(X + o, ok, 0.0).to(tl.float32) + tl.load(R + o, ok, 0.0).to(tl.float32)
    g = 1.0 + tl.load(W + c, ok, 0.0).to(tl.float32)
    tl.store(Y + o, s * g * tl.rsqrt(tl.sum(s * s) / H + eps), ok)
