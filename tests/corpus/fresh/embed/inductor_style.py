import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    xindex = tl.program_id(0) * H + tl.arange(0, BLOCK)
    xmask = tl.arange(0, BLOCK) < H
    x1 = xindex // H
    x0 = xindex % H
    tmp0 = tl.load(IDS + x1, xmask, eviction_policy="evict_last")
    tmp1 = tl.where(tmp0 < 0, tmp0 + tl.full([BLOCK], 248320, tl.int32), tmp0)
    tl.store(Y + xindex, tl.load(W + (x0 + H * tmp1), xmask).to(tl.float32), xmask)
