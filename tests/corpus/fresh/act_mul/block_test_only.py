import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    offs = start + tl.arange(0, BLOCK)
    g = tl.load(G + offs, mask=offs < N, other=0.0).to(tl.float32)
    u = tl.load(U + offs, mask=offs < N, other=0.0).to(tl.float32)
    tl.store(Y + offs, g * tl.sigmoid(g) * u, mask=start < N)
