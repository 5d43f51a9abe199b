import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(G + offs, mask=offs < N, other=0.0).to(tl.float32)
    u = tl.load(U + offs, mask=offs < N, other=0.0)
    s = tl.where(g > 0, 1 / (1 + tl.exp(-g)), tl.exp(g) / (1 + tl.exp(g)))
    tl.store(Y + offs, (g * s).to(u.dtype) * u, mask=offs < N)
