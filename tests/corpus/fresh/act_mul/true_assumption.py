import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    tl.assume(N > 0)
    tl.assume(N % 1024 == 0)
    for half in tl.static_range(2):
        start = tl.program_id(0) * BLOCK + half * 1024
        if start < N:
            offs = start + tl.arange(0, 1024)
            g = tl.load(G + offs).to(tl.float32)
            tl.store(Y + offs, tl.load(U + offs).to(tl.float32) * (g * tl.sigmoid(g)))
