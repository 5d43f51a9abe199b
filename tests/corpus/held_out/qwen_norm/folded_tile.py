import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    line = tl.arange(0, 64)[:, None]
    c = line * 128 + tl.arange(0, 128)[None, :]
    ok = line < H // 128
    x = tl.load(X + tl.program_id(0) * H + c, mask=ok, other=0.0).to(tl.float32)
    ss = tl.sum(tl.sum(x * x, axis=0), axis=0)
    w = tl.load(W + c, mask=ok, other=0.0).to(tl.float32)
    tl.store(Y + tl.program_id(0) * H + c, x * (1.0 + w) / tl.sqrt(ss / H + eps), mask=ok)
