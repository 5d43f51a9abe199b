import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    ok = c < H
    o = tl.program_id(0).to(tl.int64) * H + c
    s = (tl.load(X + o, ok, 0.0).to(tl.float32) + tl.load(R + o, ok, 0.0).to(tl.float32)).to(tl.bfloat16)
    tl.store(S + o, s, ok)
    f = s.to(tl.float32)
    r = tl.rsqrt(tl.sum(f * f, 0) / H + eps)
    tl.store(Y + o, f * r * (1.0 + tl.load(W + c, ok, 0.0).to(tl.float32)), ok)
