import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    p = X + tl.program_id(0) * H
    c = tl.arange(0, 256)
    a = tl.zeros([256], tl.float32)
    for k in range(0, H, 256):
        a += tl.load(p + k + c).to(tl.float32)
    mean = tl.sum(a) / H
    v = tl.zeros([256], tl.float32)
    for k in range(0, H, 256):
        d = tl.load(p + k + c).to(tl.float32) - mean
        v += d * d
    r = tl.rsqrt(tl.sum(v) / H + eps)
    for k in range(0, H, 256):
        d = tl.load(p + k + c).to(tl.float32) - mean
        tl.store(Y + tl.program_id(0) * H + k + c, d * r * tl.load(W + k + c).to(tl.float32) + tl.load(B + k + c).to(tl.float32))
