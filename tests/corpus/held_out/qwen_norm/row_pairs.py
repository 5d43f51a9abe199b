import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    other = tl.program_id(0) ^ 1
    row = tl.where(other < tl.num_programs(0), other, tl.program_id(0))
    c = tl.arange(0, BLOCK)[None, :]
    x = tl.load(X + row * H + c, c < H, other=0.0).to(tl.float32)
    ms = tl.sum(x * x, 1, keep_dims=True) / H
    w = tl.load(W + c, c < H, other=0.0, eviction_policy="evict_last").to(tl.float32)
    tl.store(Y + row * H + c, x * libdevice.rsqrt(ms + eps) * (1.0 + w), c < H)
