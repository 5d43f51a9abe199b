import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    token = tl.load(IDS + pid)
    known = (token >= 0) & (token < 248320)
    cols = tl.arange(0, BLOCK)
    row = tl.load(W + token * H + cols, mask=known & (cols < H), other=0.0)
    tl.store(Y + pid.to(tl.int64) * H + cols, row, mask=cols < H)
