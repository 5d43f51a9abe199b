import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    m = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    tl.store(Y + m * H + cols, tl.load(W + tl.load(IDS + m) * H + cols), mask=cols < H)
