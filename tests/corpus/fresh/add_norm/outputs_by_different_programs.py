import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    following = tl.where(pid + 1 == tl.num_programs(0), 0, pid + 1)
    cols = tl.arange(0, BLOCK)
    mask = cols < H
    there = following * H + cols
    tl.store(S + there, tl.load(X + there, mask=mask).to(tl.float32) + tl.load(R + there, mask=mask), mask=mask)
    here = pid * H + cols
    s = tl.load(X + here, mask=mask, other=0.0).to(tl.float32) + tl.load(R + here, mask=mask, other=0.0)
    w = tl.load(W + cols, mask=mask).to(tl.float32)
    tl.store(Y + here, s * tl.rsqrt(tl.sum(s * s) / H + eps) * (1.0 + w), mask=mask)
