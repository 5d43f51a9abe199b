import triton
import triton.language as tl


@triton.jit
def kernel(IDS, W, Y, H: tl.constexpr, BLOCK: tl.constexpr):
    m = tl.program_id(0)
    token = tl.load(IDS + m)
    cols = tl.arange(0, BLOCK)
    bits = tl.load(W + (token << 12) + (token << 10) + cols, mask=cols < H).to(tl.int16, bitcast=True)
    tl.store(Y + m * H + cols, bits.to(tl.bfloat16, bitcast=True), mask=cols < H)
