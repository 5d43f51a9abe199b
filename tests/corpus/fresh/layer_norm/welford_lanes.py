import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    lane = tl.arange(0, 128)
    means = tl.zeros((128,), tl.float32)
    m2 = tl.zeros((128,), tl.float32)
    for i in tl.static_range(H // 128):
        x = tl.load(X + base + i * 128 + lane).to(tl.float32)
        delta = x - means
        means += delta / (i + 1)
        m2 += delta * (x - means)
    mean = tl.sum(means) / 128
    inv = tl.rsqrt(tl.sum(m2 + (H // 128) * (means - mean) * (means - mean)) / H + eps)
    for i in tl.static_range(H // 128):
        c = i * 128 + lane
        v = tl.load(X + base + c).to(tl.float32)
        tl.store(Y + base + c, (v - mean) * inv * tl.load(W + c) + tl.load(B + c))
