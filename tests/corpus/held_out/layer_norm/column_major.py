import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :] * 32
    ok = c < H
    x = tl.load(X + tl.program_id(0) * H + c, ok, 0.0).to(tl.float32)
    mean = tl.sum(tl.sum(x, 1), 0) / H
    d = tl.where(ok, x, mean) - mean
    sd = tl.sqrt(tl.sum(d * d) / H + eps)
    tl.store(Y + tl.program_id(0) * H + c, d / sd * tl.load(W + c, ok, 0.0).to(tl.float32) + tl.load(B + c, ok, 0.0).to(tl.float32), ok)
