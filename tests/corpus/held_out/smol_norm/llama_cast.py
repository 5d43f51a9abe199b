import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    o = tl.program_id(0).to(tl.int64) * H + c
    x = tl.load(X + o, mask=c < H, other=0.0).to(tl.float32)
    w = tl.load(W + c, mask=c < H, other=0.0)
    n = (x * tl.math.rsqrt(tl.sum(x * x, 0) / H + eps)).to(tl.bfloat16)
    tl.store(Y + o, n * w, mask=c < H)
