import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    lane = tl.arange(0, BLOCK)
    back = start + (BLOCK - 1 - lane)
    x = tl.load(X + back, mask=back < N, other=0.0).to(tl.float32)
    y = x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    tl.store(Y + start + lane, tl.flip(y, 0), mask=start + lane < N)
