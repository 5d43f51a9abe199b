import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    count = tl.num_programs(0)
    for j in range(5):
        chunk = tl.program_id(0) * 5 + j
        m = chunk % count
        cols = chunk // count * 1024 + tl.arange(0, 1024)
        tl.store(Y + m * H + cols, tl.load(W + tl.load(IDS + m) * H + cols))
