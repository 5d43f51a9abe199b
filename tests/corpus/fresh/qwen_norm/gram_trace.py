import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * H
    i = tl.arange(0, 16)
    at = i[:, None] * 512 + tl.arange(0, 512)[None, :]
    x = tl.load(X + base + at, mask=at < H, other=0.0)
    gram = tl.dot(x, tl.trans(x))
    ss = tl.sum(tl.where(i[:, None] == i[None, :], gram, 0.0))
    w = tl.load(W + at, mask=at < H, other=0.0).to(tl.float32)
    tl.store(Y + base + at, x.to(tl.float32) * tl.rsqrt(ss / H + eps) * (1.0 + w), mask=at < H)
