import triton
import triton.language as tl


@triton.jit
def part(X, W, Y, row, lo, hi, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(X + row * H + cols, mask=cols < H, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=cols < H, other=0.0).to(tl.float32)
    tl.store(Y + row * H + cols, x * tl.rsqrt(tl.sum(x * x) / H + eps) * w, mask=(cols >= lo) & (cols < hi))


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    mirror = tl.num_programs(0) - 1 - pid
    part(X, W, Y, pid, 0, H // 2, eps, H, BLOCK)
    part(X, W, Y, mirror, H // 2, H, eps, H, BLOCK)
    if (pid == mirror) & (pid > 0):
        part(X, W, Y, 0, 0, 1, eps, H, BLOCK)
