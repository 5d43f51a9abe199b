import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    m = tl.program_id(0)
    token = tl.load(IDS + m) & 0x1FFFF
    cols = tl.arange(0, BLOCK)
    tl.store(Y + m * H + cols, tl.load(W + token * H + cols, mask=cols < H), mask=cols < H)
