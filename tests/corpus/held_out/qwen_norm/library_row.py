import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    X += row * H
    Y += row * H
    c = tl.arange(0, BLOCK)
    x = tl.load(X + c, mask=c < H, other=0).to(tl.float32)
    w = tl.load(W + c, mask=c < H, other=0).to(tl.float32)
    rstd = 1 / tl.sqrt(tl.sum(x * x, axis=0) / H + eps)
    tl.store(Y + c, (x * rstd * (w + 1.0)).to(Y.dtype.element_ty), mask=c < H)
