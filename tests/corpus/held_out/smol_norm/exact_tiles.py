import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    a = tl.arange(0, 512)
    b = tl.arange(512, 576)
    xa = tl.load(X + base + a).to(tl.float32)
    xb = tl.load(X + base + b).to(tl.float32)
    r = tl.rsqrt((tl.sum(xa * xa) + tl.sum(xb * xb)) / H + eps)
    tl.store(Y + base + b, xb * r * tl.load(W + b).to(tl.float32))
    tl.store(Y + base + a, xa * r * tl.load(W + a).to(tl.float32))
