import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.multiple_of(tl.program_id(0) * H, 1024)
    c = tl.arange(0, 8)[:, None] * 1024 + tl.arange(0, 1024)[None, :]
    ok = c < H
    s = tl.load(X + base + c, ok, 0.0).to(tl.float32) + tl.load(R + base + c, ok, 0.0).to(tl.float32)
    n = s * tl.rsqrt(tl.sum(tl.sum(s * s, 1) / H, 0) + eps)
    tl.store(Y + base + c, tl.fma(n, tl.load(W + c, ok, 0.0).to(tl.float32), n), ok)
    tl.store(S + base + c, s, ok, cache_modifier=".cs")
