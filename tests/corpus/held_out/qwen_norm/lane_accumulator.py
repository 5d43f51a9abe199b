import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    acc = tl.zeros([1024], tl.float32)
    for k in range(0, H, 1024):
        x = tl.load(X + base + k + tl.arange(0, 1024)).to(tl.float32)
        acc = tl.fma(x, x, acc)
    r = tl.rsqrt(tl.sum(acc) * (1.0 / H) + eps)
    for k in range(0, H, 1024):
        c = k + tl.arange(0, 1024)
        n = tl.load(X + base + c).to(tl.float32) * r
        tl.store(Y + base + c, n + n * tl.load(W + c).to(tl.float32))
