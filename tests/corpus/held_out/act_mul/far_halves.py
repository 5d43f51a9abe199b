import triton
import triton.language as tl


@triton.jit
def kernel(G, U, Y, N, BLOCK: tl.constexpr):
    half = N // 2
    i = tl.program_id(0) * (BLOCK // 2) + tl.arange(0, BLOCK // 2)
    for j in tl.static_range(2):
        o = j * half + i
        g = tl.load(G + o, i < half, 0.0).to(tl.float32)
        u = tl.load(U + o, i < half, 0.0).to(tl.float32)
        tl.store(Y + o, g * u * tl.sigmoid(g), i < half)
