import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * H + tl.arange(0, BLOCK)
    mask = tl.arange(0, BLOCK) < H
    x = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + tl.arange(0, BLOCK), mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + offs, x / (tl.sqrt(tl.sum(x * x) / H) + eps) * (1.0 + w), mask=mask)
