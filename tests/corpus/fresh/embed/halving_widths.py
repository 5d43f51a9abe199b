import triton
import triton.language as tl


@triton.jit
def copy(src, dst, LEFT: tl.constexpr, WIDTH: tl.constexpr):
    if LEFT >= WIDTH:
        lane = tl.arange(0, WIDTH)
        tl.store(dst + lane, tl.load(src + lane))


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    m = tl.program_id(0)
    src = W + tl.load(IDS + m) * H
    for level in tl.static_range(4):
        done = H - H % (BLOCK >> level)
        copy(src + done, Y + m * H + done, H % (BLOCK >> level), BLOCK >> (level + 1))
