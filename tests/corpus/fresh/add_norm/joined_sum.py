import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    offs = tl.program_id(0) * H + cols
    both = tl.join(tl.load(X + offs, mask=mask, other=0.0), tl.load(R + offs, mask=mask, other=0.0))
    s = tl.sum(both.to(tl.float32), axis=1)
    gain = 1.0 + tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(S + offs, s, mask=mask)
    tl.store(Y + offs, s * gain / tl.sqrt(tl.sum(s * s) / H + eps), mask=mask)
