import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    X += tl.program_id(0).to(tl.int64) * H
    Y += tl.program_id(0).to(tl.int64) * H
    c = tl.arange(0, BLOCK)
    x = tl.load(X + c, mask=c < H, other=0.0).to(tl.float32)
    mean = tl.sum(x, 0) / H
    d = tl.where(c < H, x - mean, 0.0)
    rstd = 1 / tl.sqrt(tl.sum(d * d, 0) / H + eps)
    w = tl.load(W + c, mask=c < H).to(tl.float32)
    b = tl.load(B + c, mask=c < H).to(tl.float32)
    tl.store(Y + c, (x - mean) * rstd * w + b, mask=c < H)
