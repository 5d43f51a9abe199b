import triton
import triton.language as tl


@triton.jit
def gated(G, U, at, N):
    g = tl.load(G + at, mask=at < N, other=0.0).to(tl.float32)
    return g * tl.sigmoid(g) * tl.load(U + at, mask=at < N, other=0.0)


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    even = start + (tl.arange(0, BLOCK // 2) << 1)
    y = tl.interleave(gated(G, U, even, N), gated(G, U, even | 1, N))
    offs = start + tl.arange(0, BLOCK)
    tl.store(Y + offs, y, mask=offs < N)
