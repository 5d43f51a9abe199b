import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    base = tl.program_id(0) * N
    lane = tl.arange(0, BLOCK)
    tops = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, N, BLOCK):
        x = tl.load(X + base + start + lane, mask=start + lane < N, other=float("-inf")).to(tl.float32)
        tops = tl.maximum(tops, x)
    top = tl.max(tops)
    total = 0.0
    for start in range(0, N, BLOCK):
        e = tl.exp(tl.load(X + base + start + lane, mask=start + lane < N, other=float("-inf")).to(tl.float32) - top)
        total += tl.sum(e)
        tl.store(Y + base + start + lane, e, mask=start + lane < N)
    tl.debug_barrier()
    for start in range(0, N, BLOCK):
        staged = tl.load(Y + base + start + lane, mask=start + lane < N, other=0.0).to(tl.float32)
        tl.debug_barrier()
        tl.store(Y + base + start + lane, staged / total, mask=start + lane < N)
