import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    lane = tl.arange(0, 1024)
    s = tl.load(X + base + lane).to(tl.float32) + tl.load(R + base + lane).to(tl.float32)
    acc = tl.zeros((1024,), tl.float32)
    for start in range(0, H, 1024):
        ahead = start + 1024 + lane
        x = tl.load(X + base + ahead, mask=ahead < H, other=0.0).to(tl.float32)
        r = tl.load(R + base + ahead, mask=ahead < H, other=0.0).to(tl.float32)
        tl.store(S + base + start + lane, s)
        acc += s * s
        s = x + r
    inv = tl.rsqrt(tl.sum(acc) / H + eps)
    for start in range(0, H, 1024):
        c = start + lane
        v = tl.load(X + base + c).to(tl.float32) + tl.load(R + base + c).to(tl.float32)
        tl.store(Y + base + c, v * inv * (1.0 + tl.load(W + c).to(tl.float32)))
