import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < N
    g = tl.clamp(tl.load(G + offs, mask=mask, other=0.0).to(tl.float32), -88.0, 88.0)
    tl.store(Y + offs, g / (1.0 + tl.exp(-g)) * tl.load(U + offs, mask=mask, other=0.0), mask=mask)
