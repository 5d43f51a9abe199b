import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < N
    g = tl.load(G + offs, mask=mask, other=0.0).to(tl.float32)
    pair = tl.join(g, tl.zeros_like(g))
    e = tl.exp(pair - tl.max(pair, 1)[:, None])
    on, off = tl.split(e)
    tl.store(Y + offs, g * on / (on + off) * tl.load(U + offs, mask=mask, other=0.0), mask=mask)
