import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK // 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
    mask = offs < N
    g = tl.load(G + offs, mask=mask, other=0.0).to(tl.float32)
    u = tl.load(U + offs, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + offs, g * tl.exp(-libdevice.log1p(tl.exp(-g))) * u, mask=mask)
