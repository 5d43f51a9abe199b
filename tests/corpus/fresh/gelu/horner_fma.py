import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + offs, mask=offs < N, other=0.0).to(tl.float32)
    half = 0.5 * x
    t = libdevice.tanh(x * tl.fma(x * x, 0.035677408136300125, 0.7978845608028654))
    tl.store(Y + offs, tl.fma(half, t, half).to(tl.bfloat16), mask=offs < N)
