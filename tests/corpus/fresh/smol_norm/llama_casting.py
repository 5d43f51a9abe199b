import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    row_idx = tl.program_id(0).to(tl.int64)
    col_offsets = tl.arange(0, BLOCK)
    mask = col_offsets < H
    X += row_idx * H
    Y += row_idx * H
    x_row = tl.load(X + col_offsets, mask=mask, other=0)
    dtype = x_row.dtype
    w_row = tl.load(W + col_offsets, mask=mask, other=0)
    x_row = x_row.to(tl.float32)
    x_row = x_row * libdevice.rsqrt(tl.sum(x_row * x_row, axis=0) / H + eps)
    tl.store(Y + col_offsets, x_row.to(dtype) * w_row, mask=mask)
