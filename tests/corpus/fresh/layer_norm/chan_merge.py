import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    count = 0.0
    mean = 0.0
    m2 = 0.0
    for start in range(0, H, 256):
        x = tl.load(X + base + start + tl.arange(0, 256)).to(tl.float32)
        local = tl.sum(x) / 256
        delta = local - mean
        total = count + 256
        mean += delta * (256 / total)
        m2 += tl.sum((x - local) * (x - local)) + delta * delta * count * 256 / total
        count = total
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    v = tl.load(X + base + cols, mask=mask).to(tl.float32)
    y = (v - mean) * tl.rsqrt(m2 / count + eps) * tl.load(W + cols, mask=mask) + tl.load(B + cols, mask=mask)
    tl.store(Y + base + cols, y, mask=mask)
