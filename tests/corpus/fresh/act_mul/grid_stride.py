import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    HALF: tl.constexpr = BLOCK // 2
    for block in range(tl.program_id(0), tl.cdiv(N, HALF), tl.num_programs(0)):
        offs = block * HALF + tl.arange(0, HALF)
        g = tl.load(G + offs, mask=offs < N, other=0.0).to(tl.float32)
        u = tl.load(U + offs, mask=offs < N, other=0.0).to(tl.float32)
        tl.store(Y + offs, tl.fdiv(g * u, 1.0 + tl.math.exp(-g)), mask=offs < N)
