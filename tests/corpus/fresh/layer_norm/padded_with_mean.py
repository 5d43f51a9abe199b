import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0) * H + cols
    mean = tl.sum(tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)) / H
    d = tl.where(mask, tl.load(X + offs, mask=mask).to(tl.float32), mean) - mean
    gain = tl.load(W + cols, mask=mask).to(tl.float32) / tl.sqrt(tl.sum(d * d) / H + eps)
    tl.store(Y + offs, tl.fma(d, gain, tl.load(B + cols, mask=mask).to(tl.float32)), mask=mask)
