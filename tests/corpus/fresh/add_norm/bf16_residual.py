import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    hidden = tl.load(X + row * H + cols, mask=mask, other=0.0) + tl.load(R + row * H + cols, mask=mask, other=0.0)
    tl.store(S + row * H + cols, hidden, mask=mask)
    h = hidden.to(tl.float32)
    variance = tl.sum(h * h, axis=-1) / H
    weight = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + row * H + cols, (h * tl.rsqrt(variance + eps) * (1.0 + weight)).to(Y.dtype.element_ty), mask=mask)
