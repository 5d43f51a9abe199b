import triton
import triton.language as tl


@triton.jit
def get(p, c, N):
    return tl.load(p + c, mask=c < N, other=float("-inf")).to(tl.float32)


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    p = X + tl.program_id(0) * N
    c = tl.arange(0, BLOCK)
    mv = get(p, c, N)
    for k in range(BLOCK, N, BLOCK):
        mv = tl.maximum(mv, get(p, k + c, N))
    m = tl.max(mv)
    s = tl.zeros([BLOCK], tl.float32)
    for k in range(0, N, BLOCK):
        s += tl.exp(get(p, k + c, N) - m)
    ls = tl.log(tl.sum(s))
    for k in range(0, N, BLOCK):
        tl.store(Y + tl.program_id(0) * N + k + c, tl.exp((get(p, k + c, N) - m) - ls), k + c < N)
