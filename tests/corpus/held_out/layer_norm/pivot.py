import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    ok = c < H
    p = X + tl.program_id(0) * H
    z = tl.where(ok, tl.load(p + c, ok, 0.0).to(tl.float32) - tl.load(p).to(tl.float32), 0.0)
    d = tl.where(ok, z - tl.sum(z) / H, 0.0)
    r = tl.rsqrt(tl.sum(d * d) / H + eps)
    tl.store(Y + tl.program_id(0) * H + c, d * (r * tl.load(W + c, ok, 0.0).to(tl.float32)) + tl.load(B + c, ok, 0.0).to(tl.float32), ok)
