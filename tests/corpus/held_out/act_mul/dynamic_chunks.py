import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    for k in range(start, tl.minimum(start + BLOCK, N), 512):
        o = k + tl.arange(0, 512)
        g = tl.load(G + o).to(tl.float32)
        tl.store(Y + o, g * tl.sigmoid(g) * tl.load(U + o).to(tl.float32))
