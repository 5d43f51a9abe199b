import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    o = tl.program_id(0) * BLOCK + tl.arange(0, 16)[:, None] * (BLOCK // 16) + tl.arange(0, BLOCK // 16)[None, :]
    g = tl.load(G + o, o < N, 0.0).to(tl.float32)
    u = tl.load(U + o, o < N, 0.0).to(tl.float32)
    e = tl.exp(-tl.abs(g))
    tl.store(Y + o, g * (tl.where(g >= 0, 1.0, e) / (1.0 + e)) * u, o < N)
