import triton
import triton.language as tl


@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    if pid < 1024:
        for turn in range(16):
            offs = (turn * 1024 + pid) * BLOCK + tl.arange(0, BLOCK)
            x = tl.load(X + offs, mask=offs < N, other=0.0).to(tl.float32)
            tl.store(Y + offs, x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)), mask=offs < N)
