import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    line = tl.arange(0, 8)[:, None]
    c = line * 1024 + tl.arange(0, 1024)[None, :]
    ok = line < H // 1024
    v = tl.load(W + tl.load(IDS + tl.program_id(0)) * H + c, ok, 0.0, eviction_policy="evict_first").to(tl.float32)
    tl.store(Y + tl.program_id(0) * H + c, v.to(tl.bfloat16), ok)
