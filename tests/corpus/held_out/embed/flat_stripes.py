import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    for j in tl.static_range(H // 1024):
        piece = j * tl.num_programs(0) + tl.program_id(0)
        t = tl.load(IDS + piece // (H // 1024))
        c = tl.arange(0, 1024)
        tl.store(Y + piece * 1024 + c, tl.load(W + t * H + piece % (H // 1024) * 1024 + c))
