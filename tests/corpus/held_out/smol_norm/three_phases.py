import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, 256) * 3
    ok = c < H
    o = tl.program_id(0) * H + c
    a = tl.load(X + o, ok, 0.0).to(tl.float32)
    b = tl.load(X + o + 1, ok, 0.0).to(tl.float32)
    d = tl.load(X + o + 2, ok, 0.0).to(tl.float32)
    r = tl.rsqrt(tl.sum(a * a + b * b + d * d) / H + eps)
    tl.store(Y + o, a * r * tl.load(W + c, ok, 0.0).to(tl.float32), ok)
    tl.store(Y + o + 1, b * r * tl.load(W + c + 1, ok, 0.0).to(tl.float32), ok)
    tl.store(Y + o + 2, d * r * tl.load(W + c + 2, ok, 0.0).to(tl.float32), ok)
