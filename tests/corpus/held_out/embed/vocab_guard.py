import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    t = tl.load(IDS + row)
    c = tl.arange(0, BLOCK)
    v = tl.load(W + t * H + c, mask=(c < H) & (t >= 0) & (t < 248320), other=0.0)
    tl.store(Y + row * H + c, v, mask=c < H)
