import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    base = tl.program_id(0) * N
    lane = tl.arange(0, BLOCK)
    whole = N - N % BLOCK
    m = float("-inf")
    l = 0.0
    for start in range(0, whole, BLOCK):
        x = tl.load(X + base + start + lane).to(tl.float32)
        top = tl.maximum(m, tl.max(x))
        l = l * tl.exp(m - top) + tl.sum(tl.exp(x - top))
        m = top
    tail = tl.load(X + base + whole + lane, mask=whole + lane < N, other=float("-inf")).to(tl.float32)
    peak = tl.maximum(m, tl.max(tail))
    log_l = tl.log(l * tl.exp(m - peak) + tl.sum(tl.exp(tail - peak)))
    for start in range(0, whole, BLOCK):
        tl.store(Y + base + start + lane, tl.exp(tl.load(X + base + start + lane).to(tl.float32) - peak - log_l))
    tl.store(Y + base + whole + lane, tl.exp(tail - peak - log_l), mask=whole + lane < N)
