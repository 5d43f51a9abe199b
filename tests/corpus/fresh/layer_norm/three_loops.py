import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X += row * H
    Y += row * H
    _mean = tl.zeros([256], dtype=tl.float32)
    for off in range(0, H, 256):
        cols = off + tl.arange(0, 256)
        _mean += tl.load(X + cols, mask=cols < H, other=0.0).to(tl.float32)
    mean = tl.sum(_mean, axis=0) / H
    _var = tl.zeros([256], dtype=tl.float32)
    for off in range(0, H, 256):
        cols = off + tl.arange(0, 256)
        x = tl.load(X + cols, mask=cols < H, other=0.0).to(tl.float32)
        x = tl.where(cols < H, x - mean, 0.0)
        _var += x * x
    rstd = 1 / tl.sqrt(tl.sum(_var, axis=0) / H + eps)
    for off in range(0, H, 256):
        cols = off + tl.arange(0, 256)
        mask = cols < H
        x = tl.load(X + cols, mask=mask, other=0.0).to(tl.float32)
        tl.store(Y + cols, (x - mean) * rstd * tl.load(W + cols, mask=mask) + tl.load(B + cols, mask=mask), mask=mask)
