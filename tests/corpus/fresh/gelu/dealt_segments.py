import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    segment = tl.program_id(0) + tl.num_programs(0) * tl.arange(0, BLOCK // 256)
    offs = segment[:, None] * 256 + tl.arange(0, 256)[None, :]
    live = (segment < N // 256)[:, None]
    x = tl.load(X + offs, mask=live, other=0.0).to(tl.float32)
    a = tl.abs(x)
    t = libdevice.tanh(0.7978845608028654 * (a + 0.044715 * a * a * a))
    tl.store(Y + offs, 0.5 * (x + a * t), mask=live)
