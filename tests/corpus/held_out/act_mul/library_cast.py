import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    o = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(G + o, mask=o < N, other=0).to(tl.float32)
    u = tl.load(U + o, mask=o < N, other=0)
    tl.store(Y + o, (g * tl.sigmoid(g)).to(u.dtype) * u, mask=o < N)
