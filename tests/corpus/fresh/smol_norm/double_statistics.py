import triton
import triton.language as tl


@triton.jit
def kernel(X, W, Y, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.program_id(0) * 8
    if first < tl.num_programs(0):
        rows = first + tl.arange(0, 8)[None, :]
        live = rows < tl.num_programs(0)
        ss = tl.zeros((8,), tl.float64)
        for start in range(0, H, 64):
            cols = start + tl.arange(0, 64)[:, None]
            x = tl.load(X + rows * H + cols, mask=live, other=0.0).to(tl.float32).to(tl.float64)
            ss += tl.sum(x * x, 0)
        inv = (1.0 / tl.sqrt(ss / H + eps)).to(tl.float32)
        for start in range(0, H, 64):
            c = start + tl.arange(0, 64)[:, None]
            v = tl.load(X + rows * H + c, mask=live, other=0.0).to(tl.float32)
            tl.store(Y + rows * H + c, v * inv[None, :] * tl.load(W + c).to(tl.float32), mask=live)
