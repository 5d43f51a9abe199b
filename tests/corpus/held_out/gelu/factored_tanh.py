import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    o = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + o, mask=o < N).to(tl.float32)
    h = 0.5 * x
    t = libdevice.tanh(0.7978845608028654 * x * (1.0 + 0.044715 * x * x))
    tl.store(Y + o, tl.fma(h, t, h).to(tl.bfloat16), mask=o < N)
