import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    src = W + tl.load(IDS + tl.program_id(0)) * H
    for k in range(0, H, 1024):
        c = k + tl.arange(0, 1024)
        tl.store(Y + tl.program_id(0) * H + c, tl.load(src + c))
