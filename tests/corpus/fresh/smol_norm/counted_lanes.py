import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    live = cols < H
    offs = tl.program_id(0) * H + cols
    x = tl.load(X + offs, mask=live, other=0.0).to(tl.float32)
    count = tl.sum(live.to(tl.int32), 0)
    rms = tl.sqrt(tl.sum(x * x, 0) / count.to(tl.float32) + eps)
    tl.store(Y + offs, tl.fdiv(x, rms) * tl.load(W + cols, mask=live), mask=live)
