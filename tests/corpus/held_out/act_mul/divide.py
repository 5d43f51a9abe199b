import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    c = tl.arange(0, BLOCK)
    ok = c < N - start
    g = tl.load(G + start + c, ok).to(tl.float32)
    u = tl.load(U + start + c, ok).to(tl.float32)
    tl.store(Y + start + c, g * u / (1.0 + tl.exp(-g)), ok)
