import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    m = tl.program_id(0)
    near = (m & ~15) + tl.arange(0, 16)
    ids = tl.load(IDS + near, mask=near < tl.num_programs(0), other=0)
    token = tl.sum(tl.where(near == m, ids, 0))
    cols = tl.arange(0, BLOCK)
    tl.store(Y + m * H + cols, tl.load(W + token * H + cols, mask=cols < H), mask=cols < H)
