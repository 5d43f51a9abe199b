import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    t = tl.load(IDS + tl.program_id(0)).to(tl.int32)
    tl.assume(t >= 0)
    c = tl.arange(0, BLOCK)
    tl.store(Y + tl.program_id(0) * H + c, tl.load(W + t * H + c, mask=c < H), mask=c < H)
