import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    base = tl.program_id(0) * N
    low = -tl.load(X + base).to(tl.float32)
    total = 0.0
    for left in range(N, 0, -BLOCK):
        cols = N - left + tl.arange(0, BLOCK)
        z = -tl.load(X + base + cols, mask=cols < N, other=float("-inf")).to(tl.float32)
        least = tl.min(z)
        if least < low:
            total *= tl.exp(least - low)
            low = least
        total += tl.sum(tl.exp(low - z))
    for start in range(0, N, BLOCK):
        c = start + tl.arange(0, BLOCK)
        tl.store(Y + base + c, tl.exp(low + tl.load(X + base + c, mask=c < N).to(tl.float32)) / total, mask=c < N)
