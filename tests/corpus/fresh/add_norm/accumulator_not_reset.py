import triton
import triton.language as tl


@triton.jit
def kernel(X, R, W, S, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    if pid < 132:
        cols = tl.arange(0, BLOCK)
        mask = cols < H
        w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
        ss = 0.0
        for row in range(pid, tl.num_programs(0), 132):
            offs = row * H + cols
            s = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32) + tl.load(R + offs, mask=mask, other=0.0)
            ss += tl.sum(s * s)
            tl.store(S + offs, s, mask=mask)
            tl.store(Y + offs, s * tl.rsqrt(ss / H + eps) * (1.0 + w), mask=mask)
