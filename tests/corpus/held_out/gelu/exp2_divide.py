import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    for j in tl.static_range(4):
        start = tl.program_id(0) * BLOCK + j * (BLOCK // 4)
        if start < N:
            o = start + tl.arange(0, BLOCK // 4)
            x = tl.load(X + o).to(tl.float32)
            u = 0.7978845608028654 * (x + 0.044715 * x * x * x)
            tl.store(Y + o, x / (1.0 + tl.exp2(-2.0 * u * 1.4426950408889634)))
