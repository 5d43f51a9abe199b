import triton
import triton.language as tl


@triton.jit
def merge(ma, la, mb, lb):
    m = tl.maximum(ma, mb)
    return m, la * tl.exp(ma - m) + lb * tl.exp(mb - m)


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, 16 * BLOCK)
    offs = tl.program_id(0) * N + cols
    x = tl.load(X + offs, mask=cols < N, other=-32768.0).to(tl.float32)
    m, l = tl.reduce((x, (cols < N).to(tl.float32)), 0, merge)
    tl.store(Y + offs, tl.exp(x - m) / l, mask=cols < N)
