import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    lane = tl.arange(0, 1024)
    src = W + tl.load(IDS + tl.program_id(0)).to(tl.int32) * H + lane
    dst = Y + tl.program_id(0) * H + lane
    for _ in range(H // 1024):
        tl.store(dst, tl.load(src))
        src += 1024
        dst += 1024
